"""A CatBoost model as plain data. Features are numbered within their kind, and a category is a signed 32-bit hash."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


class Feature(NamedTuple):
    """`column` is its place among all features. NaN is below every border, unless `nan_is_high`."""

    name: str
    column: int
    nan_is_high: bool = False


@dataclass(frozen=True)
class Threshold:
    """Holds where a number is above the border."""

    feature: int
    border: float


@dataclass(frozen=True)
class Match:
    """A one-hot split, which holds where a category is this one."""

    feature: int
    category: int


class Combination(NamedTuple):
    """Categorical features and conditions, whose values together are the key of a table."""

    features: tuple[int, ...]
    conditions: tuple[Threshold | Match, ...]


class StatisticKind(IntEnum):
    """CatBoost's `ECtrType`."""

    BORDERS = 0
    BUCKETS = 1
    BINARIZED_TARGET_MEAN = 2
    FLOAT_TARGET_MEAN = 3
    COUNTER = 4
    FEATURE_FREQUENCY = 5


class Counts(NamedTuple):
    """What training counted, in a row for each key: each class, or a sum and its count, or the key itself."""

    keys: NDArray[np.uint64]
    rows: NDArray[Any]
    denominator: int


@dataclass(frozen=True, eq=False)
class Statistic:
    """A target statistic, or CTR: `((good + prior[0]) / (total + prior[1]) + shift) * scale`, cut at its borders."""

    combination: Combination
    kind: StatisticKind
    counts: Counts
    target: int
    prior: tuple[float, float]
    shift: float
    scale: float
    borders: NDArray[np.float32]


class SymmetricTree(NamedTuple):
    """Split `i` gives bit `i` of the leaf's index. `leaves` is [leaves, dimensions]."""

    splits: NDArray[np.int32]
    leaves: NDArray[np.float64]

    @property
    def depth(self) -> int:
        return len(self.splits)


class BranchingTree(NamedTuple):
    """From node 0, a row goes to `children[node, bit of splits[node]]` until that is the node itself."""

    splits: NDArray[np.int32]
    children: NDArray[np.int64]
    leaves: NDArray[np.float64]
    depth: int


@dataclass(frozen=True, kw_only=True)
class CatBoostModel:
    """Trees number their splits through the `thresholds`, then the `matches`, then each statistic's borders."""

    numbers: dict[int, Feature]
    categories: dict[int, Feature]
    thresholds: list[Threshold]
    matches: list[Match]
    statistics: list[Statistic]
    trees: list[SymmetricTree] | list[BranchingTree]
    scale: float
    bias: NDArray[np.float64]
    metadata: dict[str, str]

    @property
    def names(self) -> list[str]:
        """The features', in the order of training's columns."""
        return [
            each.name for each in sorted([*self.numbers.values(), *self.categories.values()], key=lambda x: x.column)
        ]
