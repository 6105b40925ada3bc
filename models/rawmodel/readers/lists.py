"""Lists in a cell, as PostgreSQL, Spark, DuckDB and R write them, and Python's tuples and sets."""

import re
from typing import Any

from rawmodel.readers.cells import parse_list, parse_printed_list

MOST_SPARSE_SIZE = 4096
"""A longer sparse vector holds hashed or counted words, and would fill the memory once written out."""

_ARRAY_CALL = re.compile(r"(?:array|tensor)\((\[.*\])(?:,\s*dtype=[^()]*)?\)|ARRAY ?(\[.*\])", re.DOTALL)
_ENCLOSED = re.compile(r"\{(.*)\}|\[(.*)\]|(?:c|List|WrappedArray|ArraySeq)\((.*)\)", re.DOTALL)
_LOOSE_ITEM = re.compile(
    r"""\s*+(?:"((?:[^"\\]|\\.)*+)"|'((?:[^'\\]|\\.)*+)'|(?!')([^][{}",\x00-\x1f\ufeff]++))\s*+(,|\Z)""", re.DOTALL
)
_SPARSE_VECTOR = re.compile(r"\(([0-9]{1,9}), ?(\[[0-9, ]*\]), ?(\[[-+.0-9Ee, ]*\])\)")
_SPACED_NUMBERS = re.compile(r"(?:[-+.0-9e]++|nan|-?inf)(?: ++(?:[-+.0-9e]++|nan|-?inf))++ *+")
_EMPTY = ("set()", "character(0)", "integer(0)", "numeric(0)")


def parse_loose_list(cell: str) -> list[Any] | None:
    """The list in a cell such as `{1,2}`, `[a, b]` or `(1, 2)`; otherwise None.

    A word in brackets has these forms too, so one such cell does not show that its column is one of lists.
    """
    text = cell.strip()
    if not text.endswith(("]", "}", ")")):
        return None
    if text in _EMPTY:
        return []
    if match := _SPARSE_VECTOR.fullmatch(text):
        return dense_vector(int(match[1]), parse_list(match[2]), parse_list(match[3]))
    if match := _ARRAY_CALL.fullmatch(text):
        return parse_list(match[1] or match[2])
    if text.startswith("("):
        return parse_printed_list(text)
    if text.startswith("{{"):
        return parse_list(text.replace("{", "[").replace("}", "]")) if '"' not in text else None
    if match := _ENCLOSED.fullmatch(text):
        return _split_items(match[match.lastindex or 0])
    return None


def dense_vector(size: int, indices: list[Any] | None, values: list[Any] | None) -> list[Any] | None:
    """Spark's sparse vector with its zeros, or None if it is too long or malformed."""
    if indices is None or values is None or len(indices) != len(values) or size > MOST_SPARSE_SIZE:
        return None
    given = dict(zip(indices, values, strict=True))
    return [given.get(index, 0.0) for index in range(size)] if all(0 <= index < size for index in given) else None


def _split_items(text: str) -> list[Any] | None:
    items: list[Any] = []
    at, more = 0, bool(text.strip())
    while more:
        if not (match := _LOOSE_ITEM.match(text, at)):
            return None
        if (bare := match[3]) is None:
            items.append(re.sub(r"\\(.)", r"\1", match[1] or match[2] or ""))
        elif _SPACED_NUMBERS.fullmatch(bare):  # NumPy's [0.5 nan] is not one item.
            return None
        else:
            items.append(None if bare.strip() in ("NULL", "null") else bare.strip())
        at, more = match.end(), bool(match[4])
    return items
