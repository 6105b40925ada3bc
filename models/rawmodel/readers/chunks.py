"""What every reader yields: a bounded run of raw rows that knows where each one came from."""

import difflib
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from rawserve.signature.errors import InputError, show

CHUNK_ROWS = 4096

RawRow = dict[str, Any]


@dataclass(frozen=True, slots=True)
class Chunk:
    """`numbers` holds each row's line or row number in `origin`.

    `columns` is None where rows may differ in their keys. `untyped` says that every value is a cell's text.
    """

    rows: Sequence[RawRow]
    numbers: Sequence[int]
    origin: str
    unit: str = "line"
    columns: Sequence[str] | None = None
    untyped: bool = False

    def place(self, index: int, column: str = "") -> str:
        return f"{self.origin}, {self.unit} {self.numbers[index]}" + (f", column {column}" if column else "")


def gather(numbered: Iterator[tuple[int, RawRow]], origin: str, **details: Any) -> Iterator[Chunk]:
    """Chunks of (number, row) pairs; `details` are the other fields of `Chunk`."""
    while pairs := list(islice(numbered, CHUNK_ROWS)):
        numbers, rows = zip(*pairs, strict=True)
        yield Chunk(rows, numbers, origin, **details)


def name_key(name: str) -> str:
    """What two spellings of a column's name share, whatever their case and spacing."""
    return re.sub(r"[\s_-]+", "", unicodedata.normalize("NFC", name).casefold())


def match_names(found: Sequence[str], wanted: Iterable[str], place: str) -> list[str]:
    """`found`, with each wanted name in place of its one other spelling."""
    if len(set(found)) < len(found):
        twice = next(name for name in found if found.count(name) > 1)
        raise InputError(f"two columns are called {show(twice)}; rename one", place)
    names, wanted = list(found), list(wanted)
    for name in wanted:
        if name in found:
            continue
        near = [index for index, other in enumerate(names) if other not in wanted and name_key(other) == name_key(name)]
        if len(near) > 1:
            both = " and ".join(show(names[index]) for index in near[:2])
            raise InputError(f"{both} could each be the column {show(name)}; rename one", place)
        if near:
            names[near[0]] = name
    return names


def no_such_column(name: str, columns: Iterable[str], place: str) -> InputError:
    columns = list(columns)
    nearest = difflib.get_close_matches(name, columns, n=1)
    listed = ", ".join(map(show, columns[:12])) + ", ..." * (len(columns) > 12)
    hint = f"the nearest is {show(nearest[0])}" if nearest else f"its columns are {listed or 'none'}"
    return InputError(f"has no column {show(name)}; {hint}", place)
