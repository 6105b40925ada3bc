"""What no operator does to a string, and how a feature's keys stand in for it.

No operator applies NFC, and a locale lowers two letters otherwise than Unicode does. So a table maps what the graph
makes of such a string to the key that the core makes of it.
"""

import unicodedata
from collections.abc import Collection, Iterator
from typing import Any

import onnx_ir as ir

from rawmodel.compiling.standalone import patterns
from rawmodel.compiling.standalone.operators import Operators
from rawserve.signature.features import Feature
from rawserve.signature.lists import Text

_MOVES = {"Concat", "Flatten", "Gather", "Identity", "Reshape", "Slice", "Split", "Squeeze", "Unsqueeze"}
_KEY_ATTRIBUTES = ("keys_strings", "cats_strings")
_LOWER_DOTTED_I, _FINAL_SIGMA, _SIGMA = "i\u0307", "\u03c2", "\u03c3"
_NO_KEY = "\ufffeunknown"


def is_keras_text(feature: Feature) -> bool:
    return isinstance(feature, Text) and feature.tokeniser == "keras"


def _is_our_text(feature: Feature) -> bool:
    return isinstance(feature, Text) and not is_keras_text(feature)


def composes(feature: Feature) -> bool:
    return feature.dtype == "string" and (feature.tidy or _is_our_text(feature))


def lowers(feature: Feature) -> bool:
    return feature.dtype == "string" and (feature.lower or _is_our_text(feature))


def decomposed(text: str) -> str:
    return unicodedata.normalize("NFD", text)


def keys_of(value: ir.Value) -> Iterator[str]:
    """The keys of every encoder that gets these strings as they are."""
    for node, position in value.uses():
        if node.op_type in _MOVES and (position == 0 or node.op_type == "Concat"):
            yield from (key for output in node.outputs for key in keys_of(output))
        elif "keys_tensor" in node.attributes:
            tensor: Any = node.attributes["keys_tensor"].as_tensor()
            yield from (key.decode() for key in tensor.string_data())
        else:
            yield from (key for name in _KEY_ATTRIBUTES for key in node.attributes.get_strings(name, ()))


def spelt_as_keys(op: Operators, feature: Feature, keys: Collection[str], strings: ir.Value) -> ir.Value:
    """In lower case and in NFC, as far as the feature asks for those and its keys can give them."""
    result = op.lowered(strings) if lowers(feature) else strings
    special = [key for key in keys if not key.isascii()]
    if composes(feature):
        special = [key for key in special if unicodedata.is_normalized("NFC", key)]
    if keys and lowers(feature):
        # Unicode gives the capital's dot to the small letter, so a string that has one is no key without it.
        is_dotted = op.has_match(strings, patterns.DOTTED_I, patterns.DOTTED_I)
        dotted = op.translated(result, _table(feature, special, _LOWER_DOTTED_I, "i"), _NO_KEY)
        result = op("Where", is_dotted, dotted, result)
    if lowers(feature) and any(_SIGMA in key or _FINAL_SIGMA in key for key in special):
        is_final = op.has_match(strings, patterns.final_sigma(), "A\u03a3")
        final = op.translated(result, _table(feature, special, _FINAL_SIGMA, _SIGMA), _NO_KEY)
        result = op("Where", is_final, final, result)
    if composes(feature) and (table := {spelt: key for key in special if (spelt := decomposed(key)) != key}):
        result = op("Where", op.is_among(result, table), op.translated(result, table), result)
    return result


def _table(feature: Feature, keys: list[str], ours: str, theirs: str) -> dict[str, str]:
    """By the graph's spelling, the keys in which the core has `ours` where the locale has `theirs`. Never empty."""
    table = {_NO_KEY: _NO_KEY} | {key.replace(ours, theirs): key for key in keys if ours in key}
    return table | {decomposed(spelt): key for spelt, key in table.items() if composes(feature)}


def may_differ(feature: Feature, text: str) -> bool:
    """Whether the graph may rightly make something else of this string than the core does."""
    is_composed = all(unicodedata.is_normalized("NFC", each) for each in (text, text.lower()))
    return (composes(feature) and not is_composed) or (lowers(feature) and any(map(text.__contains__, "\u0130\u03a3")))


def what_is_left(feature: Feature, keys: Collection[str]) -> Iterator[str]:
    """The strings for which the file may give another answer, in words."""
    if composes(feature):
        yield "a string that is in neither NFC nor NFD" if keys else "a string that is not in NFC"
    if lowers(feature) and not keys:
        yield "\u0130, and \u03a3 at the end of a word"
    elif lowers(feature) and any(each in key for key in keys for each in (_LOWER_DOTTED_I, _FINAL_SIGMA, _SIGMA)):
        yield "a few rare uses of \u0130 and \u03a3"
