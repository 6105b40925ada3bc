"""Rewrites a source's formatted numbers and dates in the plain spelling that requests have.

One cell seldom says whether `1,234` has a decimal comma, or whether `03/04/2025` is in March. The rest of its column
settles that, or else the source's other columns, so the first such cell costs one more pass over the source. A cell
that nothing settles stays as it is, for the core to refuse.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from typing import Any

from rawmodel.readers.cells import GAP_MARKS
from rawmodel.readers.dates import ORDERS, is_iso_time, may_be_code, read_date
from rawmodel.readers.numbers import COMMA, POINT, TWO_IDS, read_amount
from rawserve.signature.errors import InputError, show

_STRAY_SHARE = 0.1
_SAMPLED_CELLS = 64
_LEAST_DAYS, _LEAST_LONG_WHOLES = 20, 10
_UNPLAIN = re.compile(r"[^-+.0-9eE\n]|[0-9]-|\.[0-9]+\.")
_POINT_OF_THOUSANDS = re.compile(r"-?[1-9][0-9]{0,2}\.[0-9]{3}")
_SEVERAL_IDS = re.compile(r"[0-9]+(?:(?:,[0-9]+){2,}|(?: [0-9]+)+)")
_THREE_DIGIT_IDS = re.compile(r"[0-9]{3}(?:[, ][0-9]{3})*")


@dataclass
class _Evidence:
    """What one column's cells show.

    `marks` are the decimal marks that some cell needs. `sure_marks` are those of a cell that cannot be two ids, as
    `3,7` can. `dotted` is a cell such as `1.234`. `orders` are those that every date allows.

    Of the cells such as `49,57`, `whole_digits` counts the lengths before the comma, and `most_places` is the longest
    after it. `code_starts` are the first parts of cells such as `11.02.01`.
    """

    marks: set[str] = field(default_factory=set)
    sure_marks: set[str] = field(default_factory=set)
    dotted: str | None = None
    orders: set[str] = field(default_factory=lambda: set(ORDERS))
    currencies: set[str] = field(default_factory=set)
    whole_digits: Counter[int] = field(default_factory=Counter)
    most_places: int = 0
    code_starts: set[str] = field(default_factory=set)
    has_sure_dates: bool = False
    numbers: int = 0
    dates: int = 0
    others: int = 0
    has_ambiguous_dates: bool = False
    has_id_lists: bool = False
    only_three_digit_ids: bool = True

    @property
    def is_of_numbers(self) -> bool:
        may_be_lists = self.has_id_lists or self.only_three_digit_ids
        return self.dates + self.others <= _STRAY_SHARE * self.numbers and not may_be_lists

    @property
    def is_of_dates(self) -> bool:
        """Codes would seldom have most of a month's days and still never an impossible date."""
        if not self.has_sure_dates:
            return len(self.code_starts) >= _LEAST_DAYS and not self.numbers + self.others
        return self.numbers + self.others <= _STRAY_SHARE * self.dates

    @property
    def may_be_pairs(self) -> bool:
        """Whether its commas may all be between two ids. Those of one list would be about as long as each other."""
        longer = sum(count for digits, count in self.whole_digits.items() if digits > self.most_places)
        return bool(self.whole_digits) and longer < max(_LEAST_LONG_WHOLES, self.whole_digits.total() / 2)

    def add(self, cells: Collection[str]) -> None:
        self.only_three_digit_ids = self.only_three_digit_ids and all(map(_THREE_DIGIT_IDS.fullmatch, cells))
        for cell in cells:
            if cell.isdigit():
                self.numbers += 1
            elif amount := read_amount(cell):
                self.numbers += 1
                if len(amount.readings) == 1:
                    self.marks.update(amount.readings)
                    if pair := TWO_IDS.fullmatch(cell):
                        self.whole_digits[len(pair[1])] += 1
                        self.most_places = max(self.most_places, len(pair[2]))
                    else:
                        self.sure_marks.update(amount.readings)
                elif _POINT_OF_THOUSANDS.fullmatch(cell):
                    self.dotted = min(self.dotted or cell, cell)
                self.currencies.update(amount.currency)
            elif readings := read_date(cell):
                self.dates += 1
                if may_be_code(cell):
                    self.code_starts.add(cell.replace("-", ".").partition(".")[0])
                else:
                    self.has_sure_dates = True
                self.orders.intersection_update(readings)
                self.has_ambiguous_dates = self.has_ambiguous_dates or len(set(readings.values())) > 1
            else:
                self.others += 1
                self.has_id_lists = self.has_id_lists or bool(_SEVERAL_IDS.fullmatch(cell))


