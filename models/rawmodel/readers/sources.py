"""One way in for every source of rows: files and folders, a data frame, or an iterable of dicts."""

import gzip
import os
import zlib
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import chain, islice, repeat
from pathlib import Path
from typing import Any, TextIO

from rawmodel.readers.chunks import CHUNK_ROWS, Chunk
from rawmodel.readers.delimited import read_delimited
from rawmodel.readers.json_rows import read_json, read_objects
from rawmodel.readers.parts import read_parts
from rawserve.signature.errors import InputError

DEFAULT_ENCODING = "utf-8"

_DELIMITED = (".csv", ".tsv", ".txt")
_JSON = (".jsonl", ".ndjson", ".json")
_JSON_PIECE_CHARS = 2**20
_RUN_LINES = 256
_PARQUET = (".parquet", ".pq")
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods", ".numbers")
_WORKBOOK_STARTS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def is_stored(source: Any) -> bool:
    """Whether it is files or a table, as opposed to rows that Python code made."""
    return _is_paths(source) or hasattr(source, "iloc") or hasattr(source, "__arrow_c_stream__")


def iter_chunks(
    source: Any,
    wanted: Sequence[str] = (),
    encoding: str = DEFAULT_ENCODING,
    only: Container[str] | None = None,
    parquet_rows: int = CHUNK_ROWS,
) -> Iterator[Chunk]:
    """`wanted` names the columns that the caller knows of: they find the header, and fix a name's spelling.

    `only` names all the columns that the caller will read, so that a format that can skip the others does.
    """
    if _is_paths(source):
        return read_parts(source, wanted, partial(_read_file, encoding=encoding, only=only, parquet_rows=parquet_rows))
    if is_stored(source):
        from rawmodel.readers.tables import read_table

        return read_table(source, wanted, only)
    return read_objects(enumerate(source, 1), "the rows", wanted, "row")


def _is_paths(source: Any) -> bool:
    items = source if isinstance(source, list | tuple) and source else [source]
    return all(isinstance(item, str | os.PathLike) for item in items)


def _read_file(
    path: Path, wanted: Sequence[str], encoding: str, only: Container[str] | None, parquet_rows: int
) -> Iterator[Chunk]:
    name = path.name.lower()
    suffix = Path(name.removesuffix(".gz")).suffix
    if not path.is_file():
        raise InputError("is not a regular file; save the rows in one", str(path))
    try:
        with path.open("rb") as file:
            start = file.read(4)
        if suffix in _WORKBOOKS or start in _WORKBOOK_STARTS:
            raise InputError("is a workbook or a zip archive; save the sheet as CSV (UTF-8), or unzip it", str(path))
        if name.endswith(_PARQUET):
            from rawmodel.readers.tables import read_parquet

            yield from read_parquet(path, wanted, only, parquet_rows)
        elif suffix in _DELIMITED:
            yield from read_delimited(_lines(path, encoding), str(path), wanted)
        elif suffix in _JSON:
            yield from read_json(_pieces(path, encoding, _JSON_PIECE_CHARS), str(path), wanted)
        else:
            raise InputError("its name must end in .csv, .tsv, .jsonl, .json (each may add .gz) or .parquet", str(path))
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"cannot be read ({getattr(error, 'strerror', None) or error})", str(path)) from None


def _lines(path: Path, encoding: str) -> Iterator[str]:
    """Reads them in runs, so that no Python code runs for each line."""

    def runs() -> Iterator[Iterator[str]]:
        before = 0
        run: list[str] = []
        with _open_text(path, encoding, lambda: before + len(run) + 1) as file:
            while True:
                run.extend(islice(file, _RUN_LINES))  # On an error it keeps the lines that came before.
                if not run:
                    return
                yield map(str.removeprefix, run, repeat("\ufeff"))
                before, run = before + len(run), []

    return chain.from_iterable(runs())


def _pieces(path: Path, encoding: str, most_chars: int) -> Iterator[str]:
    """The lines, of which one longer than `most_chars` comes in pieces."""
    number, at_start = 1, True
    with _open_text(path, encoding, lambda: number) as file:
        while line := file.readline(most_chars):
            yield line.removeprefix("\ufeff") if at_start else line
            at_start = line[-1] in "\r\n"
            number += at_start


@contextmanager
def _open_text(path: Path, encoding: str, current_line: Callable[[], int]) -> Iterator[TextIO]:
    opener: Any = gzip.open if path.name.lower().endswith(".gz") else open
    try:
        with opener(path, "rt", encoding=encoding, newline="") as file:
            yield file
    except UnicodeError as error:
        number = current_line()
        if isinstance(error, UnicodeDecodeError):  # It fails a whole buffer, which starts within this line.
            number += error.object.count(b"\n", 0, error.start)
        remedy = "save it as UTF-8, or name its encoding (--encoding cp1252, --encoding utf-16)"
        raise InputError(f"is not {encoding} text; {remedy}", f"{path}, line {number}") from None
    except LookupError:
        raise InputError(f"{encoding!r} is not a text encoding; try utf-8, utf-16 or cp1252") from None
