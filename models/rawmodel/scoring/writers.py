"""Writes predictions as JSON Lines, CSV or Parquet."""

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from rawserve.artifact.manifest import Output
from rawserve.artifact.predictions import Arrays, by_row
from rawserve.signature.errors import InputError, show

_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")  # Some spreadsheets run the full-width signs too.
# Spreadsheets may also split at a semicolon or a tab. Before Python 3.13, `csv` would not even quote a carriage return.
_NEEDS_QUOTES = re.compile(r'[,;"\t\r\n]')
_SIGNED_NUMBER = re.compile(r"[+-](?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?")
_GROUP_ROWS, _GROUP_BYTES = 2**17, 2**25
_JSON = msgspec.json.Encoder(enc_hook=lambda value: value.item() if hasattr(value, "item") else str(value))


class ScoredBatch(NamedTuple):
    """A batch's outputs, and the input columns to copy beside them: each is an Arrow array or a list."""

    kept: Sequence[Any]
    arrays: Arrays


Writer = Callable[[Path, Sequence[str], Sequence[Output], Iterable[ScoredBatch]], None]
"""Takes the kept columns' names and the model's outputs."""


def choose_writer(out: Path) -> Writer:
    writers = {".jsonl": _write_jsonl, ".csv": _write_csv, ".parquet": _write_parquet}
    if out.suffix.lower() not in writers:
        raise InputError("its name must end in .jsonl, .csv or .parquet", str(out))
    return writers[out.suffix.lower()]


def _write_jsonl(path: Path, kept: Sequence[str], outputs: Sequence[Output], batches: Iterable[ScoredBatch]) -> None:
    names = [*kept, *(output.name for output in outputs)]
    with path.open("wb") as file:
        for batch in batches:
            if kept:
                rows = zip(*_columns(outputs, batch), strict=True)
                file.write(_JSON.encode_lines(dict(zip(names, row, strict=True)) for row in rows))
            else:
                file.write(_JSON.encode_lines(by_row(outputs, batch.arrays)))


def _write_csv(path: Path, kept: Sequence[str], outputs: Sequence[Output], batches: Iterable[ScoredBatch]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        file.write(_lines([map(_cell, [*kept, *(output.name for output in outputs)])]))
        for batch in batches:
            if not kept and all(array.ndim == 1 and array.dtype.kind in "iuf" for array in batch.arrays):
                columns = [map(repr, array.tolist()) for array in batch.arrays]  # Numbers need no quotes.
            else:
                columns = [map(_cell, column) for column in _columns(outputs, batch)]
            file.write(_lines(zip(*columns, strict=True)))


def _lines(rows: Iterable[Iterable[str]]) -> str:
    """Readers skip a blank line, so a lone empty cell gets quotes."""
    return "\n".join([*(",".join(cells) or '""' for cells in rows), ""])


def _columns(outputs: Sequence[Output], batch: ScoredBatch) -> list[list[Any]]:
    answers = (by_row([output], [array]) for output, array in zip(outputs, batch.arrays, strict=True))
    return [*map(_values, batch.kept), *answers]


def _values(column: Any) -> list[Any]:
    if isinstance(column, list):
        return column
    import pyarrow as pa

    kind = column.type
    if pa.types.is_float32(kind):  # 0.1, and not 0.10000000149.
        column = column.cast(pa.string()).cast(pa.float64())
    elif pa.types.is_timestamp(kind) or pa.types.is_time(kind):  # Python's own types lack nanoseconds.
        column = column.cast(pa.string())
    return list(column.to_pylist())


def _text(value: Any) -> str | None:
    if value is None or isinstance(value, str):
        return value
    encoded = _JSON.encode(value).decode()
    return None if encoded == "null" else msgspec.json.decode(encoded) if encoded[0] == '"' else encoded


def _cell(value: Any) -> str:
    if type(value) in (int, float):
        return repr(value) if value == value else ""
    text = _text(value) or ""
    # A spreadsheet would run such text as a formula. A class or an id such as -1 is only a number.
    if _FORMULA.match(text) and not _SIGNED_NUMBER.fullmatch(text):
        text = "'" + text
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text


def _write_parquet(path: Path, kept: Sequence[str], outputs: Sequence[Output], batches: Iterable[ScoredBatch]) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    names, kinds = [*kept, *(output.name for output in outputs)], list(map(_arrow_type, outputs))
    columns = ([*map(_kept_array, batch.kept), *map(_output_array, outputs, kinds, batch.arrays)] for batch in batches)
    first = next(columns, None) or [pa.array([], kind) for kind in [pa.string()] * len(kept) + kinds]
    group = [pa.record_batch(first, names)]
    schema, rows, size = group[0].schema, len(group[0]), 0
    # The writer holds every row group's description until the end, so the groups must be few.
    with pq.ParquetWriter(path, schema, use_dictionary=list(kept)) as writer:
        for arrays in columns:
            if rows >= _GROUP_ROWS or size >= _GROUP_BYTES:
                writer.write_table(pa.Table.from_batches(group))
                group, rows, size = [], 0, 0
            group.append(pa.record_batch(list(map(_as_field, arrays, schema)), schema=schema))
            rows, size = rows + len(group[-1]), size + group[-1].get_total_buffer_size()
        writer.write_table(pa.Table.from_batches(group))


def _arrow_type(output: Output) -> Any:
    import pyarrow as pa

    kind = pa.type_for_alias(output.dtype)
    if output.classes:
        return pa.struct([(str(name), kind) for name in output.classes])
    for _ in output.shape:
        kind = pa.list_(kind)
    return kind


def _output_array(output: Output, kind: Any, array: Any) -> Any:
    import pyarrow as pa

    return pa.array(array if array.ndim == 1 else by_row([output], [array]), kind)


def _kept_array(column: Any) -> Any:
    """A column with no type of its own becomes text: a type guessed from its first rows might not hold the rest."""
    import pyarrow as pa

    if isinstance(column, list) or pa.types.is_null(column.type):
        return pa.array(list(map(_text, _values(column))), pa.string())
    return column.dictionary_decode() if pa.types.is_dictionary(column.type) else column


def _as_field(array: Any, field: Any) -> Any:
    """Parts may differ in a column's type. It is converted only where that changes no value."""
    import pyarrow as pa

    if array.type == field.type:
        return array
    if pa.types.is_string(field.type) or pa.types.is_large_string(field.type):
        return _kept_array(_values(array)).cast(field.type)
    if array.null_count == len(array):
        return pa.nulls(len(array), field.type)
    with suppress(pa.ArrowException):
        if (converted := array.cast(field.type)).cast(array.type).equals(array):
            return converted
    raise InputError(
        f"the kept column {show(field.name)} is {field.type} in one part and {array.type} in another; "
        "write .jsonl or .csv, or give the parts one type"
    )
