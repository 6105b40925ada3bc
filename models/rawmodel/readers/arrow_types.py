"""Each of Arrow's types as the JSON value that a client would send for it."""

import json
import uuid
from collections.abc import Callable
from contextlib import suppress
from datetime import date, timedelta
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rawmodel.readers.lists import dense_vector
from rawserve.signature.errors import InputError

_PER_SECOND = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}
_WEEKDAYS = ("MON", "TUE", "WED", "THU", "FRI", "SAT", "SUN")
_NUMPY_UNITS = {"Y": "Y", "A": "Y", "M": "M", "D": "D", "h": "h", "H": "h", "min": "m", "T": "m", "s": "s", "S": "s"}
_FIRST_MONDAY = date(1969, 12, 29)
_SPARK_VECTOR = ["type", "size", "indices", "values"]
_BYTES = (pa.types.is_binary, pa.types.is_large_binary, pa.types.is_fixed_size_binary, pa.types.is_binary_view)
_LISTS = (
    pa.types.is_list, pa.types.is_large_list, pa.types.is_fixed_size_list, pa.types.is_list_view,
    pa.types.is_large_list_view,
)  # fmt: skip


def plain_array(array: Any, metadata: dict[bytes, bytes] | None = None) -> Any:
    """The array as numbers, strings, dates or lists of them, where its type has such a meaning.

    `metadata` is its field's, which names an extension type that this process has not registered.
    """
    kind = array.type
    if isinstance(kind, pa.BaseExtensionType):
        options = kind.__arrow_ext_serialize__() if kind.extension_name.startswith("pandas.") else b""
        return _plain_extension(array.storage, kind.extension_name, options)
    if metadata and (name := metadata.get(b"ARROW:extension:name")):
        return _plain_extension(array, name.decode(), metadata.get(b"ARROW:extension:metadata", b""))
    if pa.types.is_dictionary(kind):
        return plain_array(array.dictionary).take(array.indices)
    if pa.types.is_run_end_encoded(kind):
        return plain_array(pc.run_end_decode(array))
    if pa.types.is_string_view(kind) or any(is_kind(kind) for is_kind in _BYTES):
        with suppress(pa.ArrowException):  # Impala and older writers store strings as binary. Other bytes stay bytes.
            return array.cast(pa.large_string())
    if pa.types.is_duration(kind):
        return pc.divide(array.cast(pa.int64()).cast(pa.float64(), safe=False), _PER_SECOND[kind.unit])
    if pa.types.is_time(kind):
        return pc.replace_substring_regex(array.cast(pa.string()), r"\.0+$|(\.[0-9]{6})000$", r"\1")
    if any(is_kind(kind) for is_kind in _LISTS):
        return _plain_lists(array)
    if pa.types.is_struct(kind) and [field.name for field in kind] == _SPARK_VECTOR:
        return _plain_spark_vectors(array)
    return array


def _plain_lists(array: Any) -> Any:
    items = array.flatten()
    plain = plain_array(items, array.type.value_field.metadata)
    if pa.types.is_date(plain.type):
        plain = plain.cast(pa.string())
    if plain is items and not (pa.types.is_list_view(array.type) or pa.types.is_large_list_view(array.type)):
        return array
    lengths = pc.list_value_length(array).fill_null(0).to_numpy()
    offsets = pa.array(np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)]), pa.int64())
    return pa.LargeListArray.from_arrays(offsets, plain, mask=array.is_null())


def _plain_spark_vectors(array: Any) -> Any:
    """Their `type` is 0 where they are sparse."""
    rows = [
        row and (row["values"] if row["type"] else dense_vector(row["size"] or 0, row["indices"], row["values"]))
        for row in array.to_pylist()
    ]
    return pa.array(rows, pa.large_list(pa.float64())) if rows.count(None) == array.null_count else array


def _plain_extension(storage: Any, name: str, options: bytes) -> Any:
    if name == "arrow.uuid":
        return _spell_each(storage, lambda value: str(uuid.UUID(bytes=value)))
    if name == "arrow.bool8":
        return storage.cast(pa.bool_())
    if name == "pandas.period":
        frequency = json.loads(options)["freq"]
        try:
            return _spell_each(storage, lambda count: _spell_period(count, frequency))
        except (ValueError, OverflowError):
            raise InputError(f"holds periods of {frequency} that cannot be read; save their start_time") from None
    if name == "pandas.interval":
        closed = json.loads(options)["closed"]
        left, right = "[" if closed in ("left", "both") else "(", "]" if closed in ("right", "both") else ")"
        return _spell_each(storage, lambda ends: f"{left}{ends['left']}, {ends['right']}{right}")
    return plain_array(storage)


def _spell_each(array: Any, spell: Callable[[Any], str]) -> Any:
    return pa.array([None if value is None else spell(value) for value in array.to_pylist()], pa.large_string())


def _spell_period(count: int, frequency: str) -> str:
    """As pandas prints it, and so as its CSV has it. Parquet has only the count of such periods since 1970."""
    unit, _, end = frequency.lstrip("0123456789").partition("-")
    if unit in ("Q", "QE"):
        return f"{1970 + count // 4}Q{count % 4 + 1}"
    if unit == "W":
        last = _FIRST_MONDAY + timedelta(weeks=count - (end == "SUN"), days=_WEEKDAYS.index(end))
        return f"{last - timedelta(days=6)}/{last}"
    if unit == "B":
        weeks, days = divmod(count + 3, 5)
        return str(_FIRST_MONDAY + timedelta(weeks=weeks, days=days))
    numpy_unit: Any = unit if unit in _PER_SECOND else _NUMPY_UNITS.get(unit)
    if numpy_unit is None:
        raise ValueError(frequency)
    text = str(np.datetime64(count, numpy_unit)).replace("T", " ")
    return f"{text}:00" if numpy_unit == "h" else text
