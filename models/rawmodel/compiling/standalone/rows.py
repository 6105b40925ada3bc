"""Made-up rows for a standalone file: ordinary ones, and the values on which its graph and the core might part."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from rawmodel.compiling.standalone.inputs import number_markers
from rawmodel.compiling.standalone.spellings import decomposed
from rawserve.artifact.errors import ModelError
from rawserve.artifact.model import Model
from rawserve.artifact.warm_up import example_rows
from rawserve.signature.elements import INT64_MAX, INT64_MIN
from rawserve.signature.errors import InputError
from rawserve.signature.features import Category, Feature, Scalar
from rawserve.signature.lists import CategoryList, ListFeature, Text
from rawserve.signature.reader import Reader
from rawserve.signature.samples import Row, RowMaker, RowStyle

_STYLES = (
    RowStyle(lengths=(1, 3)),
    RowStyle(lengths=(0, 3), known=0.7, missing=0.3),
    RowStyle(lengths=(0, 0), missing=1.0),
    RowStyle(lengths=(10, 40), known=0.8),
)
_ROWS, _SAMPLED_KEYS, _LONGEST = 4, 6, 2000
_STRINGS = (
    "", " ", "12.0", "-0.00", "012.0", "1.50", "a\0b", "Don't_STOP!!", "a\x85b\x1fc\xa0d\u200be", "one\ntwo\r\n",
    "\xc9T\xc9 STRA\xdfE \u1e9e", "e\u0301te\u0301", "\u0130STANBUL", "\u039f\u0394\u039f\u03a3 \u03a3",
    "\u041c\u0418\u0420", "\u6211\u7684iPhone15\u3002", "\u0e14\u0e35\u0e21\u0e32\u0e01",
    "\U0001f44d\U0001f3fd\U00010400",
)  # fmt: skip
_IDS = (0, -1, 2**31, INT64_MAX, INT64_MIN + 1)


def ordinary_batches(model: Model) -> list[list[Row]]:
    """Only rows that the model takes. A wrapped graph may need lists of equal lengths, or refuse an empty one."""
    batches = []
    for style in _STYLES:
        for equal_lengths in (False, True):
            rows = RowMaker(model.signature.features, model.known_keys, equal_lengths=equal_lengths).rows(_ROWS, style)
            with suppress(ModelError, InputError):
                model.run(model.signature.collate(Reader(model.signature).read_rows(rows)))
                batches.append(rows)
                break
    return batches or [example_rows(model)]


def awkward_rows(features: Sequence[Feature], feature: Feature, keys: Sequence[str], base: Row) -> Iterator[Row]:
    """`base`, with each awkward value of one feature in turn."""
    others: Mapping[str, Any] = {each.name: each for each in features}
    for value in _values(feature, keys, base.get(feature.name)):
        row = base | {feature.name: value}
        if isinstance(feature, ListFeature):
            weights = feature.weights or feature.name
            peers = [name for name, each in others.items() if weights in (name, getattr(each, "weights", None))]
            row |= {name: _stretched(base.get(name), len(value)) for name in peers if name != feature.name}
        yield row


def _values(feature: Feature, keys: Sequence[str], usual: Any) -> Iterator[Any]:
    singles: list[Any] = []
    if isinstance(feature, Category | CategoryList | Text):
        singles = list(_strings(feature, keys))
    elif isinstance(feature, Scalar):
        singles = list(number_markers(feature).values())
    singles += _IDS if feature.hashing and feature.dtype != "string" else ()
    if not isinstance(feature, ListFeature):
        yield from singles
        return
    is_text = isinstance(feature, Text)
    yield from singles if is_text else ([each] for each in singles)
    if usual and feature.max_length and feature.max_length < _LONGEST:
        items = _stretched(usual.split() if is_text else usual, feature.max_length + 2)
        yield " ".join(items) if is_text else items


def _strings(feature: Feature, keys: Sequence[str]) -> Iterator[str]:
    yield from _STRINGS
    special = [key for key in keys if not key.isascii()]
    sampled = (key for each in (keys, special) for key in each[:: len(each) // _SAMPLED_KEYS + 1])
    for key in dict.fromkeys([*sampled, *feature.missing_values]):
        yield from dict.fromkeys([key, key.upper(), key.title(), decomposed(key), f"\u3000 {key}\t", f"{key}.0"])


def _stretched(items: list[Any] | None, length: int) -> list[Any]:
    return ((items or []) * length)[:length]