class Notation:
    """How one source writes its numbers and dates. `reread` gives its columns again, a chunk at a time.

    The methods that take a column's values return the same list if there is nothing to rewrite.
    `thousands_points` are the columns in which a cell such as `1.234` has been read as 1234.
    """

    def __init__(self, reread: Callable[[], Iterable[Mapping[str, Any]]] = tuple) -> None:
        self.thousands_points: set[str] = set()
        self._reread = reread
        self._was_needed = self._came_too_late = False
        self._examples: dict[str, tuple[str, str]] = {}

    def note(self, name: str) -> str:
        """For a column that was rewritten, since its clients cannot send its cells as they are."""
        if name not in self._examples:
            return ""
        cell, meaning = map(show, self._examples[name])
        return f"has {cell}, which is read as {meaning}; send that form in requests"

    def may_group_with_points(self, delimiter: str) -> bool:
        """Whether a cell such as `1.234`, which the core would take, needs a second look.

        Once one has passed as it stands, no later one may be read in another way.
        """
        return delimiter == ";" or (self._was_needed and not self._came_too_late)

    def refuse_unsettled_points(self, names: Iterable[str], delimiter: str, origin: str) -> None:
        """After each chunk. Refuses a column whose `1.234` was read as it stands, if the source has decimal commas."""
        self._came_too_late |= not self._was_needed
        for name in names if self._was_needed else ():
            own = self._evidence[name]
            is_rewritten = self.may_group_with_points(delimiter) and self._marks(name) == {COMMA}
            if own.dotted and not is_rewritten and self._marks(name, sure=False) == {COMMA}:
                both = f"{own.dotted} or {own.dotted.replace('.', '')}"
                raise InputError(
                    f"{show(own.dotted)} may be {both}, since other cells seem to have a decimal comma; "
                    "save the file with one decimal mark, and no separator of thousands",
                    f"{origin}, column {show(name)}",
                )

    def require_settled_points(self, name: str, origin: str) -> None:
        """Before the first chunk, for a column in which a model's training file had points between thousands."""
        if (dotted := self._evidence[name].dotted) and len(self._marks(name)) != 1:
            raise InputError(
                f"{show(dotted)} may be {dotted} or {dotted.replace('.', '')}, since the training file had points "
                "between thousands; save this one with no separator of thousands, or with one more decimal place",
                f"{origin}, column {show(name)}",
            )

    @property
    def _has_sure_commas(self) -> bool:
        return any(COMMA in each.sure_marks for each in self._evidence.values() if each.is_of_numbers)

    def _marks(self, name: str, sure: bool = True) -> set[str]:
        others = (each.sure_marks if sure else each.marks for each in self._evidence.values() if each.is_of_numbers)
        return self._evidence[name].marks or set().union(*others)

    def whole_column(self, name: str) -> Iterator[Any]:
        for columns in self._reread():
            yield from columns[name].values() if name in columns else ()

    def plain(self, name: str, values: list[Any], delimiter: str, may_be_list: bool = True) -> list[Any]:
        """For a column of no known kind, which is rewritten only if it is one of numbers or of dates."""
        cells = _cells(values)
        if delimiter and self._has_unplain_numbers(cells, delimiter) and _mostly(read_amount, cells):
            own = self._evidence[name]
            # Spreadsheets put semicolons between cells where they write decimal commas.
            is_open = may_be_list and own.may_be_pairs and delimiter != ";" and not self._has_sure_commas
            return self.numbers(name, values, delimiter) if own.is_of_numbers and not is_open else values
        if _mostly(read_date, cells) and not all(map(is_iso_time, cells)):
            own = self._evidence[name]
            if own.is_of_dates and (len(self._orders(name)) == 1 or not own.has_ambiguous_dates):
                return self.times(name, values)
        return values

    def numbers(self, name: str, values: list[Any], delimiter: str) -> list[Any]:
        if not self._has_unplain_numbers(cells := _cells(values), delimiter):
            return values
        own, marks = self._evidence[name], self._marks(name)
        plain = {}
        for cell in cells:
            is_plain = _POINT_OF_THOUSANDS.fullmatch(cell) and not self.may_group_with_points(delimiter)
            if (amount := read_amount(cell)) and len(own.currencies) < 2 and not is_plain:
                # Beside a cell with a decimal point, one with a decimal comma is more likely a slip.
                readings = amount.readings if own.marks != {POINT, COMMA} else {POINT: amount.readings.get(POINT, cell)}
                plain[cell] = _settle(readings, marks) or cell
                if plain[cell] != cell and _POINT_OF_THOUSANDS.fullmatch(cell):
                    self.thousands_points.add(name)
        return self._rewrite(name, values, plain)

    def times(self, name: str, values: list[Any]) -> list[Any]:
        plain = {}
        for cell in _cells(values):
            if is_iso_time(cell) or not (readings := read_date(cell)):
                continue
            is_settled = len(set(readings.values())) == 1
            plain[cell] = _settle(readings, set() if is_settled else self._orders(name)) or cell
        return self._rewrite(name, values, plain)

    def _rewrite(self, name: str, values: list[Any], plain: dict[str, str]) -> list[Any]:
        if not (changes := [pair for pair in plain.items() if pair[0] != pair[1]]):
            return values
        self._examples.setdefault(name, min(changes))
        return [plain.get(value.strip(), value) if isinstance(value, str) else value for value in values]

    def _orders(self, name: str) -> set[str]:
        own = self._evidence[name].orders
        others = (each.orders for each in self._evidence.values() if each.is_of_dates)
        return own if len(own) < 2 else own.intersection(*others)

    def _has_unplain_numbers(self, cells: Collection[str], delimiter: str) -> bool:
        if _UNPLAIN.search("\n".join(cells)):
            return True
        dotted = [cell for cell in cells if "." in cell] if self.may_group_with_points(delimiter) else []
        return bool(dotted) and all(map(_POINT_OF_THOUSANDS.fullmatch, dotted))

    @cached_property
    def _evidence(self) -> dict[str, _Evidence]:
        self._was_needed = True
        found: dict[str, _Evidence] = defaultdict(_Evidence)
        for columns in self._reread():
            for name, column in columns.items():
                found[name].add(_cells(column.values()))
        return found


def _cells(values: list[Any]) -> set[str]:
    """The distinct strings that are no gap."""
    return {value.strip() for value in values if isinstance(value, str)}.difference(GAP_MARKS)


def _mostly(read: Callable[[str], object], cells: Collection[str]) -> bool:
    """Whether `read` takes half of a sample. This spares a column of words the extra pass over the source."""
    sample = list(islice(cells, _SAMPLED_CELLS))
    return bool(sample) and 2 * sum(bool(read(cell)) for cell in sample) >= len(sample)


def _settle(readings: dict[str, str], shown: set[str]) -> str | None:
    """A cell's one meaning: all its readings agree, or the source has shown only one way of writing."""
    meanings = set(readings.values())
    if len(meanings) > 1:
        meanings = {readings[way] for way in shown if way in readings}
    return meanings.pop() if len(meanings) == 1 else None
