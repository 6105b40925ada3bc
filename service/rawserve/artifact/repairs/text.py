"""Makes a converted `CountVectorizer` or `TfidfVectorizer` count as scikit-learn does.

skl2onnx writes another token pattern and another `sublinear_tf`, cuts some n-grams wrongly, and leaves out the stop
words. Where the file cannot show what scikit-learn would count, a guard refuses that text.
"""

import json
import re
from collections.abc import Sequence
from itertools import accumulate, pairwise

from rawserve.artifact.errors import ModelError
from rawserve.artifact.graph_view import GraphNode, ModelView
from rawserve.artifact.onnx_fields import DataType
from rawserve.artifact.protobuf import metadata
from rawserve.artifact.repairs.editor import Editor
from rawserve.artifact.repairs.guards import STOP_WORDS_KEY, add_guard, add_text_guard
from rawserve.artifact.repairs.token_patterns import SPACE, translate
from rawserve.signature.errors import show

_CONVERTERS_PATTERN = "[a-zA-Z0-9_]+"
"""What skl2onnx writes for scikit-learn's default, which takes two or more letters of any script."""
_ANY_CHARACTER = "."
_PAD = "\0 \0"
_UNKNOWN, _DROPPED = -1, -2
# The locale lowers these otherwise than Python does. A feature that only text pipelines read comes lowered already.
_SPECIAL_CAPITALS = r"İ|\pLΣ(?:\PL|$)"
_LETTERS_PAST_ASCII = r"[^\x00-\x7f\PL]|[^\x00-\x7f\PN]"

Term = tuple[str, ...]


def repair_text(op: Editor) -> None:
    model = op.model
    for node in model.graph.nodes if model.is_from_scikit_learn else ():
        if node.operator == "TfIdfVectorizer" and "pool_strings" in node.attributes.spans:
            flatten = _producer(model, node, "Flatten")
            if flatten and (tokenizer := _producer(model, flatten, "Tokenizer")):
                _repair_vectorizer(op, tokenizer, node)
        elif node.operator == "Log" and "plus1logged" in node.outputs[0] and (add := _producer(model, node, "Add")):
            # `sublinear_tf` is 1 + log(count), which is log(e * count), and not log(1 + count).
            counts, ones = add.inputs
            scaled = op("Mul", counts, op("Exp", ones))
            op.change(node, [op("Where", op("Greater", counts, op("Sub", ones, ones)), scaled, ones)])


def _producer(model: ModelView, node: GraphNode, operator: str) -> GraphNode | None:
    found = model.producers.get(node.inputs[0])
    return found if found and found.operator == operator else None


def _repair_vectorizer(op: Editor, tokenizer: GraphNode, vectorizer: GraphNode) -> None:
    terms, text = _read_terms(vectorizer), tokenizer.inputs[0]
    pattern, refused = tokenizer.attributes.one("tokenexp"), {}
    if lowering := _producer(op.model, tokenizer, "StringNormalizer"):
        refused["capital"] = lowering.inputs[0], _SPECIAL_CAPITALS
    if has_words := pattern != _ANY_CHARACTER:
        pattern = _trained_pattern(pattern, terms)
        terms = [_recut(term, pattern) for term in terms] if pattern else terms
    else:
        pattern, refused["spaces"] = "(?s).", (text, f"[{SPACE}]{{2}}")
    if pattern:
        pattern, is_exact = translate(pattern)
        if not is_exact:
            refused["letters"] = text, _LETTERS_PAST_ASCII
        op.change(tokenizer, tokenexp=pattern, separators=None, pad_value=_PAD)

    counts = _count(op, tokenizer, vectorizer, terms, has_words)
    for reason, (source, unwanted) in refused.items():
        counts = add_text_guard(op, counts, source, unwanted, reason, tokenizer)
    op.replace(vectorizer, counts)


def _read_terms(vectorizer: GraphNode) -> list[Term]:
    """In the order of `ngram_indexes`."""
    pool, starts = (list(vectorizer.attributes.each(name)) for name in ("pool_strings", "ngram_counts"))
    return [
        tuple(pool[at : at + size])
        for size, (start, end) in enumerate(pairwise([*starts, len(pool)]), 1)
        for at in range(start, end, size)
    ]


