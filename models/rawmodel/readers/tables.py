"""Parquet files and Arrow, pandas and polars tables. Columns keep their types, so an id never becomes a float."""

from collections.abc import Container, Iterator, Sequence
from datetime import date
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from rawmodel.readers.arrow import arrow_column
from rawmodel.readers.chunks import CHUNK_ROWS, Chunk, Column, ObjectColumn, match_names
from rawserve.signature.errors import InputError

_TABLE = "the table"


def read_parquet(
    stream: Any, origin: str, wanted: Sequence[str], only: Container[str] | None, rows: int
) -> Iterator[Chunk]:
    """Decodes `rows` rows at a time, of `only` these columns or of all."""
    first = 1
    try:
        # By default pyarrow would hold the whole compressed file in memory, and wrap an INT96 time past 2262.
        with pq.ParquetFile(stream, pre_buffer=False, buffer_size=2**20, coerce_int96_timestamp_unit="us") as file:
            # pandas saves an unnamed index as a column of its own.
            stored = [name for name in file.schema_arrow.names if not name.startswith("__index_level_")]
            header = match_names(stored, wanted, origin)
            read = {old: new for old, new in zip(stored, header, strict=True) if only is None or new in only}
            for batch in file.iter_batches(rows, columns=list(read), use_threads=False):
                columns = {new: arrow_column(batch, old, origin) for old, new in read.items()}
                if header and len(batch):
                    yield Chunk(columns, range(first, first + len(batch)), origin, "row", header)
                first += len(batch)
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"not a readable Parquet file ({error})", origin) from None


def rereadable(table: Any) -> Any:
    """A pandas frame or an Arrow table, since a stream gives its rows only once."""
    try:
        return table if hasattr(table, "iloc") else table.to_arrow() if hasattr(table, "to_arrow") else pa.table(table)
    except pa.ArrowException as error:
        raise InputError(f"has a column that Arrow cannot hold ({error}); cast it to text", _TABLE) from None


def read_table(table: Any, wanted: Sequence[str], only: Container[str] | None) -> Iterator[Chunk]:
    is_pandas, first = hasattr(table, "iloc"), 1
    if is_pandas:
        header = match_names(list(map(str, table.columns)), wanted, _TABLE)
        parts = (table.iloc[start : start + CHUNK_ROWS] for start in range(0, len(table), CHUNK_ROWS))
    else:
        header, parts = match_names(table.column_names, wanted, _TABLE), table.to_batches(CHUNK_ROWS)
    for part in parts:
        columns = {
            name: _pandas_column(part.iloc[:, position]) if is_pandas else arrow_column(part, position, _TABLE)
            for position, name in enumerate(header)
            if only is None or name in only
        }
        if header and len(part):
            yield Chunk(columns, range(first, first + len(part)), _TABLE, "row", header)
        first += len(part)


def _pandas_column(series: Any) -> Column:
    """Objects stay out of Arrow, which refuses a column of Python integers that mixes signed and unsigned ids."""
    dtype = series.dtype
    is_plain = isinstance(dtype, np.dtype) and dtype.isnative and (dtype.kind in "iub" or dtype == np.float64)
    is_pandas_own = str(getattr(getattr(dtype, "categories", series), "dtype", "")).startswith(("period", "interval"))
    if is_plain or is_pandas_own or dtype.kind in "Mm" or str(dtype).lower() == "float32":
        return arrow_column(pa.table({"": pa.array(series)}).combine_chunks().to_batches()[0], 0, _TABLE)
    values = list(map(_with_dates_as_text, series.astype(object).tolist()))
    return ObjectColumn([None if gap else value for value, gap in zip(values, series.isna().tolist(), strict=True)])


def _with_dates_as_text(value: Any) -> Any:
    """pandas holds Parquet's dates as objects, alone or in lists, and they mean what they do in the file."""
    if type(value) is date:
        return value.isoformat()
    is_list = isinstance(value, list | tuple) or (
        isinstance(value, np.ndarray) and value.dtype == object and value.ndim
    )
    if is_list and date in map(type, value):
        return [each.isoformat() if type(each) is date else each for each in value]
    return value
