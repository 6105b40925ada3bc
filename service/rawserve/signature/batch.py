"""A model's features taken together, and the batch of tensors that checked columns make."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from rawserve._core import Columns
from rawserve._core import Signature as NativeSignature
from rawserve._core import measure as measure_natively
from rawserve.signature.features import Category, Feature, Id, Number, Tensors, Vector
from rawserve.signature.lists import CategoryList, IdList, ListFeature, NumberList, Text, VectorList
from rawserve.signature.rules import Rules

AnyFeature = Id | Category | Number | Vector | IdList | CategoryList | NumberList | VectorList | Text


class Batch(NamedTuple):
    """The graph's inputs by name. For each feature, `present` counts its values or items, and `missing` its gaps."""

    rows: int
    tensors: Tensors
    present: list[int]
    missing: list[int]


class Size(NamedTuple):
    """How much work some columns are. The two lengths are in values, and are of one row's list."""

    rows: int
    values: int
    longest_padded: int
    longest_list: int
    text_bytes: int

    def plus(self, other: "Size") -> "Size":
        longest = max(self.longest_padded, other.longest_padded), max(self.longest_list, other.longest_list)
        return Size(self.rows + other.rows, self.values + other.values, *longest, self.text_bytes + other.text_bytes)


def measure(parts: Sequence[Columns]) -> Size:
    return Size(*measure_natively(parts))


class Signature:
    """The features that a model takes, in order.

    With `takes_nan`, a gap inside a vector or a list of floats reaches the graph as NaN, as trees expect.
    """

    def __init__(self, features: Iterable[Feature], *, takes_nan: bool = False) -> None:
        self.features = tuple(features)
        self.positions = {feature.name: position for position, feature in enumerate(self.features)}
        self._takes_nan = takes_nan
        self.native = NativeSignature([self._rules(feature) for feature in self.features])

    def __getstate__(self) -> dict[str, Any]:
        return {"features": self.features, "takes_nan": self._takes_nan}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A pickled PyTorch model holds a signature. That of release 1 has `features` too."""
        Signature.__init__(self, state["features"], takes_nan=state.get("takes_nan", False))

    def collate(self, *parts: Columns) -> Batch:
        """One batch of all these rows, in order. Missing values get their stand-ins, and strings are `str`."""
        return Batch(*self.native.collate(parts, False))

    def collate_for_session(self, *parts: Columns) -> Batch:
        """As `collate`, but short strings are packed as bytes, which are quicker to make and for a session to read."""
        return Batch(*self.native.collate(parts, True))

    def join(self, parts: Sequence[Columns]) -> Columns:
        return self.native.join(parts)

    def restore(self, dumped: bytes) -> Columns:
        """What `Columns.dump` wrote."""
        return self.native.restore(dumped)

    def _rules(self, feature: Feature) -> Rules:
        rules = replace(feature.rules(), takes_nan=self._takes_nan and feature.element.dtype.kind == "f")
        if not isinstance(feature, ListFeature) or feature.weights is None:
            return rules
        position = self.positions.get(feature.weights)
        if position is None or not isinstance(self.features[position], NumberList):
            raise ValueError(f"the weights of {feature.name!r} are not a number_list of this model")
        return replace(rules, weights=position)
