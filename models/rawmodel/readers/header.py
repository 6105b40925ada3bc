"""What the first lines of a delimited file say: its delimiter, and where its names are."""

import csv
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any, NamedTuple

from rawmodel.readers.chunks import NAME_THE_COLUMNS, converted_name, is_number, name_key
from rawmodel.readers.dialect import Dialect
from rawserve._core import normalise
from rawserve.signature.errors import InputError, show

SEARCH_LINES = 100

_MOST_EXTRA_CHARS = 200
"""A cell that is so much longer than every wanted name spells none of them, and would be slow to compare."""
_DELIMITERS = (",", "\t", ";", "|", "::", "\x01")
_LONG_DELIMITER = "\udfff"
"""Stands for one of several characters, which `csv` does not take. No decoded text holds it."""
_RECBOLE_TYPE = re.compile(r":(?:token|float)(?:_seq)?$")
_OTHER_FORMS = {
    "libsvm": re.compile(r"[-+]?[0-9][0-9.,]*(?:\s+qid:\S+)?(?:\s+[0-9]+:[-+.0-9eE]+)+\s*(?:#|$)"),
    "fastText": re.compile(r"__label__[^\s,;]+ "),
}


class LineFormat(NamedTuple):
    """How a line is split into cells."""

    delimiter: str
    quotes: bool

    def records(self, lines: Iterable[str], strict: bool = False) -> Any:
        """A `csv` reader."""
        delimiter = self.delimiter
        if len(delimiter) > 1:
            delimiter, lines = _LONG_DELIMITER, (line.replace(self.delimiter, _LONG_DELIMITER) for line in lines)
        quoting: Any = csv.QUOTE_MINIMAL if self.quotes else csv.QUOTE_NONE
        return csv.reader(lines, delimiter=delimiter, quoting=quoting, skipinitialspace=True, strict=strict)


def find_start(top: list[str], wanted: Sequence[str], dialect: Dialect, origin: str) -> tuple[LineFormat, int]:
    """The lines' format, and the number of them above the header. As in pandas, a long delimiter turns quotes off."""
    for form, pattern in _OTHER_FORMS.items():
        if top and pattern.match(top[0]) and not dialect.delimiter:
            remedy = "write CSV or JSON Lines, with a column for the label and one for each feature"
            raise InputError(f"is in {form} form, which has no column names; {remedy}", origin)
    delimiters = [dialect.delimiter] if dialect.delimiter else _DELIMITERS
    formats = [LineFormat(each, dialect.quotes and len(each) == 1) for each in delimiters]
    if dialect.columns:
        return max(formats, key=lambda each: _rank_widths(each, top, len(dialect.columns))), 0
    keys, longest = set(map(_letters, wanted)), max(map(len, wanted), default=0) + _MOST_EXTRA_CHARS
    best, best_rank = (formats[0], 0), (-1, False, 0, 0)
    for line_format in formats:
        reader, start = line_format.records(top), 0
        with suppress(csv.Error):  # The strict pass reports it, with its line.
            for cells in reader:
                names = [cell for cell in cells if cell.strip()]
                found = keys.intersection(_letters(name) for name in names if len(name.strip()) <= longest)
                # The header names the most wanted columns. A title of one cell may be the label's name.
                rank = (len(found), bool(keys) and len(names) > 1, -start, len(names))
                if names and rank > best_rank:
                    best, best_rank = (line_format, start), rank
                start = reader.line_num
    return best


def read_names(cells: list[str], wanted: Sequence[str], place: str) -> list[str]:
    """RecBole writes `user_id:token`, and pandas numbers the columns that have no name."""
    names = [cell for cell in cells if cell]
    if all(map(_RECBOLE_TYPE.search, names)) and set(names).isdisjoint(wanted):
        return [_RECBOLE_TYPE.sub("", name) for name in names]
    are_asked_for = len(wanted) > 1 and set(names) >= set(wanted)
    if all(map(is_number, names)) and not are_asked_for and any(float(b) != float(a) + 1 for a, b in pairwise(names)):
        raise InputError(f"holds numbers such as {show(names[0])} in place of names; {NAME_THE_COLUMNS}", place)
    return names


def _rank_widths(line_format: LineFormat, top: list[str], width: int) -> tuple[int, int]:
    """How many lines have this many cells. Failing that, how many are cut at all, so that an error counts right."""
    widths: list[int] = []
    with suppress(csv.Error):
        widths += map(len, line_format.records(top))
    return widths.count(width), sum(each > 1 for each in widths)


def _letters(name: str) -> str:
    """What every spelling of a name has in common."""
    return name_key(converted_name(normalise(_RECBOLE_TYPE.sub("", name))))
