"""Nodes that fail a run whose answer would be wrong. A guard's name says why, and whose input is at fault."""

from collections.abc import Iterable

from rawserve.artifact.graph_view import GraphNode
from rawserve.artifact.repairs.editor import Editor

STOP_WORDS_KEY = "stop_words"
GUARD_PREFIX = "rawserve.guard"
INEXACT_PREFIX = "rawserve.inexact:"
"""Before the name of a scaler that gives trees other numbers than scikit-learn did."""
_SCALER_REMEDY = (
    "train without the scaler, which trees do not need; or train on float32 columns and also convert with "
    'options={id(scaler): {"div": "div"}}'
)
_STOP_WORDS_REMEDY = (
    "add them to the converted model, even if there are none: model.metadata_props.add("
    f'key="{STOP_WORDS_KEY}", value=json.dumps(list(vectorizer.get_stop_words() or [])))'
)
_CAUSES = {
    STOP_WORDS_KEY: f"its n-grams may depend on stop words, which the model's file lacks; {_STOP_WORDS_REMEDY}",
    "capital": "holds İ or a final Σ, which the graph lowers otherwise than scikit-learn; send it in lower case",
    "spaces": "holds a run of white space, which scikit-learn reads as one space and the graph does not; "
    "send one space",
    "letters": "holds a letter outside ASCII, which the graph's token pattern reads otherwise than scikit-learn; "
    r"train with a token_pattern that has no \b, and no \W, \D or \S inside brackets",
}


def add_guard(op: Editor, floats: str, faults: str, reason: str, reader: GraphNode) -> str:
    """The same floats, from nodes that fail unless `faults`, one int64, is 0. `reader` is a node that got the value.

    A `OneHotEncoder` fails on an unknown value under every provider, whereas a `Gather` on a GPU gives zeros.
    """
    name = f"{GUARD_PREFIX}:{reason}:{reader.name}"
    one = op("OneHotEncoder", op("Reshape", faults, op.constant([1])), name=name, cats_int64s=[0], zeros=0)
    return op("Mul", floats, one)


def add_text_guard(op: Editor, floats: str, text: str, unwanted: str, reason: str, reader: GraphNode) -> str:
    """As `add_guard`, for strings that must hold no match of the `unwanted` pattern."""
    name = f"{GUARD_PREFIX}.search:{reason}:{reader.name}"
    found = op("Tokenizer", text, name=name, tokenexp=unwanted, pad_value="", mark=0, mincharnum=1)
    return add_guard(op, floats, op("Size", found), reason, reader)


def read_guard(name: str) -> tuple[str, str] | None:
    """If a node of this name is a guard: the cause in words, and the name of the node that got the value."""
    prefix, _, rest = name.partition(":")
    reason, _, reader = rest.partition(":")
    return (_CAUSES[reason], reader) if prefix == GUARD_PREFIX and reason in _CAUSES else None


def conversion_warning(node_names: Iterable[str]) -> str | None:
    """What a repaired graph still lacks to give scikit-learn's answers."""
    names, warnings = list(node_names), []
    if any(name.startswith(f"{GUARD_PREFIX}:{STOP_WORDS_KEY}:") for name in names):
        cause = "it lacks its vectorizer's stop words, so it refuses texts whose n-grams may depend on them"
        warnings.append(f"{cause}; {_STOP_WORDS_REMEDY}")
    if scalers := [repr(name.removeprefix(INEXACT_PREFIX)) for name in names if name.startswith(INEXACT_PREFIX)]:
        warnings.append(
            f"its scaler (node {', '.join(scalers)}) rounds otherwise than scikit-learn's, so the trees after it give "
            f"other answers for values at their thresholds, which may be many rows; {_SCALER_REMEDY}"
        )
    return ". Also, ".join(warnings) or None
