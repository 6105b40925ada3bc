"""The features of a wrap spec: their options, and in plain Python what each one makes of its values.

`nodes.py` does the same with nodes, but for a hash, which the core computes for both.
Every wrapped file is compared with this, and `repairs.py` tries changes on it.
"""

import math
from collections.abc import Sequence
from typing import Annotated, Any, ClassVar, Literal, get_args

import msgspec
import numpy as np
from msgspec.structs import force_setattr
from numpy.typing import NDArray

from rawmodel.errors import SpecError
from rawmodel.features.buckets import check_buckets, hashing_of
from rawmodel.features.options import Flag, Name, Positive, Separator, Size, Strings, check_options
from rawmodel.readers.values import hash_values, read_values
from rawmodel.wrapping.vocabularies import KeyRows, as_booleans, read_key_rows
from rawserve.signature import features, lists
from rawserve.signature.elements import ElementName
from rawserve.signature.errors import InputError, show
from rawserve.signature.hashing import HashFunction
from rawserve.signature.lists import Overflow

_MOST_ROWS = 2**62
_Row = Annotated[int, msgspec.Meta(ge=-_MOST_ROWS, le=_MOST_ROWS)]
Row = Annotated[_Row, msgspec.Meta(description="a whole number")]
FirstRow = Annotated[int, msgspec.Meta(ge=0, le=_MOST_ROWS, description="a whole number from 0 up")]
RowOrNan = Annotated[_Row | float, msgspec.Meta(description="a whole number, or nan")]
Buckets = Annotated[int, msgspec.Meta(ge=1, le=_MOST_ROWS, description="a whole number, 1 or more")]
Real = Annotated[float, msgspec.Meta(ge=-1e300, le=1e300, description="a finite number")]
Side = Literal["right", "left"]


class Kind(msgspec.Struct, kw_only=True, frozen=True, tag_field="kind"):
    served_as: ClassVar[type[features.Feature]]

    tidy: Flag = False
    missing_values: Strings = ()

    def __post_init__(self) -> None:
        check_options(self, strict=False)

    @property
    def item_shape(self) -> tuple[int, ...]:
        """Of one value."""
        return ()

    def encode(self, values: Sequence[Any]) -> NDArray[Any]:
        """What the graph gets for each clean value, or for None."""
        raise NotImplementedError


class Keyed(Kind, kw_only=True, frozen=True):
    """Ids or strings. They become rows by a vocabulary or by buckets, and with neither reach the graph as they are."""

    strings: ClassVar[bool]

    vocabulary: Any = None
    hash: HashFunction | None = None
    buckets: Buckets | None = None
    unsigned: Flag = False
    first_row: FirstRow | None = None
    unknown_row: RowOrNan | None = None
    lower: Flag = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.unknown_row, float) and not math.isnan(self.unknown_row):
            if not (self.unknown_row.is_integer() and abs(self.unknown_row) <= _MOST_ROWS):
                raise SpecError(f"unknown_row is {self.unknown_row!r}; it must be a whole number, or nan")
            force_setattr(self, "unknown_row", int(self.unknown_row))
        if self.vocabulary is not None and (self.hash or self.buckets):
            raise SpecError("it has a vocabulary, and a hash or buckets too; give one or the other")
        check_buckets(self.hash, self.buckets, self.unsigned, self.strings)
        if self.vocabulary is not None:
            force_setattr(self, "vocabulary", read_key_rows(self.vocabulary, self.strings))
        if self.known and (booleans := as_booleans(self.known)):  # A CSV file spells them in another case than JSON.
            force_setattr(self, "vocabulary", booleans)
            force_setattr(self, "lower", True)
        if self.lower and not self.strings:
            raise SpecError("lower is for strings, and an id is a number")
        if self.first_row is not None and self.known and not self.known.is_list:
            raise SpecError("first_row is for a list of keys, and this vocabulary gives each key's row itself")
        if not self.has_rows and (self.first_row, self.unknown_row) != (None, None):
            raise SpecError("first_row and unknown_row need a vocabulary or buckets")

    @property
    def known(self) -> KeyRows | None:
        known: KeyRows | None = self.vocabulary
        return known

    @property
    def has_rows(self) -> bool:
        return bool(self.known or self.buckets)

    @property
    def first(self) -> int:
        if self.first_row is not None:
            return self.first_row
        return int(bool(self.known and self.known.is_list and not self.known.is_from_encoder))

    @property
    def refuses_unknown(self) -> bool:
        """An encoder has no number for a value that it has not seen, and row 0 is its first key's."""
        return bool(self.known and self.known.is_from_encoder) and (self.first_row, self.unknown_row) == (None, None)

    @property
    def last(self) -> int:
        return self.first + (self.known.rows[self.known.last_key] if self.known else (self.buckets or 1) - 1)

    @property
    def unknown(self) -> float:
        return self.unknown_row or 0

    @property
    def sent_dtype(self) -> ElementName:
        return "string" if self.strings else "int64"

    def encode(self, values: Sequence[Any]) -> NDArray[Any]:
        if not self.has_rows:
            return np.array(values, object)
        places = iter(self.places([value for value in values if value is not None]))
        found = [None if value is None else next(places) for value in values]
        return np.array([self.unknown if place is None else self.first + place for place in found], object)

    def places(self, keys: Sequence[Any]) -> list[int | None]:
        """Each key's row, counted from the first."""
        if self.known:
            return list(map(self.known.rows.get, keys))
        if hashing := hashing_of(self.hash, self.buckets, self.unsigned):
            return list(hash_values(keys, self.sent_dtype, hashing))
        return [(key % 2**64 if self.unsigned else key) % self.buckets for key in keys]


