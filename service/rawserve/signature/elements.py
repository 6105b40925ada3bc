"""Single values: how each tensor element type is read from JSON or Python."""

import math
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property, partial
from types import GenericAlias
from typing import Annotated, Any, Literal

import msgspec
import numpy as np

from rawserve.signature.errors import InputError, show

ElementName = Literal[
    "int64", "int32", "int16", "int8", "uint64", "uint32", "uint16", "uint8",
    "float32", "float64", "float16", "bool", "string",
]  # fmt: skip

INT64_MIN, INT64_MAX, UINT64_MAX = -(2**63), 2**63 - 1, 2**64 - 1
_EXACT_IN_FLOAT = 2**53
_INTEGER = re.compile(r"\s*([+-]?[0-9]{1,40})(\.0*)?\s*")
_DECIMAL = re.compile(r"\s*[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?\s*")


def _rounded(value: object) -> InputError:
    return InputError(
        f"{show(value)} is a float too large to hold an id exactly; send it as an integer or a string "
        "(in a data frame, use an Int64 or string column: a gap turns int64 into float64)"
    )


def _whole_float(value: float | np.floating[Any]) -> int | None:
    """The integer that a float holds, None if it is fractional, and an error if it may have been rounded."""
    if not float(value).is_integer():
        return None
    if abs(float(value)) >= (_EXACT_IN_FLOAT if isinstance(value, float) else 2 ** (np.finfo(value.dtype).nmant + 1)):
        raise _rounded(float(value))
    return int(value)


def _read_whole(value: object) -> int:
    whole = None
    if isinstance(value, str):
        if match := _INTEGER.fullmatch(value):
            whole = int(match[1])
            if match[2] and abs(whole) >= _EXACT_IN_FLOAT:
                raise _rounded(value)
        elif _DECIMAL.fullmatch(value) and abs(float(value)) >= _EXACT_IN_FLOAT:
            raise _rounded(value)
    elif isinstance(value, int | np.integer) and not isinstance(value, bool):
        whole = int(value)
    elif isinstance(value, float | np.floating):
        whole = _whole_float(value)
    elif isinstance(value, Decimal) and value.is_finite() and value == value.to_integral_value():
        whole = int(value)
    if whole is None:
        raise InputError(f"{show(value)} is not an integer id")
    return whole


class Twin(int):
    """The signed twin of an id that was spelt unsigned. Fitting notes these, so that a model can answer in kind."""

    __slots__ = ()


def read_id(value: object) -> int:
    """A 64-bit id as int64. One at or above 2^63 becomes its signed twin."""
    whole = value if type(value) is int else _read_whole(value)
    if INT64_MIN <= whole <= INT64_MAX:
        return whole
    if INT64_MAX < whole <= UINT64_MAX:
        return Twin(whole - 2**64)
    raise InputError(f"{show(whole)} does not fit 64 bits; an id is in -2^63..2^64-1")


def _read_integer(name: str, low: int, high: int, value: object) -> int:
    whole = _read_whole(value)
    if not low <= whole <= high:
        raise InputError(f"{show(whole)} does not fit {name}; send an integer in {low}..{high}")
    return whole


def _read_float(name: str, largest: float, value: object) -> float:
    if type(value) is float:
        number = value
    elif isinstance(value, str) and _DECIMAL.fullmatch(value):
        number = float(value)
    elif isinstance(value, int | float | np.integer | np.floating | Decimal) and not isinstance(value, bool):
        try:
            number = float(value)
        except OverflowError:
            number = math.inf
    else:
        number = math.nan
    if abs(number) <= largest:
        return number
    if math.isnan(number):
        raise InputError(f"{show(value)} is not a number")
    raise InputError(f"{show(value)} does not fit {name}; send a number within ±{largest:.4g}")


def read_string(value: object) -> str:
    """A string. Numbers and booleans mean their plain spelling: `12` and `12.0` are "12", `true` is "true"."""
    if isinstance(value, str):
        if not value.isascii():
            try:
                value.encode()
            except UnicodeEncodeError:
                raise InputError(f"{show(value)} holds half of a surrogate pair, which is not text") from None
        return str(value)
    if isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    if isinstance(value, int | np.integer) and int(value).bit_length() <= 1024:
        return str(value)
    if isinstance(value, float | np.floating) and math.isfinite(value):
        whole = _whole_float(value)
        return str(value if whole is None else whole)
    raise InputError(f"{show(value)} is not a string")


def _read_bool(value: object) -> bool:
    if isinstance(value, int | float | np.bool_ | np.number) and value in (0, 1):
        return bool(value)
    if isinstance(value, str) and (word := value.strip().lower()) in ("true", "false", "1", "0"):
        return word in ("true", "1")
    raise InputError(f"{show(value)} is not true or false")


class TypedList:
    """Checks a whole list against a wire type in one pass. It only ever accepts, and words no error."""

    def __init__(self, wire: Any) -> None:
        # msgspec remembers how to check a struct, and works out any other type anew for each call.
        self._holder: Any = msgspec.defstruct("Holder", [("items", GenericAlias(list, wire))], array_like=True)

    def accept(self, items: Sequence[object]) -> list[Any] | None:
        with suppress(msgspec.ValidationError, UnicodeEncodeError):
            clean: list[Any] = msgspec.convert([items], self._holder).items
            return clean
        return None


@dataclass(frozen=True)
class Element:
    """`wire` is a msgspec type that accepts only values which `read` would return unchanged."""

    dtype: np.dtype[Any]
    read: Callable[[object], Any]
    wire: Any
    schema: dict[str, Any]
    blank: Any

    def read_clean(self, items: Sequence[object]) -> list[Any] | None:
        """Many numbers in one pass, or None if any needs `read`. Strings always do: they may hold a lone surrogate."""
        return None if self.wire is str else self._typed_list.accept(items)

    @cached_property
    def _typed_list(self) -> TypedList:
        return TypedList(self.wire)


def _integer(name: str) -> Element:
    low, high = int(np.iinfo(name).min), int(np.iinfo(name).max)
    read = read_id if name == "int64" else partial(_read_integer, name, low, high)
    wire = Annotated[int, msgspec.Meta(ge=low, le=min(high, INT64_MAX))]
    bare = {"type": "integer", "minimum": low, "maximum": UINT64_MAX if name == "int64" else high}
    return Element(np.dtype(name), read, wire, {"anyOf": [bare, {"type": "string", "pattern": "^-?[0-9]+$"}]}, 0)


def _float(name: str) -> Element:
    info = np.finfo(name)
    largest = float(info.max)
    if name != "float64":  # Up to half a step above the largest value still rounds to it.
        largest = math.nextafter(largest + 2.0 ** (info.maxexp - info.nmant - 2), 0)
    wire = Annotated[float, msgspec.Meta(ge=-largest, le=largest)]
    return Element(np.dtype(name), partial(_read_float, name, largest), wire, {"type": "number"}, 0.0)


ELEMENTS: dict[str, Element] = {
    **{sign + size: _integer(sign + size) for sign in ("int", "uint") for size in ("8", "16", "32", "64")},
    **{name: _float(name) for name in ("float16", "float32", "float64")},
    "bool": Element(np.dtype(bool), _read_bool, bool, {"type": "boolean"}, False),
    # NumPy's fixed-width string types cut a value at its first trailing NUL.
    "string": Element(np.dtype(object), read_string, str, {"type": "string"}, ""),
}
