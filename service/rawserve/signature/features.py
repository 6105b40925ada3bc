"""What every feature does, and the kinds that hold a fixed number of values a row.

A feature's fields are its entry in the manifest. `read` turns one raw value into a clean one (None when it is
missing), and `collate` turns a column of clean values into tensors.
"""

import math
import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated, Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from rawserve.signature.elements import ELEMENTS, Element, ElementName, read_string
from rawserve.signature.errors import InputError, show
from rawserve.signature.limits import NO_LIMITS, Limits, over_limit

Tensors = dict[str, NDArray[Any]]
Shape = tuple[Annotated[int, msgspec.Meta(ge=1)], ...]

FLOAT_SPELT = re.compile(r"-?(?:0|[1-9][0-9]*)\.0+")
NUMBER_GAPS = ("", "NA", "N/A", "n/a", "NaN", "nan", "null", "NULL", "None")
_MOST_AXES = 16
_MOST_ITEM_VALUES = 2**24


class Feature(msgspec.Struct, frozen=True, kw_only=True, tag_field="kind", forbid_unknown_fields=True):
    """`tensor` names the graph input (a list's two inputs add a suffix), and `dtype` is its element type."""

    name: str
    tensor: str
    dtype: ElementName
    required: bool = False
    tidy: bool = False
    lower: bool = False
    missing_values: tuple[str, ...] = ()

    @property
    def kind(self) -> str:
        return str(self.__struct_config__.tag)

    @property
    def element(self) -> Element:
        return ELEMENTS[self.dtype]

    @property
    def tensor_shapes(self) -> dict[str, tuple[ElementName, tuple[int, ...]]]:
        """Each graph input's element type and shape, with -1 for the free size."""
        raise NotImplementedError

    @property
    def row_values(self) -> int:
        """The values that a row costs before any list's length is added."""
        return 1

    @property
    def changes_wire_values(self) -> bool:
        """Whether a value of `wire_type` must still go through `read`."""
        return self.dtype == "string" and bool(self.tidy or self.lower or self.missing_values)

    def check_fields(self) -> None:
        """Raise `ValueError` if the fields, each of the right type, do not fit together."""

    def read(self, value: object, limits: Limits = NO_LIMITS) -> Any:
        """The clean form of one row's value, or None when it is missing."""
        if isinstance(value, str):
            value = self._clean(value, limits)
        if value is None or (isinstance(value, float | np.floating) and value != value):
            return None
        return self._read_present(value, limits)

    def collate(self, column: Sequence[Any], tensors: Tensors) -> int:
        """Add this feature's tensors for a column of clean values, and return how many were missing."""
        raise NotImplementedError

    def wire_type(self, limits: Limits) -> Any:
        """A msgspec type that accepts only values which `read` accepts."""
        if self.dtype == "string":
            return Annotated[str, msgspec.Meta(max_length=limits.max_string_chars)]
        return self.element.wire

    def json_schema(self) -> dict[str, Any]:
        return self.element.schema

    def placeholder(self) -> Any:
        """A made-up raw value, for a file that brings no probe rows."""
        return self.element.blank

    def _read_present(self, value: object, limits: Limits) -> Any:
        raise NotImplementedError

    def _clean(self, text: str, limits: Limits) -> str | None:
        if len(text) > limits.max_string_chars:
            raise over_limit(f"has {len(text)} characters", limits.max_string_chars, "max_string_chars")
        if self.tidy:
            text = unicodedata.normalize("NFC", text.strip())
        if text in self.missing_values:
            return None
        return text.lower() if self.lower else text

    def _read_element(self, value: object, limits: Limits) -> Any:
        """One element that `_clean` has not seen. A number that stands for a string is cleaned as its spelling."""
        clean = self.element.read(value)
        return self._clean(clean, limits) if self.dtype == "string" else clean

    def _as_items(self, value: object) -> Sequence[Any]:
        takes_floats = isinstance(value, np.ndarray) and self.element.dtype.kind == "f"
        return as_list(np.asarray(value).tolist() if takes_floats else value)

    def _read_array(self, value: object, shape: tuple[int, ...], limits: Limits) -> Any:
        """Nested lists of exactly this shape."""
        if not shape:
            return self._read_element(value, limits)
        items = self._as_items(value)
        if len(items) != shape[0]:
            raise InputError(f"has {len(items)} values; send exactly {shape[0]}")
        if len(shape) == 1 and (numbers := self.element.read_clean(items)) is not None:
            return numbers
        clean = []
        try:
            for item in items:
                clean.append(self._read_array(item, shape[1:], limits))
        except InputError as error:
            raise error.within(f"[{len(clean)}]") from None
        return clean


def plain_code(text: str) -> str:
    """`12.0` is "12", as in JSON: one gap makes a data frame write a whole column of codes that way."""
    return read_string(float(text)) if "." in text and FLOAT_SPELT.fullmatch(text) else text


