"""A file's bytes, from inside its compression or its zip archive."""

import bz2
import gzip
import io
import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path, PurePath
from typing import Any, NamedTuple

from rawserve.signature.errors import InputError

_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods", ".numbers")
_WORKBOOK_STARTS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_DAMAGE = (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)


class Content(NamedTuple):
    """An unpacked file.

    `suffix` is that of the name without its packing, and `start` is the first four bytes.
    """

    stream: Any
    suffix: str
    start: bytes


def _open_zstandard(path: Path) -> Any:
    import pyarrow as pa

    return io.BufferedReader(pa.CompressedInputStream(str(path), "zstd"))


_COMPRESSIONS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": _open_zstandard,
}


@contextmanager
def unpacked(path: Path) -> Iterator[Content]:
    """Damage that shows while the block reads is reported under the file's name too."""
    if not path.is_file():
        raise InputError("is not a regular file; save the rows in one", str(path))
    name = PurePath(path.name.lower())
    try:
        with ExitStack() as stack:
            if name.suffix == ".zip":
                stream = _open_only_member(stack.enter_context(zipfile.ZipFile(path)), str(path))
                name = PurePath(stream.name.lower())
            elif name.suffix in _COMPRESSIONS:
                stream, name = _COMPRESSIONS[name.suffix](path), PurePath(name.stem)
            else:
                stream = path.open("rb")
            start = stack.enter_context(stream).peek(4)[:4]
            if name.suffix in _WORKBOOKS or start in _WORKBOOK_STARTS:
                cause = "is a workbook or a zip archive; save the sheet as CSV (UTF-8), or unzip it"
                raise InputError(cause, str(path))
            yield Content(stream, name.suffix, start)
    except _DAMAGE as error:
        raise InputError(f"cannot be read ({getattr(error, 'strerror', None) or error})", str(path)) from None


def _open_only_member(archive: zipfile.ZipFile, place: str) -> Any:
    """macOS adds hidden files of its own."""
    names = [name for name in archive.namelist() if not name.endswith("/") and PurePath(name).name[0] != "."]
    if len(names) != 1:
        listed = ", ".join(names[:4]) + ", ..." * (len(names) > 4)
        raise InputError(f"holds {len(names)} files ({listed}); unzip it, and name the one with the rows", place)
    try:
        return archive.open(names[0])
    except RuntimeError as error:  # A password, or a compression that zipfile lacks.
        raise InputError(f"cannot be read ({error}); unzip it", place) from None
