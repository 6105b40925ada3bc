"""A column that Arrow holds. It reaches the core as flat buffers, with no Python object for a value."""

from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from rawmodel.readers.arrow_types import plain_array
from rawmodel.readers.chunks import Column
from rawserve._core import Array
from rawserve.signature.errors import InputError


@dataclass(frozen=True)
class ArrowColumn(Column):
    """`metadata` is that of the array's field."""

    array: Any
    origin: str
    metadata: dict[bytes, bytes] | None = None

    @cached_property
    def _plain(self) -> Any:
        try:
            return plain_array(self.array, self.metadata)
        except InputError as error:
            raise InputError(error.cause, self.origin) from None
        except pa.ArrowException as error:
            raise self._unreadable(error) from None

    @property
    def note(self) -> str:
        return "holds durations, which are read as seconds" if pa.types.is_duration(self.array.type) else ""

    def for_core(self) -> Any:
        flat = _flat(self._plain)
        return self.values() if flat is None else flat

    def for_strings(self) -> Any:
        """Stored vocabularies spell a decimal with all of its zeros."""
        return _flat(self.array.cast(pa.string())) if pa.types.is_decimal(self.array.type) else self.for_core()

    def values(self) -> list[Any]:
        array = self._plain
        kind = array.type
        if pa.types.is_float32(kind):  # NumPy's own scalars, so that one is not taken for an exact id.
            return list(array.to_numpy(zero_copy_only=False))
        try:
            if pa.types.is_decimal(kind):
                return [None if number is None else _spell(number) for number in array.to_pylist()]
            if pa.types.is_temporal(kind) and not pa.types.is_interval(kind):
                array = array.cast(pa.string())
            return list(array.to_pylist())
        except (pa.ArrowException, UnicodeError) as error:
            raise self._unreadable(error) from None

    def for_copying(self) -> Any:
        """A period's own form is a count, which would mean nothing in the copy."""
        is_extension = isinstance(self.array.type, pa.ExtensionType) or b"ARROW:extension:name" in (self.metadata or {})
        return self._plain if is_extension else self.array

    def _unreadable(self, error: Exception) -> InputError:
        return InputError(f"not a readable Parquet file ({error})", self.origin)


def arrow_column(batch: Any, key: str | int, origin: str) -> ArrowColumn:
    return ArrowColumn(batch.column(key), origin, batch.schema.field(key).metadata)


def _spell(number: Decimal) -> str:
    """A warehouse's decimal(38,9) gives an id nine zeros, which would make it look like a float."""
    return str(int(number)) if number == int(number) else format(number, "f")


def _flat(array: Any) -> Array | None:
    """None for a type that JSON has nothing like, such as a date or a decimal."""
    kind = array.type
    if not len(array):
        return Array.numbers(b"", "bool")
    if pa.types.is_boolean(kind):
        return Array.numbers(_items(array.cast(pa.uint8()), "uint8").tobytes(), "bool", _nulls(array))
    if pa.types.is_integer(kind) or pa.types.is_floating(kind):
        sort = "float" if pa.types.is_floating(kind) else "int" if pa.types.is_signed_integer(kind) else "uint"
        dtype = f"{sort}{kind.bit_width}"
        return Array.numbers(_items(array, dtype).tobytes(), dtype, _nulls(array))
    if pa.types.is_string(kind) or pa.types.is_large_string(kind):
        start, end, offsets = _offsets(array, pa.types.is_large_string(kind))
        return Array.strings(array.buffers()[2][start:end].to_pybytes() if end else b"", offsets, _nulls(array))
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        start, end, offsets = _offsets(array, pa.types.is_large_list(kind))
    elif pa.types.is_fixed_size_list(kind):
        start, end = array.offset * kind.list_size, (array.offset + len(array)) * kind.list_size
        offsets = Array.numbers((np.arange(len(array) + 1, dtype=np.int64) * kind.list_size).tobytes(), "int64")
    else:
        return None
    items = _flat(array.values[start:end])
    return None if items is None else Array.lists(items, offsets, _nulls(array))


def _items(array: Any, dtype: str, extra: int = 0) -> Any:
    """The array's part of its main buffer, which a slice shares with the whole."""
    return np.frombuffer(array.buffers()[1], dtype, len(array) + extra, array.offset * np.dtype(dtype).itemsize)


def _offsets(array: Any, large: bool) -> tuple[int, int, Array]:
    """Where the array's items start and end, and its offsets from that start."""
    dtype = "int64" if large else "int32"
    offsets = _items(array, dtype, extra=1)
    return int(offsets[0]), int(offsets[-1]), Array.numbers((offsets - offsets[0]).tobytes(), dtype)


def _nulls(array: Any) -> bytes | None:
    if not array.null_count:
        return None
    skipped, shift = divmod(array.offset, 8)
    bitmap = np.frombuffer(array.buffers()[0], np.uint8, offset=skipped)
    return np.logical_not(np.unpackbits(bitmap, count=shift + len(array), bitorder="little")[shift:]).tobytes()
