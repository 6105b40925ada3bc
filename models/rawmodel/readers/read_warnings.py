"""Warnings and checks for values that the core accepts, but may have misread."""

import re
from collections.abc import Iterator
from itertools import islice

from rawmodel.readers.cells import GAP_MARKS
from rawmodel.readers.chunks import Chunk
from rawmodel.readers.dates import is_date_in_digits
from rawserve._core import Columns
from rawserve.signature.batch import Signature
from rawserve.signature.errors import InputError, show
from rawserve.signature.features import Datetime

_MOST_LINES_SHOWN = 4
_FIRST_YEAR_S = 365 * 86_400
_SHEET_DAYS = re.compile(r"[1-7][0-9]{4}(\.[0-9]*)?")
_DIGITS = re.compile(r"([0-9]+)(?:\.0*)?")
_COMPLETIONS = {4: "{}0101", 6: "{}01", 8: "20{}0000", 10: "{}0000"}
"""By length, what makes a full date of 2025, 202503, 25030409 and 2025030409."""


class ReadWarnings:
    """Gathers the warnings of a source's chunks, each one once.

    Every part of a folder may have the same fault, so only the first few that are about a line are shown.
    """

    def __init__(self) -> None:
        self._about_lines: dict[str, None] = {}
        self._about_times: dict[str, None] = {}

    def add(self, chunk: Chunk) -> None:
        self._about_lines |= dict.fromkeys(chunk.warnings)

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


def _date_meant(number: str) -> str | None:
    """The kind of date that a number looks like, among those that the core would take for a count of seconds."""
    if _SHEET_DAYS.fullmatch(number):
        return "a spreadsheet's count of days"
    digits = match[1] if (match := _DIGITS.fullmatch(number)) else ""
    if len(digits) in _COMPLETIONS and is_date_in_digits(_COMPLETIONS[len(digits)].format(digits)):
        return "a year" if len(digits) == 4 else "a date in digits"
    return None


def refuse_dates_as_numbers(chunk: Chunk, signature: Signature, rows: Columns) -> None:
    """One 45720 or 2025030409 may be seconds since 1970, but a whole column of such numbers is not."""
    for position, feature in enumerate(signature.features):
        if not isinstance(feature, Datetime) or not len(seconds := rows.present(position)):
            continue
        if not (meaning := _date_meant(str(seconds[0]))) or any(_date_meant(str(each)) != meaning for each in seconds):
            continue
        gaps = {*GAP_MARKS, *feature.missing_values}
        cells = (str(each).strip() for each in chunk.notation.whole_column(feature.name))
        if {_date_meant(cell) for cell in cells if cell not in gaps} == {meaning}:
            values = chunk.column(feature.name).values()
            index = next(index for index, value in enumerate(values) if str(value).strip() not in gaps)
            cause = f"{show(values[index])} looks like {meaning}, but would be read as seconds since 1970"
            raise InputError(f"{cause}; write dates as 2025-03-04", chunk.place(index, feature.name))
