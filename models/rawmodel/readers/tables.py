"""Parquet files and Arrow, pandas and polars tables. Columns keep their types, so an id never becomes a float."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from rawmodel.readers.chunks import CHUNK_ROWS, Chunk, match_names
from rawserve.signature.errors import InputError

_Columns = list[list[Any]]


def open_parquet(path: Path) -> pq.ParquetFile:
    """By default pyarrow would hold the whole compressed file in memory."""
    return pq.ParquetFile(path, pre_buffer=False, buffer_size=2**20)


def read_parquet(path: Path, wanted: Sequence[str]) -> Iterator[Chunk]:
    try:
        with open_parquet(path) as file:
            # pandas saves an unnamed index as a column of its own.
            names = [name for name in file.schema_arrow.names if not name.startswith("__index_level_")]
            parts = map(_arrow_columns, file.iter_batches(CHUNK_ROWS, columns=names))
            yield from _chunks(parts, names, str(path), wanted)
    except pa.ArrowException as error:
        raise InputError(f"not a readable Parquet file ({error})", str(path)) from None


def read_table(table: Any, wanted: Sequence[str]) -> Iterator[Chunk]:
    if hasattr(table, "iloc"):
        # Not through Arrow, which refuses a column of Python integers that mixes signed and unsigned ids.
        frames = (table.iloc[start : start + CHUNK_ROWS] for start in range(0, len(table), CHUNK_ROWS))
        parts = ([_pandas_values(column) for _, column in frame.items()] for frame in frames)
        return _chunks(parts, list(map(str, table.columns)), "the table", wanted)
    arrow = table.to_arrow() if hasattr(table, "to_arrow") else pa.table(table)
    return _chunks(map(_arrow_columns, arrow.to_batches(CHUNK_ROWS)), arrow.column_names, "the table", wanted)


def _chunks(parts: Iterable[_Columns], names: list[str], origin: str, wanted: Sequence[str]) -> Iterator[Chunk]:
    names, first = match_names(names, wanted, origin), 1
    for columns in parts:
        if rows := [dict(zip(names, values, strict=True)) for values in zip(*columns, strict=True)]:
            yield Chunk(rows, range(first, first + len(rows)), origin, "row", names)
            first += len(rows)


def _arrow_columns(batch: Any) -> _Columns:
    return [_arrow_values(column) for column in batch.columns]


def _arrow_values(column: Any) -> list[Any]:
    if pa.types.is_float32(column.type):  # NumPy's own scalars, so that one is not taken for an exact id.
        return list(column.to_numpy(zero_copy_only=False))
    if pa.types.is_decimal(column.type) or (pa.types.is_temporal(column.type) and not _is_span(column.type)):
        column = column.cast(pa.string())
    return list(column.to_pylist())


def _is_span(kind: Any) -> bool:
    return bool(pa.types.is_duration(kind) or pa.types.is_interval(kind))


def _pandas_values(column: Any) -> list[Any]:
    if column.dtype.kind == "M" or str(column.dtype).lower() == "float32":
        return _arrow_values(pa.array(column))
    values = column.astype(object).tolist()
    return [None if gap else value for value, gap in zip(values, column.isna().tolist(), strict=True)]
