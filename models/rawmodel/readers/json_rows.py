"""JSON Lines, through the service's own decoder, and a JSON array of rows."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import chain, islice
from typing import Any

from rawmodel.readers.chunks import CHUNK_ROWS, CODE_FENCE, Chunk, RowColumns, match_names
from rawmodel.readers.json_array import JsonArray
from rawserve._core import parse_json
from rawserve.signature.errors import InputError, show


def read_json(pieces: Iterator[str], origin: str, wanted: Sequence[str]) -> Iterator[Chunk]:
    """`pieces` are lines, or parts of a long one: an array is often one line."""
    top = []
    for piece in pieces:
        top.append(piece)
        if piece.strip():
            break
    pieces = chain(top, pieces)
    if top and top[-1].lstrip().startswith("["):
        return read_objects(enumerate(JsonArray(pieces, origin), 1), origin, wanted, "row")
    return read_objects(_parse_lines(_whole_lines(pieces), origin), origin, wanted, "line")


def read_objects(
    numbered: Iterator[tuple[int, object]], origin: str, wanted: Sequence[str], unit: str
) -> Iterator[Chunk]:
    """Rows that each bring their own keys."""

    @lru_cache(maxsize=1024)
    def rename(keys: tuple[str, ...]) -> list[str] | None:
        names = match_names(list(map(str, keys)), wanted, origin)
        return None if names == list(keys) else names

    named = _rows(numbered, rename, f"{origin}, {unit}")
    while pairs := list(islice(named, CHUNK_ROWS)):
        numbers, rows = zip(*pairs, strict=True)
        yield Chunk(RowColumns(rows), numbers, origin, unit)


def _whole_lines(pieces: Iterator[str]) -> Iterator[str]:
    line = ""
    for piece in pieces:
        line += piece
        if piece.endswith(("\n", "\r")):
            yield line
            line = ""
    yield line


def _parse_lines(lines: Iterator[str], origin: str) -> Iterator[tuple[int, object]]:
    for number, line in enumerate(lines, 1):
        if text := line.rstrip():
            try:
                yield number, parse_json(text.encode(errors="surrogatepass"))
            except InputError as error:
                raise InputError(_explain(text.lstrip(), error), f"{origin}, line {number}") from None


def _explain(line: str, error: InputError) -> str:
    if line.startswith("```"):
        return CODE_FENCE
    if line.startswith(("//", "#")):
        return "is a comment, which JSON does not have; delete this line"
    return re.sub(r"line 1, (column \d+)$", r"\1", error.cause) + "; write one object a line"


def _rows(
    numbered: Iterator[tuple[int, object]], rename: Callable[[tuple[str, ...]], list[str] | None], place: str
) -> Iterator[tuple[int, dict[str, Any]]]:
    for number, value in numbered:
        if not isinstance(value, dict):
            if not hasattr(value, "items"):
                cause = f"{show(value)} is not a row; a row is an object of column names and values"
                raise InputError(cause, f"{place} {number}")
            value = dict(value.items())
        names = rename(tuple(value))
        yield number, dict(zip(names, value.values(), strict=True)) if names else value
