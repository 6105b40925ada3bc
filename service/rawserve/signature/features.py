"""The base class of features, and the kinds that hold a fixed number of values a row.

A feature's fields are its entry in the manifest. It reads nothing itself: `rules` tells the core how to.
"""

import math
from dataclasses import replace
from typing import Annotated, Any

import msgspec
from numpy.typing import NDArray

from rawserve.signature.elements import ELEMENTS, INT64_MIN, Element, ElementName
from rawserve.signature.errors import show
from rawserve.signature.hashing import Hashing
from rawserve.signature.rules import Interval, Rules

Tensors = dict[str, NDArray[Any]]
Shape = tuple[Annotated[int, msgspec.Meta(ge=1)], ...]

NUMBER_GAPS = ("", "NA", "N/A", "n/a", "NaN", "nan", "null", "NULL", "None")
TIME_GAPS = (*NUMBER_GAPS, "NaT")
NO_TIME = INT64_MIN
_MOST_AXES = 16
_MOST_ITEM_VALUES = 2**24


class Bounds(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What a graph can take at one place of a row: an index from `low` to `high`, NaN or not, and any `choices`.

    A `low` with a fraction is the least number that has a logarithm in a wrapped file.
    """

    low: int | float | None = None
    high: int | None = None
    takes_nan: bool = True
    choices: tuple[str | int | float, ...] = ()

    @property
    def interval(self) -> Interval:
        low, high = -math.inf if self.low is None else self.low, math.inf if self.high is None else self.high
        return Interval(low, high, self.takes_nan, self.choices or None)

    def nearest(self, value: Any) -> Any:
        """The value, or one that is taken in its place."""
        if value != value and self.takes_nan:
            return value
        if self.choices:
            return value if value in self.choices else self.choices[0]
        if isinstance(value, str):
            return value
        low, high, *_ = self.interval
        return min(max(value if value == value else 0, low), high)


class Feature(msgspec.Struct, frozen=True, kw_only=True, tag_field="kind", forbid_unknown_fields=True):
    """One named value of a row.

    `tensor` names the graph input (a list's two inputs add a suffix), and `dtype` is the element type that clients
    send. The graph gets that type too, unless the feature has a `hashing`.

    A value outside the `choices` or the `bounds` is refused. Bounds are read from the graph at load. There is one
    entry for all values, or one for each place in a vector.
    """

    name: str
    tensor: str
    dtype: ElementName
    required: bool = False
    tidy: bool = False
    lower: bool = False
    missing_values: tuple[str, ...] = ()
    hashing: Hashing | None = None
    choices: tuple[str | int, ...] | msgspec.UnsetType = msgspec.UNSET
    bounds: tuple[Bounds, ...] | msgspec.UnsetType = msgspec.UNSET

    @property
    def kind(self) -> str:
        return str(self.__struct_config__.tag)

    @property
    def element(self) -> Element:
        return ELEMENTS[self.dtype]

    @property
    def tensor_dtype(self) -> ElementName:
        return "int64" if self.hashing else self.dtype

    @property
    def tensor_shapes(self) -> dict[str, tuple[ElementName, tuple[int, ...]]]:
        """Each graph input's element type and shape, with -1 for the free size."""
        raise NotImplementedError

    def check_fields(self) -> None:
        """Raise `ValueError` if the fields, each of the right type, do not fit together."""
        if self.hashing and self.dtype not in ("int64", "string"):
            raise ValueError(f"{self.dtype} cannot be hashed")

    def rules(self) -> Rules:
        shapes = self.tensor_shapes
        return Rules(
            name=self.name,
            layout="scalar",
            dtype=self.dtype,
            tensors=tuple(shapes),
            shape=next(iter(shapes.values()))[1][1:],
            stand_in=self.element.blank,
            required=self.required,
            tidy=self.tidy,
            lower=self.lower,
            missing_values=self.missing_values,
            hashing=self.hashing,
            bounds=tuple(each.interval for each in self.bounds or ()),
            choices=self.choices or None,
        )

    def json_schema(self) -> dict[str, Any]:
        return self.element.schema

    def check_restrictions(self) -> None:
        """Raise `ValueError` if its choices or bounds are not for its type."""
        kind = self.element.dtype.kind
        if self.choices and (kind not in "iuO" or not all(map(self.element.holds, self.choices))):
            raise ValueError(f"its choices are not of the type {self.dtype}")
        if self.bounds and kind not in "iufO":
            raise ValueError(f"{self.dtype} cannot have bounds")


def check_shape(shape: tuple[int, ...], most_values: int = _MOST_ITEM_VALUES) -> None:
    """A row of this shape is made at load, so a damaged size must not get that far."""
    if len(shape) > _MOST_AXES or math.prod(max(size, 1) for size in shape) > most_values:
        raise ValueError(f"a row's shape may have {_MOST_AXES} axes and {most_values} values at most")


def array_schema(element: dict[str, Any], shape: tuple[int, ...]) -> dict[str, Any]:
    for size in reversed(shape):
        element = {"type": "array", "items": element, "minItems": size, "maxItems": size}
    return element


class Scalar(Feature, frozen=True, kw_only=True):
    """One value a row. `column` is for a graph that takes [B, 1] in place of [B].

    `missing_is_key` says that a missing value stands for a key of the vocabulary, and so is not counted as unknown.
    `thousands_point` says that the training file wrote 1234 as `1.234`, so that such a string is refused as ambiguous.
    """

    column: bool = False
    missing_is_key: bool = False
    thousands_point: bool | msgspec.UnsetType = msgspec.UNSET

    @property
    def stand_in(self) -> Any:
        """The fill value: what the graph gets for a missing value."""
        raise NotImplementedError

    @property
    def tensor_shapes(self) -> dict[str, tuple[ElementName, tuple[int, ...]]]:
        return {self.tensor: (self.tensor_dtype, (-1, 1) if self.column else (-1,))}

    def check_fields(self) -> None:
        super().check_fields()
        if not (self.required or self.element.holds(self.stand_in)):
            raise ValueError(f"{self.dtype} cannot hold {show(self.stand_in)}, which stands for a missing value")

    def rules(self) -> Rules:
        return replace(super().rules(), stand_in=self.stand_in, thousands_point=bool(self.thousands_point))


class Id(Scalar, frozen=True, kw_only=True, tag="id"):
    """An integer. `missing`, a key that the vocabulary lacks, stands for a missing one."""

    dtype: ElementName = "int64"
    missing: int = 0

    @property
    def stand_in(self) -> int:
        return self.missing


class Category(Scalar, frozen=True, kw_only=True, tag="category"):
    """A string. `missing`, a key that the vocabulary lacks, stands for a missing one."""

    dtype: ElementName = "string"
    missing: str = ""

    @property
    def stand_in(self) -> str:
        return self.missing

    def rules(self) -> Rules:
        return replace(super().rules(), plain_codes=self.tidy)


class Number(Scalar, frozen=True, kw_only=True, tag="number"):
    dtype: ElementName = "float32"
    missing_values: tuple[str, ...] = NUMBER_GAPS

    @property
    def stand_in(self) -> float:
        return math.nan


class Datetime(Scalar, frozen=True, kw_only=True, tag="datetime"):
    """An instant, which the graph takes as whole seconds since 1970 in UTC."""

    dtype: ElementName = "int64"
    missing_values: tuple[str, ...] = TIME_GAPS

    @property
    def stand_in(self) -> int:
        return NO_TIME

    def check_fields(self) -> None:
        if self.dtype != "int64" or self.hashing:
            raise ValueError("a datetime is int64, and is not hashed")

    def rules(self) -> Rules:
        return replace(super().rules(), dtype="datetime")

    def json_schema(self) -> dict[str, Any]:
        seconds = {"type": "number", "minimum": -62_135_596_800_000, "maximum": 253_402_300_799_000}
        return {"anyOf": [{"type": "string", "format": "date-time"}, seconds]}


class Vector(Feature, frozen=True, kw_only=True, tag="vector"):
    dtype: ElementName = "float32"
    shape: Shape
    separator: str | None = None

    @property
    def tensor_shapes(self) -> dict[str, tuple[ElementName, tuple[int, ...]]]:
        return {self.tensor: (self.tensor_dtype, (-1, *self.shape))}

    def check_fields(self) -> None:
        super().check_fields()
        check_shape(self.shape)

    def rules(self) -> Rules:
        return replace(super().rules(), layout="vector" if self.shape else "scalar", separator=self.separator or None)

    def json_schema(self) -> dict[str, Any]:
        return array_schema(self.element.schema, self.shape)
