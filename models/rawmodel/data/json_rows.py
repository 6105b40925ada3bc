"""JSON Lines, and a JSON array of rows, through the service's own decoder."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import chain

from rawmodel.data.chunks import Chunk, RawRow, gather, match_names
from rawserve.signature.documents import parse_json
from rawserve.signature.errors import InputError, show


def read_json(lines: Iterator[str], origin: str, wanted: Sequence[str]) -> Iterator[Chunk]:
    """Lines stream. An array is one document, so it is read whole."""
    top = []
    for line in lines:
        top.append(line)
        if line.strip():
            break
    lines = chain(top, lines)
    if top and top[-1].lstrip().startswith("["):
        try:
            values = parse_json("".join(lines).encode())
        except InputError as error:
            raise InputError(error.cause, origin) from None
        return read_objects(enumerate(values, 1), origin, wanted, "row")
    return read_objects(_parse_lines(lines, origin), origin, wanted, "line")


def read_objects(
    numbered: Iterator[tuple[int, object]], origin: str, wanted: Sequence[str], unit: str
) -> Iterator[Chunk]:
    """Rows that each bring their own keys."""

    @lru_cache(maxsize=1024)
    def rename(keys: tuple[str, ...]) -> list[str] | None:
        names = match_names(list(map(str, keys)), wanted, origin)
        return None if names == list(keys) else names

    return gather(_rows(numbered, rename, f"{origin}, {unit}"), origin, unit=unit)


def _parse_lines(lines: Iterator[str], origin: str) -> Iterator[tuple[int, object]]:
    for number, line in enumerate(lines, 1):
        if text := line.rstrip():
            try:
                yield number, parse_json(text.encode())
            except InputError as error:
                cause = re.sub(r"line 1, (column \d+)$", r"\1", error.cause)
                raise InputError(f"{cause}; write one object a line", f"{origin}, line {number}") from None


def _rows(
    numbered: Iterator[tuple[int, object]], rename: Callable[[tuple[str, ...]], list[str] | None], place: str
) -> Iterator[tuple[int, RawRow]]:
    for number, value in numbered:
        if not isinstance(value, dict):
            if not hasattr(value, "items"):
                cause = f"{show(value)} is not a row; a row is an object of column names and values"
                raise InputError(cause, f"{place} {number}")
            value = dict(value.items())
        names = rename(tuple(value))
        yield number, dict(zip(names, value.values(), strict=True)) if names else value
