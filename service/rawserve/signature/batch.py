"""A model's features taken together: clean rows, what they cost, and the batch of tensors that they make."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from rawserve.signature.features import Category, Feature, Id, Number, Tensors, Vector
from rawserve.signature.lists import CategoryList, IdList, ListFeature, NumberList, Text, VectorList

AnyFeature = Id | Category | Number | Vector | IdList | CategoryList | NumberList | VectorList | Text

Row = Sequence[Any]
"""One clean value a feature, in the signature's order; None where it is missing."""


class Batch(NamedTuple):
    """`tensors` are the graph's inputs by name; `missing` counts the rows without a value, a feature each."""

    rows: int
    tensors: Tensors
    missing: list[int]


class Cost(NamedTuple):
    """`longest` is the most values that one row holds in a list which the graph pads."""

    rows: int
    values: int
    longest: int


class Signature:
    def __init__(self, features: Iterable[Feature]) -> None:
        self.features = tuple(features)
        self.positions = {feature.name: position for position, feature in enumerate(self.features)}
        self.weighted = [
            (position, self._position_of_weights(feature))
            for position, feature in enumerate(self.features)
            if isinstance(feature, ListFeature) and feature.weights is not None
        ]
        self._row_values = sum(feature.row_values for feature in self.features)
        self._lists = [
            (position, feature.item_values, feature.padded)
            for position, feature in enumerate(self.features)
            if isinstance(feature, ListFeature)
        ]

    def collate(self, rows: Sequence[Row]) -> Batch:
        tensors: Tensors = {}
        columns: Iterable[Sequence[Any]] = zip(*rows, strict=True) if rows else [()] * len(self.features)
        missing = [feature.collate(column, tensors) for feature, column in zip(self.features, columns, strict=True)]
        return Batch(len(rows), tensors, missing)

    def cost(self, rows: Sequence[Row]) -> Cost:
        values, longest = self._row_values * len(rows), 0
        for position, item_values, padded in self._lists:
            for row in rows:
                if items := row[position]:
                    size = len(items) * item_values
                    values += size
                    if padded and size > longest:
                        longest = size
        return Cost(len(rows), values, longest)

    def _position_of_weights(self, feature: ListFeature) -> int:
        position = self.positions.get(feature.weights or "")
        if position is None or not isinstance(self.features[position], NumberList):
            raise ValueError(f"the weights of {feature.name!r} are not a number_list of this model")
        return position
