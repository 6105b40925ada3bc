"""The columns of pandas, polars and Arrow tables and of NumPy arrays, in the forms that the core reads.

None of the three libraries is imported: a caller who has such a table has imported its library already. Numbers go to
the core in their own type, with their gaps apart, so that an id never passes through a float.
"""

import sys
from collections import Counter
from collections.abc import Container
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rawserve._core import Array
from rawserve.signature.errors import InputError, show

CoreColumn = Array | list[Any]


class _Lists(NamedTuple):
    """A column of lists: all their items, and the lengths of those rows that are not `gaps`."""

    items: "_Values"
    lengths: NDArray[Any]
    gaps: NDArray[np.bool_]


_Values = NDArray[Any] | _Lists
"""An array is masked if it has gaps."""


def is_instance(value: object, library: str, *classes: str) -> bool:
    module = sys.modules.get(library)
    return module is not None and isinstance(value, tuple(getattr(module, name) for name in classes))


def is_sequence(value: object) -> bool:
    """Whether it is a list, or any library's array or column."""
    return isinstance(value, list | tuple | range) or (
        hasattr(value, "__array__") and hasattr(value, "__len__") and getattr(value, "ndim", 1) > 0
    )


def table_columns(table: Any, wanted: Container[str]) -> dict[str, Any] | None:
    """A table's columns by name, or None if it is no table. A pandas index is a column if its name is `wanted`."""
    if is_instance(table, "pandas", "DataFrame"):
        named = [(str(name), column) for name, column in table.items()]
        levels = [name for name in table.index.names if name in wanted and name not in table.columns]
        named += [(name, table.index.get_level_values(name)) for name in levels]
    elif is_instance(table, "polars", "DataFrame"):
        named = [(column.name, column) for column in table.get_columns()]
    elif is_instance(table, "polars", "LazyFrame"):
        raise InputError("a LazyFrame has no rows yet; call its collect()")
    elif is_instance(table, "pyarrow", "Table", "RecordBatch"):
        named = list(zip(table.column_names, table.columns, strict=True))
        for field in table.schema:
            if field.name in wanted:
                _refuse_pandas_type((field.metadata or {}).get(b"ARROW:extension:name", b"").decode(), field.name)
    elif isinstance(table, np.ndarray) and table.dtype.names:
        named = [(name, table[name]) for name in table.dtype.names]
    else:
        return None
    for name, count in Counter(name for name, _ in named).items():
        if count > 1 and name in wanted:
            raise InputError(f"has {count} columns named {show(name)}; keep one", "inputs")
    return dict(named)


def to_core(column: Any, name: str, is_time: bool) -> CoreColumn:
    """The column of the feature `name`. `is_time` says whether that takes dates and times."""
    if isinstance(column, list | tuple | range):
        return list(column)
    return _core_column(_values(column, name), is_time)


def to_python(column: Any) -> list[Any]:
    """A column as its library gives it to Python, but with None for each of pandas' and NumPy's gaps."""
    if is_instance(column, "pyarrow", "Array", "ChunkedArray"):
        return list(column.to_pylist())
    if is_instance(column, "polars", "Series"):
        return list(column.to_list())
    if (series := _as_series(column)) is not None:
        return list(_with_gaps(_objects(series.dropna().tolist()), series.isna().to_numpy()).tolist())
    if isinstance(column, list | tuple | range):
        return list(column)
    array = np.asanyarray(column)
    if array.dtype.kind in "Mm" and np.datetime_data(array.dtype)[0] == "ns":  # Or `tolist` would give integers.
        array = array.astype(f"{array.dtype.kind}8[us]")
    return list(array.tolist())


def _values(column: Any, name: str) -> _Values:
    if is_instance(column, "pyarrow", "Array", "ChunkedArray"):
        return _from_arrow(column, name)
    if is_instance(column, "polars", "Series"):
        return _from_polars(column, name)
    if (series := _as_series(column)) is not None:
        return _from_pandas(series, name)
    array: NDArray[Any] = np.asanyarray(column)
    return array


def _as_series(column: Any) -> Any:
    pandas = sys.modules.get("pandas")
    if pandas is not None and isinstance(column, pandas.Series | pandas.Index | pandas.api.extensions.ExtensionArray):
        return column if isinstance(column, pandas.Series) else pandas.Series(column, dtype=column.dtype, copy=False)
    return None


def _from_pandas(series: Any, name: str) -> _Values:
    if is_instance(series.dtype, "pandas", "ArrowDtype"):
        return _from_arrow(series.array.__arrow_array__(), name)
    if is_instance(series.dtype, "pandas", "DatetimeTZDtype"):
        series = series.dt.tz_convert(None)
    gaps = np.asarray(series.array.isna())
    present = (series.dropna() if gaps.any() else series).to_numpy()
    # From Parquet, pandas makes each list an array. The core reads them several times faster in one piece.
    is_arrays = present.dtype == object and set(map(type, present)) == {np.ndarray}
    if is_arrays and {(each.dtype, each.ndim) for each in present} == {(present[0].dtype, 1)}:
        return _Lists(np.concatenate(present), np.fromiter(map(len, present), np.int64), gaps)
    return _with_gaps(present, gaps)


