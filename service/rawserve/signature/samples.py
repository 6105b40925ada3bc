"""Made-up raw rows for a signature, on which a model is traced, checked, warmed up or benchmarked."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from rawserve._core import tokenise
from rawserve.signature.elements import INT64_MAX
from rawserve.signature.features import Bounds, Datetime, Feature, Scalar
from rawserve.signature.lists import ListFeature, Text, vector_shape
from rawserve.signature.spreads import linked_lists

Row = dict[str, Any]
KnownValues = Mapping[str, Sequence[Sequence[Any]]]
"""By feature: one list of values for all of its places, or one list for each place in a vector."""

_STRINGS, _LATEST_TIME, _WORD = 10**6, 2**31, "a"


@dataclass(frozen=True, kw_only=True)
class RowStyle:
    """How made-up rows vary. Each range includes both of its ends."""

    lengths: tuple[int, int] = (1, 1)
    known: float = 1.0
    """The share of values that are known ones, for a feature that has some. The rest are random."""
    missing: float = 0.0
    """The share of rows that leave out each optional feature."""
    floats: tuple[float, float] = (0.01, 1.0)
    integers: tuple[int, int] | None = None
    """Counted from the start of the feature's table, and also spelt as strings. None is the type's whole range."""


class RowMaker:
    """Makes up rows that these features accept. The same calls always give the same rows.

    `known` values are used in turn, so a few rows reach the first ones. Any other value is the feature's entry in
    `unknown`, or else random. A feature that is `closed`, or has choices, gets only its known values, or else its
    choices, or else a blank. With `equal_lengths` all of a row's lists are as long as each other, and otherwise only a
    list and its weights.
    """

    def __init__(
        self,
        features: Iterable[Feature],
        known: KnownValues | None = None,
        *,
        unknown: Mapping[str, Any] | None = None,
        closed: Collection[str] = (),
        equal_lengths: bool = False,
    ) -> None:
        self._features, self._unknown = tuple(features), unknown or {}
        self._closed = {*closed, *(each.name for each in self._features if each.choices is not msgspec.UNSET)}
        self._known = {each.name: self._usable(each, (known or {}).get(each.name) or [()]) for each in self._features}
        lists = linked_lists(self._features)
        if equal_lengths and lists:
            lists = [[each for group in lists for each in group]]
        self._groups: list[Sequence[Feature]] = [*lists]
        self._groups += [[each] for each in self._features if not isinstance(each, ListFeature)]
        self._random, self._turns = np.random.default_rng(0), Counter[str]()

    def rows(self, count: int, style: RowStyle) -> list[Row]:
        columns: dict[str, tuple[list[Any], NDArray[np.bool_]]] = {}
        for group in self._groups:
            limits = [each.max_length for each in group if isinstance(each, ListFeature) and each.max_length]
            shortest, longest = (min([length, *limits]) for length in style.lengths)
            lengths = self._random.integers(shortest, longest, count, endpoint=True)
            is_sent = (self._random.random(count) >= style.missing) | any(each.required for each in group)
            columns |= {each.name: (self._column(each, lengths, style), is_sent) for each in group}
        ordered = [(each.name, *columns[each.name]) for each in self._features]
        return [{name: values[at] for name, values, is_sent in ordered if is_sent[at]} for at in range(count)]

    def _usable(self, feature: Feature, known: Sequence[Sequence[Any]]) -> list[Sequence[Any]]:
        if feature.choices:
            allowed = {value for values in known for value in values}.intersection(feature.choices)
            return [[value for value in values if value in allowed] or feature.choices for values in known]
        return [values or [feature.element.blank] * (feature.name in self._closed) for values in known]

    def _column(self, feature: Feature, lengths: NDArray[np.int64], style: RowStyle) -> list[Any]:
        is_list, shape = isinstance(feature, ListFeature), vector_shape(feature)
        count = int(lengths.sum()) if is_list else len(lengths)
        values = self._other_values(feature, (count, math.prod(shape)), style).astype(object)
        self._put_known(feature, values, 1.0 if feature.name in self._closed else style.known)
        items: list[Any] = clamp(feature, values.reshape(count, *shape).tolist())
        if not is_list:
            return items
        lists = [items[end - length : end] for length, end in zip(lengths, lengths.cumsum(), strict=True)]
        if isinstance(feature, Text):  # A shared vocabulary may hold phrases, so each key gives only its first token.
            return [" ".join((tokenise(key, feature.tokeniser) or [_WORD])[0] for key in keys) for keys in lists]
        return lists

    def _other_values(self, feature: Feature, shape: tuple[int, int], style: RowStyle) -> NDArray[Any]:
        dtype, (low, high) = feature.element.dtype, style.floats
        if feature.name in self._unknown:
            return np.full(shape, self._unknown[feature.name], object)
        if isinstance(feature, Datetime):
            seconds = self._random.integers(_LATEST_TIME, size=shape).astype("datetime64[s]")
            return np.datetime_as_string(seconds, timezone="UTC")
        if dtype.kind == "f":
            if math.isnan(low) and feature.required and isinstance(feature, Scalar):
                low = high = 1.0  # Its NaN would have the row refused, and the other features' NaN go untried.
            return (low + (high - low) * self._random.random(shape)).round(4)
        integers = self._random.integers(*_integer_range(feature, style), shape, endpoint=True)
        return integers.astype(str) if dtype.kind == "O" else integers % 2 == 1 if dtype.kind == "b" else integers

    def _put_known(self, feature: Feature, values: NDArray[Any], share: float) -> None:
        """`values` has a line for each item, and a column for each of an item's places."""
        known, turn = self._known[feature.name], self._turns[feature.name]
        self._turns[feature.name] += len(values)
        for place, own in enumerate(known):
            if own:
                cells = values[:, place :: len(known)]
                items, columns = np.nonzero(self._random.random(cells.shape) < share)
                cells[items, columns] = [own[at] for at in ((turn + place + items + columns) % len(own)).tolist()]


def _integer_range(feature: Feature, style: RowStyle) -> tuple[int, int]:
    dtype, bounds = feature.element.dtype, feature.bounds[0] if feature.bounds else Bounds()
    if dtype.kind not in "iu":
        return style.integers or (0, _STRINGS - 1)
    least, most = int(np.iinfo(dtype).min), min(int(np.iinfo(dtype).max), INT64_MAX)
    low, high = [(bounds.low or 0) + each for each in style.integers] if style.integers else bounds.interval[:2]
    return int(min(max(low, least), most)), int(min(max(low, high, least), most))


def blank_value(feature: Feature) -> Any:
    """The plainest raw value that a feature accepts: zeros, an empty string or a choice. A list has one item."""
    if isinstance(feature, Text):
        return _WORD
    shape = (1,) * isinstance(feature, ListFeature) + vector_shape(feature)
    blank = feature.choices[0] if feature.choices else feature.element.blank
    return clamp(feature, np.full(shape, blank, object).tolist())


def clamp(feature: Feature, value: Any) -> Any:
    """A raw value, moved inside the feature's bounds."""
    if not feature.bounds or value is None:
        return value
    numbers = np.array(value, object)
    for at, number in enumerate(numbers.flat):
        numbers.flat[at] = feature.bounds[at % len(feature.bounds)].nearest(number)
    return numbers.tolist()
