"""Warnings about a source that was read without an error, but perhaps not as it was meant."""

import re
from collections.abc import Iterator
from itertools import islice

from rawmodel.readers.chunks import Chunk
from rawserve._core import Columns
from rawserve.signature.batch import Signature
from rawserve.signature.errors import show
from rawserve.signature.features import Datetime

_MOST_LINES_SHOWN = 4
_FIRST_YEAR_S = 365 * 86_400
_DATE_IN_DIGITS = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])")


class Doubts:
    """Gathers the warnings of a source's chunks, each one once.

    Every part of a folder may have the same fault, so only the first few that are about a line are shown.
    """

    def __init__(self) -> None:
        self._about_lines: dict[str, None] = {}
        self._about_times: dict[str, None] = {}

    def add(self, chunk: Chunk) -> None:
        self._about_lines |= dict.fromkeys(chunk.doubts)

    def add_times(self, signature: Signature, rows: Columns) -> None:
        self._about_times |= dict.fromkeys(misread_times(signature, rows))

    def __iter__(self) -> Iterator[str]:
        yield from islice(self._about_lines, _MOST_LINES_SHOWN)
        if (more := len(self._about_lines) - _MOST_LINES_SHOWN) > 0:
            yield f"other files have {more:,} more such line(s)"
        yield from self._about_times


def misread_times(signature: Signature, rows: Columns) -> Iterator[str]:
    """A warning for each `datetime` whose values are all such as a spreadsheet's 45720, or 2025030409."""
    for position, feature in enumerate(signature.features):
        if isinstance(feature, Datetime) and len(seconds := rows.present(position)):
            is_early = abs(seconds).max() < _FIRST_YEAR_S
            if is_early or all(map(_DATE_IN_DIGITS.match, map(str, seconds))):
                doubt = "is always near 1970" if is_early else "looks like dates in digits"
                yield f"{show(feature.name)} {doubt}; a number is read as seconds, so write a date as 2025-03-04"
