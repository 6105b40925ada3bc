"""Lines of a delimited file. What the core cuts into columns, Python's strict reader must cut the same way."""

import io
from collections.abc import Iterator
from itertools import product

from rawmodel.readers.header import LineFormat
from rawserve._core import split_lines

WORDS = [b",", b"\t", b'"', b'""', b" ", b"\n", b"\r\n", b"\r", b"\x1c", "é".encode(), b"12"]


def seeds() -> Iterator[bytes]:
    yield from (b"a,b\n1,2\n", b'a\t "b,""c"\r\n""\t\r\n', b'"a\nb",c\n', b'"a" ,b\n', b"\n\n")


def check(data: bytes) -> None:
    lines = io.StringIO(data.decode(errors="replace"), newline="").readlines()
    for delimiter, quotes in product(",\t", (True, False)):
        if columns := split_lines(lines, delimiter, quotes):
            records = LineFormat(delimiter, quotes).records(lines, strict=True)
            expected = [tuple(cell.strip() or None for cell in record or [""]) for record in records]
            assert list(zip(*(column.cells() for column in columns), strict=True)) == expected
