"""One way in for every source of rows: a file, a data frame, or an iterable of dicts."""

import gzip
import os
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from rawmodel.data.chunks import Chunk
from rawmodel.data.delimited import read_delimited
from rawmodel.data.json_rows import read_json, read_objects
from rawserve.signature.errors import InputError

DEFAULT_ENCODING = "utf-8"

_TextReader = Callable[[Iterator[str], str, Sequence[str]], Iterator[Chunk]]
_TEXT_READERS: dict[str, _TextReader] = {
    **dict.fromkeys((".csv", ".tsv", ".txt"), read_delimited),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), read_json),
}
_PARQUET = (".parquet", ".pq")
_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods", ".numbers")


def is_stored(source: Any) -> bool:
    """Whether it is a file or a table, as opposed to rows that Python code made."""
    return isinstance(source, str | os.PathLike) or hasattr(source, "iloc") or hasattr(source, "__arrow_c_stream__")


def iter_chunks(source: Any, wanted: Sequence[str] = (), encoding: str = DEFAULT_ENCODING) -> Iterator[Chunk]:
    """`wanted` names the columns that the caller knows of: they find the header, and fix a name's spelling."""
    if isinstance(source, str | os.PathLike):
        return _read_file(Path(source), wanted, encoding)
    if is_stored(source):
        from rawmodel.data.tables import read_table

        return read_table(source, wanted)
    return read_objects(enumerate(source, 1), "the rows", wanted, "row")


def _read_file(path: Path, wanted: Sequence[str], encoding: str) -> Iterator[Chunk]:
    name = path.name.lower()
    suffix = Path(name.removesuffix(".gz")).suffix
    if not path.is_file():
        raise InputError("is a folder, not a data file" if path.is_dir() else "no such file", str(path))
    try:
        if name.endswith(_PARQUET):
            from rawmodel.data.tables import read_parquet

            yield from read_parquet(path, wanted)
        elif suffix in _TEXT_READERS:
            yield from _TEXT_READERS[suffix](_lines(path, encoding), str(path), wanted)
        elif suffix in _WORKBOOKS:
            raise InputError("is a workbook; save the sheet as CSV (UTF-8)", str(path))
        else:
            raise InputError("its name must end in .csv, .tsv, .jsonl, .json (each may add .gz) or .parquet", str(path))
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"cannot be read ({getattr(error, 'strerror', None) or error})", str(path)) from None


def _lines(path: Path, encoding: str) -> Iterator[str]:
    opener: Any = gzip.open if path.name.lower().endswith(".gz") else open
    remedy = "save it as UTF-8, or name its encoding (--encoding cp1252, --encoding utf-16)"
    try:
        # Bad bytes are kept until their line is known: a strict decoder fails a whole buffer at once.
        with opener(path, "rt", encoding=encoding, errors="surrogateescape", newline="") as file:
            for number, line in enumerate(file, 1):
                if not line.isascii():
                    line = line.removeprefix("\ufeff")
                    try:
                        line.encode()
                    except UnicodeEncodeError:
                        raise InputError(f"is not {encoding} text; {remedy}", f"{path}, line {number}") from None
                if number == 1 and "\0" in line:
                    raise InputError(f"is not {encoding} text; {remedy}", str(path))
                yield line
    except UnicodeError:
        raise InputError(f"is not {encoding} text; {remedy}", str(path)) from None
    except LookupError:
        raise InputError(f"{encoding!r} is not a text encoding; try utf-8, utf-16 or cp1252") from None
