"""Checks of a source that the core read without an error, but perhaps not as it was meant."""

import re
from collections.abc import Iterator
from itertools import islice

from rawmodel.readers.cells import GAP_MARKS
from rawmodel.readers.chunks import Chunk
from rawserve._core import Columns
from rawserve.signature.batch import Signature
from rawserve.signature.errors import InputError, show
from rawserve.signature.features import Datetime

_MOST_LINES_SHOWN = 4
_FIRST_YEAR_S = 365 * 86_400
_MONTH = "(19|20)[0-9]{2}(0[1-9]|1[0-2])"
_DAY_AND_HOUR = "(0[1-9]|[12][0-9]|3[01])([01][0-9]|2[0-3])"
_DATES_AS_NUMBERS = {
    "a spreadsheet's count of days": re.compile(r"[1-7][0-9]{4}(\.[0-9]*)?"),
    "a year": re.compile(r"(19|20)[0-9]{2}(\.0*)?"),
    "a date in digits": re.compile(rf"({_MONTH}({_DAY_AND_HOUR})?|[0-9]{{2}}(0[1-9]|1[0-2]){_DAY_AND_HOUR})(\.0*)?"),
}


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
    """A warning for each `datetime` whose values count from some other start than 1970."""
    for position, feature in enumerate(signature.features):
        if not isinstance(feature, Datetime) or not len(seconds := rows.present(position)):
            continue
        if abs(seconds).max() < _FIRST_YEAR_S:
            remedy = "a number is read as seconds, so write a date as 2025-03-04"
            yield f"{show(feature.name)} is always near 1970; {remedy}"


def refuse_dates_as_numbers(chunk: Chunk, signature: Signature, rows: Columns) -> None:
    """One 45720 or 2025030409 may be seconds since 1970, but a whole column of such numbers is not."""
    for position, feature in enumerate(signature.features):
        if not isinstance(feature, Datetime) or not len(seconds := rows.present(position)):
            continue
        gaps = {*GAP_MARKS, *feature.missing_values}
        for meaning, pattern in _DATES_AS_NUMBERS.items():
            if not all(pattern.fullmatch(str(each)) for each in seconds):
                continue
            cells = (str(each).strip() for each in chunk.notation.whole_column(feature.name))
            if {bool(pattern.fullmatch(cell)) for cell in cells if cell not in gaps} == {True}:
                values = chunk.column(feature.name).values()
                index = next(index for index, value in enumerate(values) if str(value).strip() not in gaps)
                cause = f"{show(values[index])} looks like {meaning}, but would be read as seconds since 1970"
                raise InputError(f"{cause}; write dates as 2025-03-04", chunk.place(index, feature.name))
