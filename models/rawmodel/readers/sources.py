"""One way in for every source of rows: files and folders, a data frame, or an iterable of dicts."""

import io
import os
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import chain, islice, repeat
from pathlib import Path
from typing import Any, TextIO

from rawmodel.readers.chunks import CHUNK_ROWS, Chunk
from rawmodel.readers.compression import unpacked
from rawmodel.readers.delimited import read_delimited
from rawmodel.readers.dialect import USUAL_DIALECT, Dialect
from rawmodel.readers.json_rows import read_json, read_objects
from rawmodel.readers.notation import Notation
from rawmodel.readers.parts import read_parts
from rawmodel.readers.totals import without_totals
from rawserve.signature.errors import InputError

_JSON = (".jsonl", ".ndjson", ".json")
_JSON_PIECE_CHARS = 2**20
_RUN_LINES = 256
_PARQUET = (".parquet", ".pq")
_OTHER_TABLES = (".orc", ".avro", ".feather", ".arrow", ".pkl", ".pickle", ".npy", ".h5", ".tar", ".tgz", ".xml")


def is_stored(source: Any) -> bool:
    """Whether it is files or a table, as opposed to rows that Python code made."""
    return _is_paths(source) or hasattr(source, "iloc") or hasattr(source, "__arrow_c_stream__")


def iter_chunks(
    source: Any,
    wanted: Sequence[str] = (),
    dialect: Dialect = USUAL_DIALECT,
    only: Container[str] | None = None,
    parquet_rows: int = CHUNK_ROWS,
) -> Iterator[Chunk]:
    """`wanted` names the columns that the caller knows of: they find the header, and fix a name's spelling.

    `only` names all the columns that the caller will read, so that a format that can skip the others does.
    """
    if not is_stored(source):
        return read_objects(enumerate(source, 1), "the rows", wanted, "row")
    if _is_paths(source):
        read_file = partial(_read_records, dialect=dialect, only=only, parquet_rows=parquet_rows)
        read = partial(read_parts, source, wanted, read_file)
    else:
        from rawmodel.readers.tables import read_table, rereadable

        read = partial(read_table, rereadable(source), wanted, only)
    notation = Notation(lambda: (chunk.columns for chunk in read()))
    return (replace(chunk, notation=notation) for chunk in read())


def _is_paths(source: Any) -> bool:
    items = source if isinstance(source, list | tuple) and source else [source]
    return all(isinstance(item, str | os.PathLike) for item in items)


def _read_records(path: Path, wanted: Sequence[str], **options: Any) -> Iterator[Chunk]:
    return without_totals(partial(_read_file, path, wanted, **options))


def _read_file(
    path: Path, wanted: Sequence[str], dialect: Dialect, only: Container[str] | None, parquet_rows: int
) -> Iterator[Chunk]:
    """Delimited text goes by any name, such as `u.data`. Hive leaves the suffix off its Parquet files too."""
    origin = str(path)
    with unpacked(path) as (stream, suffix, start):
        if suffix in _PARQUET or (not suffix and start == b"PAR1"):
            from rawmodel.readers.tables import read_parquet

            yield from read_parquet(stream, origin, wanted, only, parquet_rows)
        elif suffix in _JSON or (not suffix and start.startswith(b'{"')):
            yield from read_json(_pieces(stream, origin, dialect.encoding, _JSON_PIECE_CHARS), origin, wanted)
        elif suffix in _OTHER_TABLES:
            raise InputError("is in a format that is not read; save it as CSV, JSON Lines or Parquet", origin)
        else:
            yield from read_delimited(_lines(stream, origin, dialect.encoding), origin, wanted, dialect)


def _lines(stream: Any, origin: str, encoding: str) -> Iterator[str]:
    """Reads them in runs, so that no Python code runs for each line."""

    def runs() -> Iterator[Iterator[str]]:
        before = 0
        run: list[str] = []
        with _open_text(stream, origin, encoding, lambda: before + len(run) + 1) as file:
            while True:
                run.extend(islice(file, _RUN_LINES))  # On an error it keeps the lines that came before.
                if not run:
                    return
                yield map(str.removeprefix, run, repeat("\ufeff"))
                before, run = before + len(run), []

    return chain.from_iterable(runs())


def _pieces(stream: Any, origin: str, encoding: str, most_chars: int) -> Iterator[str]:
    """The lines, of which one longer than `most_chars` comes in pieces."""
    number, at_start = 1, True
    with _open_text(stream, origin, encoding, lambda: number) as file:
        while line := file.readline(most_chars):
            yield line.removeprefix("\ufeff") if at_start else line
            at_start = line[-1] in "\r\n"
            number += at_start


@contextmanager
def _open_text(stream: Any, origin: str, encoding: str, current_line: Callable[[], int]) -> Iterator[TextIO]:
    try:
        with io.TextIOWrapper(stream, encoding, newline="") as file:
            yield file
    except UnicodeError as error:
        number = current_line()
        if isinstance(error, UnicodeDecodeError):  # It fails a whole buffer, which starts within this line.
            number += error.object.count(b"\n", 0, error.start)
        remedy = "save it as UTF-8, or name its encoding (--encoding cp1252, --encoding utf-16)"
        raise InputError(f"is not {encoding} text; {remedy}", f"{origin}, line {number}") from None
    except LookupError:
        raise InputError(f"{encoding!r} is not a text encoding; try utf-8, utf-16 or cp1252") from None
