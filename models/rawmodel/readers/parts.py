"""Several files, or a folder of parts, read as one table."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

from rawmodel.readers.chunks import Chunk, ObjectColumn, RowColumns, match_names, name_key
from rawserve.signature.errors import InputError, show
from rawserve.signature.log_fields import LOG_FIELDS

Paths = Path | Sequence[Path]

_CHECKSUMS = (".crc", ".md5", ".sha1", ".sha256", ".sha512")
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_VERSIONED_TABLES = {"_delta_log": "a Delta", ".hoodie*": "a Hudi", "metadata/*.metadata.json": "an Iceberg"}


class FolderValue(str):
    """The value in a `key=value` folder's name. Writers pad its numbers, as in `month=01`, so that folders sort."""


def as_paths(source: Paths) -> list[Path]:
    return [Path(source)] if isinstance(source, str | os.PathLike) else list(map(Path, source))


def source_name(source: Paths) -> str:
    """What a message calls the whole source."""
    first, *rest = as_paths(source)
    return f"{first} and {len(rest)} more" if rest else str(first)


def find_parts(source: Paths) -> list[Path]:
    """The files in the order given, with each folder's parts in sorted order."""
    paths, parts = as_paths(source), {}
    for path in paths:
        if not path.exists():
            raise InputError("no such file or folder", str(path))
        if len(paths) > 1 and (path.name == "_SUCCESS" or path.name.lower().endswith(_CHECKSUMS)):
            continue
        found = list(_walk(path)) if path.is_dir() else [path]
        if not found:
            raise InputError("is a folder with no data files", str(path))
        for part in found:
            if (real := part.resolve()) in parts:
                raise InputError("is given twice, so its rows would count twice; give it once", str(part))
            parts[real] = part
    return list(parts.values())


def _walk(folder: Path) -> Iterator[Path]:
    for marker, table in _VERSIONED_TABLES.items():
        if any(folder.glob(marker)):
            raise InputError(f"is {table} table, whose files may hold deleted rows; export it as Parquet", str(folder))
    for path in sorted(folder.iterdir()):
        bookkeeping = path.name.startswith((".", "_", "~$")) or path.name.lower().endswith(_CHECKSUMS)
        if path.is_dir() and ("=" in path.name or not bookkeeping):
            yield from _walk(path)
        elif not bookkeeping:
            yield path


def read_parts(
    source: Paths, wanted: Sequence[str], read: Callable[[Path, Sequence[str]], Iterator[Chunk]]
) -> Iterator[Chunk]:
    parts = find_parts(source)
    root = Path(os.path.commonpath([os.path.abspath(path) for path in as_paths(source)]))
    first: _Columns | None = None
    for part in parts:
        # Later parts take the first one's spelling of each name.
        names = list(dict.fromkeys([*wanted, *(first.some if first else ())]))
        keys, columns = _partition_keys(part, root, names), _Columns(part)
        for chunk in read(part, names):
            if keys:
                chunk = _with_keys(chunk, keys)
            if len(parts) > 1:
                columns.add(chunk)
                if first and chunk.header is not None:
                    columns.check_against(first)
            yield chunk
        if first and columns.some:
            columns.check_against(first)
        elif columns.some:
            first = columns


def _partition_keys(part: Path, root: Path, wanted: Sequence[str]) -> dict[str, str | None]:
    """A `key=value` folder below `root` is a column. One further up is a column only if it is asked for."""
    asked, keys = set(map(name_key, wanted)), dict[str, str | None]()
    for folder in reversed(Path(os.path.abspath(part)).parents):
        key, equals, value = map(unquote, folder.name.partition("="))
        if key and equals and (root in folder.parents or name_key(key) in asked):
            keys[key] = None if value in ("", _HIVE_NULL) else FolderValue(value)
    return dict(zip(match_names(list(keys), wanted, str(part)), keys.values(), strict=True))


def _with_keys(chunk: Chunk, keys: dict[str, str | None]) -> Chunk:
    """Some writers keep the key's column in the file too; that one has the type, so it wins."""
    if isinstance(chunk.columns, RowColumns):
        return replace(chunk, columns=RowColumns([keys | row for row in chunk.columns.rows]))
    added = {key: ObjectColumn([value] * len(chunk)) for key, value in keys.items() if key not in chunk.names}
    return replace(chunk, columns={**chunk.columns, **added}, header=[*chunk.names, *added])


class _Columns:
    """The names that some rows of a part have, and those that all have. They differ only in JSON."""

    def __init__(self, part: Path) -> None:
        self.part = part
        self.some: dict[str, None] = {}
        self.every: set[str] = set()

    def add(self, chunk: Chunk) -> None:
        rows = chunk.columns.rows if isinstance(chunk.columns, RowColumns) else [chunk.names]
        for names in dict.fromkeys(map(tuple, rows)):
            self.every = self.every.intersection(names) if self.some else set(names)
            self.some |= dict.fromkeys(names)

    def check_against(self, first: "_Columns") -> None:
        """A prediction log's file has whatever clients sent in its few minutes, so any two may differ."""
        if self.every.issuperset(LOG_FIELDS) and first.every.issuperset(LOG_FIELDS):
            return
        remedy = "give every part the same columns"
        if lacking := first.every.difference(self.some):
            raise InputError(f"has no column {show(min(lacking))}, which {first.part} has; {remedy}", str(self.part))
        if extra := self.every.difference(first.some):
            raise InputError(f"has a column {show(min(extra))}, which {first.part} lacks; {remedy}", str(self.part))