def _trained_pattern(written: str | None, terms: Sequence[Term]) -> str | None:
    """scikit-learn's default if the vocabulary may have come from it. None for separators that cannot be bettered."""
    is_default = all(re.fullmatch(r"\w\w+(?: \w\w+)*", token) for term in terms for token in term)
    return r"\w\w+" if is_default and written in (_CONVERTERS_PATTERN, None) else written


def _recut(term: Term, pattern: str) -> Term:
    """skl2onnx takes an n-gram for one token if `max_df` or `max_features` left out one of its words."""
    words = " ".join(term).split(" ")
    if len(words) == len(term):
        return term
    try:
        return tuple(words) if re.findall(pattern, " ".join(words)) == words else term
    except re.error:  # A `tokenexp` in RE2's own syntax.
        return term


def _count(op: Editor, tokenizer: GraphNode, vectorizer: GraphNode, terms: Sequence[Term], has_words: bool) -> str:
    """Tokens become numbers first, so that stop words can be taken out from among them."""
    numbers = {token: number for number, token in enumerate(dict.fromkeys(each for term in terms for each in term))}
    longest = max(map(len, terms))
    stop_words = _stop_words(op.model, vectorizer, numbers) if has_words and longest > 1 else []
    known = numbers | dict.fromkeys(stop_words or (), _DROPPED)
    tokens = op(
        "CategoryMapper",
        vectorizer.inputs[0],
        cats_strings=list(known),
        cats_int64s=list(known.values()),
        default_int64=_UNKNOWN,
    )
    columns = sorted(
        zip(terms, vectorizer.attributes.each("ngram_indexes"), strict=True), key=lambda each: len(each[0])
    )
    sizes = [size * sum(len(term) == size for term in terms) for size in range(1, longest)]

    def counted(tokens: str) -> str:
        return op(
            "TfIdfVectorizer",
            tokens,
            mode="TF",
            min_gram_length=min(map(len, terms)),
            max_gram_length=longest,
            max_skip_count=0,
            pool_int64s=[numbers[token] for term, _ in columns for token in term],
            ngram_counts=list(accumulate(sizes, initial=0)),
            ngram_indexes=[column for _, column in columns],
        )

    if stop_words is not None:
        return counted(_without(op, tokens, _DROPPED) if stop_words else tokens)
    # Any word outside the vocabulary may be a stop word. If dropping them all adds no n-gram, dropping some adds none.
    counts = counted(tokens)
    added = op("ReduceSum", op("Sub", counted(_without(op, tokens, _UNKNOWN)), counts), keepdims=0)
    return add_guard(op, counts, op("Cast", added, to=DataType.INT64), STOP_WORDS_KEY, tokenizer)


def _without(op: Editor, tokens: str, number: int) -> str:
    """Moves the tokens with this number to the end of each row. `TopK` keeps equal values in their order."""
    is_dropped = op("Cast", op("Equal", tokens, op.constant(number)), to=DataType.FLOAT)
    width = op("Gather", op("Shape", tokens), op.constant([1]))
    _, order = op.several(2, "TopK", [is_dropped, width], "", {"axis": 1, "largest": 0})
    return op("GatherElements", tokens, order, axis=1)


def _stop_words(model: ModelView, vectorizer: GraphNode, vocabulary: dict[str, int]) -> list[str] | None:
    """Those that the file's metadata gives for this vectorizer, or for all."""
    for key in (f"{STOP_WORDS_KEY}.{vectorizer.name}", STOP_WORDS_KEY):
        if (text := metadata(model.stored, key)) is None:
            continue
        try:
            words = json.loads(text)
        except ValueError:
            words = None
        if not (isinstance(words, list) and all(isinstance(word, str) for word in words)):
            raise ModelError(f"its metadata {key} is {show(text)}; write it as a JSON list of strings")
        if kept := sorted(vocabulary.keys() & words):
            raise ModelError(
                f"its metadata {key} holds {show(kept[0])}, which is in the vocabulary of the node {vectorizer.name}; "
                f"give that vectorizer's own stop words as {STOP_WORDS_KEY}.{vectorizer.name}"
            )
        return words
    return None