class OneKey(Keyed, kw_only=True, frozen=True):
    """`default` is the key that a missing value stands for."""

    default: Any = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.default is None:
            force_setattr(self, "default", self.known.gap if self.known else None)
            return
        try:
            force_setattr(self, "default", read_values([self.default], self.sent_dtype).present(0).item())
        except InputError as error:
            raise SpecError(f"default: {error}") from None
        if self.known and as_booleans(self.known):
            force_setattr(self, "default", self.default.lower())
        if self.known and self.default not in self.known.rows:
            raise SpecError(
                f"default is {show(self.default)}, which the vocabulary lacks; leave it out for unknown_row"
            )

    def encode(self, values: Sequence[Any]) -> NDArray[Any]:
        return super().encode([self.default if value is None else value for value in values])


class Id(OneKey, kw_only=True, frozen=True, tag="id"):
    served_as, strings = features.Id, False


class Category(OneKey, kw_only=True, frozen=True, tag="category"):
    served_as, strings = features.Category, True


class KeyList(Keyed, kw_only=True, frozen=True):
    separator: Separator | None = None
    max_length: Positive | None = None
    overflow: Overflow = "refuse"
    side: Side = "right"
    padding_row: Row | None = None
    weights: Name | None = None

    @property
    def padding(self) -> int:
        return self.padding_row or 0


class IdList(KeyList, kw_only=True, frozen=True, tag="id_list"):
    served_as, strings = lists.IdList, False


class CategoryList(KeyList, kw_only=True, frozen=True, tag="category_list"):
    served_as, strings = lists.CategoryList, True


class Numeric(Kind, kw_only=True, frozen=True):
    """The graph gets `(value - shift) / scale`, worked out in float64."""

    shift: Real = 0.0
    scale: Real = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.scale:
            raise SpecError("scale is 0, and values are divided by it")

    @property
    def is_scaled(self) -> bool:
        return (self.shift, self.scale) != (0, 1)

    def encode(self, values: Sequence[Any]) -> NDArray[Any]:
        numbers = np.array(values, object).reshape(len(values), *self.item_shape)
        return (numbers.astype(float) - self.shift) / self.scale if self.is_scaled else numbers


class Number(Numeric, kw_only=True, frozen=True, tag="number"):
    """`default` is a raw value, before the shift and the scale."""

    served_as = features.Number

    missing_values: Strings = features.NUMBER_GAPS
    default: Real | None = None

    def encode(self, values: Sequence[Any]) -> NDArray[Any]:
        gap = math.nan if self.default is None else self.default
        return super().encode([gap if value is None else value for value in values])


class Vector(Numeric, kw_only=True, frozen=True, tag="vector"):
    served_as = features.Vector

    size: Size
    separator: Separator | None = None

    @property
    def item_shape(self) -> tuple[int, ...]:
        return _as_shape(self.size)

    def encode(self, values: Sequence[Any]) -> NDArray[Any]:
        return super().encode([np.zeros(self.item_shape).tolist() if value is None else value for value in values])


class NumberList(Numeric, kw_only=True, frozen=True, tag="number_list"):
    served_as: ClassVar[type[features.Feature]] = lists.NumberList
    padding: ClassVar[int] = 0

    separator: Separator | None = None
    max_length: Positive | None = None
    overflow: Overflow = "refuse"
    side: Side = "right"


class VectorList(NumberList, kw_only=True, frozen=True, tag="vector_list"):
    served_as = lists.VectorList

    size: Size

    @property
    def item_shape(self) -> tuple[int, ...]:
        return _as_shape(self.size)


def _as_shape(size: int | tuple[int, ...]) -> tuple[int, ...]:
    return (size,) if isinstance(size, int) else size


ListKind = KeyList | NumberList
AnyKind = Id | Category | Number | Vector | IdList | CategoryList | NumberList | VectorList
KINDS: dict[str, type[AnyKind]] = {kind.__struct_config__.tag: kind for kind in get_args(AnyKind)}