def as_list(value: object) -> Sequence[Any]:
    if isinstance(value, list | tuple):
        return value
    if hasattr(value, "tolist") and getattr(value, "ndim", 0) > 0:
        # A NumPy array keeps its own scalars, so that a float32 is not taken for an exact id.
        return list(value) if isinstance(value, np.ndarray) and value.dtype.kind == "f" else value.tolist()
    raise InputError(f"{show(value)} is not a list")


def check_shape(shape: tuple[int, ...], most_values: int = _MOST_ITEM_VALUES) -> None:
    """A row of this shape is made at load, so a damaged size must not get that far."""
    if len(shape) > _MOST_AXES or math.prod(max(size, 1) for size in shape) > most_values:
        raise ValueError(f"a row's shape may have {_MOST_AXES} axes and {most_values} values at most")


def array_wire_type(element: Any, shape: tuple[int, ...]) -> Any:
    for size in reversed(shape):
        element = Annotated[list[element], msgspec.Meta(min_length=size, max_length=size)]
    return element


def array_schema(element: dict[str, Any], shape: tuple[int, ...]) -> dict[str, Any]:
    for size in reversed(shape):
        element = {"type": "array", "items": element, "minItems": size, "maxItems": size}
    return element


class Scalar(Feature, frozen=True, kw_only=True):
    """One value a row. `column` is for a graph that takes [B, 1] in place of [B]."""

    column: bool = False

    @property
    def stand_in(self) -> Any:
        """What the graph gets for a missing value."""
        raise NotImplementedError

    @property
    def tensor_shapes(self) -> dict[str, tuple[ElementName, tuple[int, ...]]]:
        return {self.tensor: (self.dtype, (-1, 1) if self.column else (-1,))}

    def check_fields(self) -> None:
        stand_in = self.stand_in
        if self.required or (stand_in != stand_in and self.element.dtype.kind == "f"):
            return
        with suppress(InputError):
            if self.element.read(stand_in) == stand_in:
                return
        raise ValueError(f"{self.dtype} cannot hold {show(stand_in)}, which stands for a missing value")

    def collate(self, column: Sequence[Any], tensors: Tensors) -> int:
        missing = 0 if all(column) else column.count(None)  # Truth is tested four times as fast as equality.
        if missing:
            stand_in = self.stand_in
            column = [stand_in if value is None else value for value in column]
        array = np.fromiter(column, ELEMENTS[self.dtype].dtype, len(column))
        tensors[self.tensor] = array[:, None] if self.column else array
        return missing

    def _read_present(self, value: object, limits: Limits) -> Any:
        if self.column and isinstance(value, list) and len(value) == 1 and not isinstance(value[0], list):
            return self.read(value[0], limits)
        if isinstance(value, str):
            return self.element.read(value)
        return self._read_element(value, limits)


class Id(Scalar, frozen=True, kw_only=True, tag="id"):
    """`missing` is a key that the vocabulary lacks."""

    dtype: ElementName = "int64"
    missing: int = 0

    @property
    def stand_in(self) -> int:
        return self.missing


class Category(Scalar, frozen=True, kw_only=True, tag="category"):
    """`missing` is a key that the vocabulary lacks."""

    dtype: ElementName = "string"
    missing: str = ""

    @property
    def stand_in(self) -> str:
        return self.missing

    def _clean(self, text: str, limits: Limits) -> str | None:
        clean = super()._clean(text, limits)
        return plain_code(clean) if self.tidy and clean else clean


class Number(Scalar, frozen=True, kw_only=True, tag="number"):
    dtype: ElementName = "float32"
    missing_values: tuple[str, ...] = NUMBER_GAPS

    @property
    def stand_in(self) -> float:
        return math.nan


class Vector(Feature, frozen=True, kw_only=True, tag="vector"):
    dtype: ElementName = "float32"
    shape: Shape
    separator: str | None = None

    @property
    def tensor_shapes(self) -> dict[str, tuple[ElementName, tuple[int, ...]]]:
        return {self.tensor: (self.dtype, (-1, *self.shape))}

    @property
    def row_values(self) -> int:
        return math.prod(self.shape)

    def check_fields(self) -> None:
        check_shape(self.shape)

    def collate(self, column: Sequence[Any], tensors: Tensors) -> int:
        missing = column.count(None)
        if missing:
            zeros = self.placeholder()
            column = [zeros if value is None else value for value in column]
        tensors[self.tensor] = np.array(column, self.element.dtype).reshape(-1, *self.shape)
        return missing

    def wire_type(self, limits: Limits) -> Any:
        return array_wire_type(super().wire_type(limits), self.shape)

    def json_schema(self) -> dict[str, Any]:
        return array_schema(self.element.schema, self.shape)

    def placeholder(self) -> Any:
        return np.full(self.shape, self.element.blank, object).tolist()

    def _read_present(self, value: object, limits: Limits) -> Any:
        if self.separator and isinstance(value, str):
            value = value.split(self.separator)
        return self._read_array(value, self.shape, limits)
