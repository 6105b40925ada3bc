"""The kinds of a wrap spec whose values are numbers or times, and their arithmetic."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Annotated, Any, Literal

import msgspec
import numpy as np
from numpy.typing import NDArray

from rawmodel.errors import SpecError
from rawmodel.features.calendar import Calendar
from rawmodel.features.kinds import common
from rawmodel.features.options import Flag
from rawmodel.wrapping.kinds.base import FirstRow, Kind, ListKind, Row, Side

Real = Annotated[float, msgspec.Meta(ge=-1e300, le=1e300, description="a finite number")]
Limits = Annotated[
    tuple[float | None, float | None], msgspec.Meta(description="[lowest, highest], with null for no limit")
]
Edges = Annotated[
    tuple[Real, ...],
    msgspec.Meta(
        min_length=1,
        max_length=1024,
        description="1 to 1,024 finite numbers between the bins, so without the first and the last of pd.cut's",
    ),
]
Hours = Annotated[float, msgspec.Meta(ge=-24, le=24, description="a number of hours from -24 to 24")]
TimePart = Literal["unix_time", "year", "month", "day", "day_of_year", "weekday", "hour", "minute"]
_PART_RANGES = {
    "month": (1, 12), "day": (1, 31), "day_of_year": (1, 366), "weekday": (0, 6), "hour": (0, 23), "minute": (0, 59),
}  # fmt: skip


class Numeric(Kind):
    """A value is clipped, its logarithm is taken, and the graph gets `(that - shift) / scale`, all in float64."""

    clip: Limits | None = None
    log1p: Flag = False
    shift: Real = 0.0
    scale: Real = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.scale:
            raise SpecError("scale is 0, and values are divided by it")
        low, high = self.limits
        if not low < high:
            raise SpecError(f"clip goes from {low:g} to {high:g}; give the lower limit first")
        if self.log1p and high <= -1:
            raise SpecError(f"clip ends at {high:g}, and log1p needs a value above -1; the clip comes first")

    @property
    def limits(self) -> tuple[float, float]:
        low, high = self.clip or (None, None)
        return -math.inf if low is None else low, math.inf if high is None else high

    @property
    def is_scaled(self) -> bool:
        return (self.shift, self.scale) != (0, 1)

    @property
    def is_linear(self) -> bool:
        """Whether `shift` and `scale` are all that stands between a value as it is sent and the graph."""
        return not (self.clip or self.log1p)

    @property
    def is_passed(self) -> bool:
        return self.is_linear and not self.is_scaled

    @property
    def gives_integers(self) -> bool:
        return False

    def encode(self, values: Sequence[Any]) -> NDArray[Any]:
        numbers = np.array(values, object).reshape(len(values), *self.item_shape)
        return numbers if self.is_passed else self.transform(numbers.astype(float))

    def transform(self, numbers: NDArray[np.float64]) -> NDArray[np.float64]:
        numbers = numbers.clip(*self.limits)
        with np.errstate(divide="ignore", invalid="ignore"):
            return ((np.log1p(numbers) if self.log1p else numbers) - self.shift) / self.scale


class OneNumber(Numeric):
    """`default` stands for a missing value before any arithmetic. With `edges`, the graph gets the index of a bin."""

    default: Real | None = None
    edges: Edges | None = None
    closed: Side = "left"
    first_row: FirstRow | None = None
    unknown_row: Row | None = None

    def __post_init__(self) -> None:
        if hasattr(self.edges, "tolist"):
            self._set("edges", np.asarray(self.edges).tolist())
        super().__post_init__()
        if not self.edges and (options := self.chosen("closed", "first_row", "unknown_row")):
            raise SpecError(f"{options[0]} needs edges, the numbers between its bins")
        for edge, after in pairwise(self.edges or ()):
            if after < edge:
                raise SpecError(f"edges has {after:g} after {edge:g}; they must rise")
        if self.default is not None and self.unknown_row is not None:
            raise SpecError("default and unknown_row both say what a missing value gets; give one or the other")
        if self.log1p and max(self.gap, self.limits[0]) <= -1:
            raise SpecError(f"default is {self.default:g}, and log1p needs a value above -1")

    @property
    def gap(self) -> float:
        return math.nan if self.default is None else self.default

    @property
    def fills_gaps(self) -> bool:
        return (self.default, self.unknown_row) != (None, None)

    @property
    def first(self) -> int:
        return self.first_row or 0

    @property
    def last(self) -> int:
        return self.first + len(self.edges or ())

    @property
    def unknown(self) -> float:
        return math.nan if self.unknown_row is None else self.unknown_row

    @property
    def is_linear(self) -> bool:
        return super().is_linear and not self.edges

    @property
    def gives_integers(self) -> bool:
        return bool(self.edges)

    @property
    def extremes(self) -> tuple[float, float]:
        """The least and the most that a value becomes, if it `gives_integers`."""
        return self.first, self.last

    @property
    def thresholds(self) -> NDArray[np.float64]:
        """The edges to compare with, moved so that a value which lay on one in training still does.

        Edges are often quantiles, and so values of the data. A float32 column has 0.1 as 0.10000000149, and two
        libraries' logarithms differ in their last bits.
        """
        edges = np.array(self.edges, float)
        with np.errstate(over="ignore"):
            single = edges.astype(np.float32)
        short = np.where((single == edges).all() & (edges % 1 != 0), single.astype(str).astype(float), edges)
        is_single = (short != edges).any() and (self.log1p or self.is_scaled)
        rounding = 2 * np.finfo(np.float32).eps if is_single else 16 * np.finfo(float).eps * self.log1p
        slack = rounding * (abs(edges) + (abs(self.shift) + self.log1p) / abs(self.scale))
        is_right = self.closed == "right"
        return np.asarray(np.maximum(edges + slack, short) if is_right else np.minimum(edges - slack, short))

    def encode(self, values: Sequence[Any]) -> NDArray[Any]:
        numbers = super().encode([self.gap if value is None else value for value in values])
        return np.where(np.isnan(numbers), self.unknown, self.first + self.bin_of(numbers)) if self.edges else numbers

    def bin_of(self, numbers: NDArray[np.float64]) -> NDArray[np.intp]:
        """From 0, for numbers that have had their arithmetic."""
        return np.searchsorted(np.sort(self.thresholds), numbers, "left" if self.closed == "right" else "right")


class Number(common.Number, OneNumber): ...


class Datetime(common.Datetime, OneNumber):
    """One `part` of a time, at `utc_offset` hours east of UTC. The other options then treat that as a number."""

    part: TimePart = "unix_time"
    utc_offset: Hours = 0.0

    @property
    def offset_seconds(self) -> int:
        return round(self.utc_offset * 3600)

    @property
    def is_linear(self) -> bool:
        return False

    @property
    def gives_integers(self) -> bool:
        given = (self.shift, *(each for each in (self.default, *(self.clip or ())) if each is not None))
        return bool(self.edges) or (not self.log1p and self.scale == 1 and not any(each % 1 for each in given))

    @property
    def extremes(self) -> tuple[float, float]:
        if self.edges:
            return super().extremes
        ends = self.transform(np.array([*_PART_RANGES.get(self.part, (-math.inf, math.inf)), self.gap]))
        return np.nanmin(ends), np.nanmax(ends)

    def part_of(self, seconds: NDArray[np.int64]) -> NDArray[np.int64]:
        return np.asarray(getattr(Calendar(seconds + self.offset_seconds, divmod), self.part)())

    def encode(self, values: Sequence[Any]) -> NDArray[Any]:
        parts = self.part_of(np.array([value or 0 for value in values], np.int64)).tolist()
        return super().encode([None if value is None else part for value, part in zip(values, parts, strict=True)])


class Vector(common.Vector, Numeric):
    def encode(self, values: Sequence[Any]) -> NDArray[Any]:
        return super().encode([np.zeros(self.item_shape).tolist() if value is None else value for value in values])


class NumberList(common.NumberList, ListKind, Numeric): ...


class VectorList(common.VectorList, common.Separated, ListKind, Numeric): ...