def _from_polars(series: Any, name: str) -> _Values:
    polars, present, gaps = sys.modules["polars"], series.drop_nulls(), series.is_null().to_numpy()
    kind = series.dtype
    if hasattr(kind, "ext_name"):
        _refuse_pandas_type(kind.ext_name(), name)
        return _from_polars(series.ext.storage(), name)
    if kind in (polars.List, polars.Array):
        present = present.arr.to_list() if kind == polars.Array else present
        lengths = present.list.len()
        items = present.filter(lengths > 0).explode()
        return _Lists(_from_polars(items, name), lengths.to_numpy(), gaps)
    is_narrow_integer = kind.is_integer() and not str(kind).endswith("128")
    if is_narrow_integer or kind.is_float() or kind in (polars.Boolean, polars.Date, polars.Datetime, polars.Duration):
        return _with_gaps(present.to_numpy(), gaps)
    return _objects(series.to_list())


def _from_arrow(array: Any, name: str) -> _Values:
    pa = sys.modules["pyarrow"]
    array = array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
    kind, types = array.type, pa.types
    if isinstance(kind, pa.BaseExtensionType) and kind.extension_name not in ("arrow.uuid", "arrow.bool8"):
        _refuse_pandas_type(kind.extension_name, name)
        return _from_arrow(array.storage, name)
    if types.is_dictionary(kind) and not types.is_string_view(kind.value_type):  # Arrow cannot decode those.
        return _from_arrow(array.dictionary_decode(), name)
    if types.is_date64(kind):
        return _from_arrow(array.cast(pa.date32(), safe=False), name)
    if hasattr(array, "value_lengths"):
        return _Lists(_from_arrow(array.flatten(), name), *_without_nulls(array.value_lengths()))
    in_numpy = (
        types.is_integer, types.is_floating, types.is_boolean, types.is_string, types.is_large_string,
        types.is_timestamp, types.is_date32, types.is_duration,
    )  # fmt: skip
    if any(is_kind(kind) for is_kind in in_numpy):
        return _with_gaps(*_without_nulls(array))
    return _objects(array.to_pylist())


def _without_nulls(array: Any) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    """An Arrow array's values, and where its nulls were. Each call of Arrow's has a fixed cost, so few are made."""
    if not array.null_count:
        return array.to_numpy(zero_copy_only=False), np.zeros(len(array), bool)
    return array.drop_null().to_numpy(zero_copy_only=False), array.is_null().to_numpy(zero_copy_only=False)


def _refuse_pandas_type(extension: str, name: str) -> None:
    """Outside pandas, a period is only a count, which would be read as a number."""
    if extension.startswith("pandas."):
        raise InputError(f"has the type {extension}; pass the table as a pandas DataFrame", f"inputs.{name}")


def _objects(values: list[Any]) -> NDArray[Any]:
    return np.fromiter(values, object, len(values))


def _with_gaps(present: NDArray[Any], gaps: NDArray[np.bool_]) -> NDArray[Any]:
    if len(present) == len(gaps):
        return present
    values = np.zeros(len(gaps), present.dtype)
    values[~gaps] = present
    return np.ma.MaskedArray(values, gaps)


def _core_column(values: _Values, is_time: bool) -> CoreColumn:
    if isinstance(values, _Lists):
        return _core_lists(values, is_time)
    if values.ndim > 1:
        rows, size, *inner = values.shape
        items = values.reshape(rows * size, *inner)
        return _core_lists(_Lists(items, np.full(rows, size), np.zeros(rows, bool)), is_time)
    array, gaps = np.ma.getdata(values), np.ma.getmaskarray(values)
    if array.dtype.kind in "Mm":
        gaps = gaps | np.isnat(array)
        array = array / np.timedelta64(1, "s") if array.dtype.kind == "m" else _times(array, is_time)
    if array.dtype.kind in "iufb":
        dtype = np.dtype(np.float64) if array.itemsize > 8 else array.dtype
        little_endian = array.astype(dtype.newbyteorder("<"), copy=False)
        return Array.numbers(little_endian.tobytes(), dtype.name, gaps.tobytes() if gaps.any() else None)
    return list(np.where(gaps, np.array(None), array).tolist() if gaps.any() else array.tolist())


def _times(array: NDArray[Any], is_time: bool) -> NDArray[Any]:
    """As text, since a count might be taken for a date's digits or for milliseconds.

    Only a date has one spelling as a category, so the core gets to refuse a time for any other kind of feature.
    """
    if is_time:
        return np.datetime_as_string(array.astype("M8[s]"))
    return np.datetime_as_string(array) if array.dtype == "M8[D]" else _objects(list(array))


def _core_lists(lists: _Lists, is_time: bool) -> CoreColumn:
    items, offsets = _core_column(lists.items, is_time), np.zeros(len(lists.gaps) + 1, "<i8")
    offsets[1:][~lists.gaps] = lists.lengths
    offsets.cumsum(out=offsets)
    if isinstance(items, Array):
        return Array.lists(items, Array.numbers(offsets.tobytes(), "int64"), lists.gaps.tobytes())
    spans = zip(pairwise(offsets.tolist()), lists.gaps.tolist(), strict=True)
    return [None if gap else items[start:end] for (start, end), gap in spans]
