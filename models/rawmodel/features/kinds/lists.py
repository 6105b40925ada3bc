"""The kinds that hold any number of values a row."""

import math
from typing import Any

import numpy as np

from rawmodel.errors import SpecError
from rawmodel.features.kinds.base import Keyed, Kind
from rawmodel.features.options import Flag, Name, Pooling, Positive, Rows, Separator, Size
from rawserve.signature import features, lists
from rawserve.signature.lists import Overflow, Tokeniser

BAG_POOLINGS = ("sum", "mean", "max", "sqrtn")
"""The poolings that need no padding."""


def _check_list(kind: "Bag | Series") -> None:
    if kind.overflow != "refuse" and kind.max_length is None:
        raise SpecError(f"overflow is {kind.overflow!r}, which needs a max_length")
    if kind.pooling == "transformer" and kind.max_length is None:
        raise SpecError("pooling is 'transformer', which needs a max_length: it learns a vector for each position")


class Bag(Keyed, frozen=True, kw_only=True):
    """Any number of keys a row, whose embeddings are pooled into one or read as a sequence."""

    pooling: Pooling = "mean"
    max_length: Positive | None = None
    overflow: Overflow = "refuse"

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_list(self)


class IdList(Bag, frozen=True, kw_only=True, tag="id_list"):
    """A list of 64-bit integers. With a `separator`, also one string that holds them."""

    _feature = lists.IdList
    key_type = np.int64

    unknown_buckets: Rows | None = None
    separator: Separator | None = None
    weights: Name | None = None

    @property
    def weighted_by(self) -> str | None:
        return self.weights


class CategoryList(Bag, frozen=True, kw_only=True, tag="category_list"):
    """A list of strings. With a `separator`, also one string that holds them."""

    _feature = lists.CategoryList

    lower: Flag = False
    separator: Separator | None = None
    weights: Name | None = None

    @property
    def weighted_by(self) -> str | None:
        return self.weights


class Text(Bag, frozen=True, kw_only=True, tag="text"):
    """A string, as a list of lower-case tokens."""

    _feature = lists.Text

    lower: Flag = False
    tokeniser: Tokeniser = "words-1"


class Series(Kind, frozen=True, kw_only=True):
    """Any number of items a row, which reach the pooling as they are. `dim` is a learned pooling's hidden size."""

    dim: Positive | None = None
    pooling: Pooling = "mean"
    max_length: Positive | None = None
    overflow: Overflow = "refuse"

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_list(self)

    @property
    def shape(self) -> tuple[int, ...]:
        """Of one item in a sequence."""
        return (1,)

    @property
    def item_width(self) -> int:
        return math.prod(self.shape)


class NumberList(Series, frozen=True, kw_only=True, tag="number_list"):
    """A list of numbers. With a `separator`, also one string that holds them."""

    _feature = lists.NumberList

    separator: Separator | None = None


class VectorList(Series, frozen=True, kw_only=True, tag="vector_list"):
    """A list of vectors of `size` numbers, or of arrays of that shape."""

    _feature = lists.VectorList

    size: Size

    def __post_init__(self) -> None:
        super().__post_init__()
        try:
            features.check_shape(self.shape)
        except ValueError as error:
            raise SpecError(f"size is {self.size!r}; {error}") from None

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.size,) if isinstance(self.size, int) else self.size

    def _derived_fields(self) -> dict[str, Any]:
        return {"shape": self.shape}
