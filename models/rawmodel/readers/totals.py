"""Tells a spreadsheet's last row of totals from a record whose first cell happens to be `sum` or `total`."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from decimal import Decimal

from rawmodel.readers.chunks import Chunk, ObjectColumn
from rawmodel.readers.numbers import COMMA, POINT, read_amount
from rawserve.signature.errors import InputError

_NAMES = ("total", "totals", "grand total", "sum")
_LEAST_ROWS = 3
"""Among fewer, a record may be the sum of the others by chance."""
_MOST_EXPONENT = 308


@dataclass
class _ColumnSum:
    """The cells above the last row. `sums` has their sum under each decimal mark."""

    sums: dict[str, Decimal] = field(default_factory=lambda: dict.fromkeys((POINT, COMMA), Decimal(0)))
    numbers: int = 0
    nonzero: int = 0
    gaps: int = 0
    has_fractions: bool = False

    def add(self, cell: str | None) -> None:
        self.gaps += cell is None
        readings = _readings(cell)
        self.numbers += bool(readings)
        self.nonzero += any(readings.values())
        for mark, number in readings.items():
            self.sums[mark] += number
        self.has_fractions |= bool(readings) and all(number != int(number) for number in readings.values())

    def is_sum(self, cell: str) -> bool:
        return any(_agrees(number, self.sums[mark]) for mark, number in _readings(cell).items())

    def suggests_summary(self, cell: str | None) -> bool:
        """Whether the cell is a sum, the mean of whole numbers, or the column's only gap."""
        if cell is None:
            return not self.gaps
        means = {mark: total / max(self.numbers, 1) for mark, total in self.sums.items()}
        is_mean = any(each != int(each) and _agrees(each, means[mark]) for mark, each in _readings(cell).items())
        return (self.nonzero > 1 and self.is_sum(cell)) or (is_mean and not self.has_fractions)


def without_totals(read: Callable[[], Iterator[Chunk]]) -> Iterator[Chunk]:
    """One file's chunks. A row of totals would pass for a record, and its label's sum for one more class.

    A last row that may be one costs another pass over the file.
    """
    for chunk in read():
        if chunk.untyped and _may_end_in_totals(chunk):
            chunk = _judged(chunk, read())
        if len(chunk):
            yield chunk


def _may_end_in_totals(chunk: Chunk) -> bool:
    first, *others = chunk.columns.values()
    *names, last = first.values()
    if not last or last.casefold().rstrip(":") not in _NAMES or last in names:
        return False
    cells = [cell for column in others if (cell := column.values()[-1])]
    return bool(cells) and all(map(_readings, cells))


def _judged(chunk: Chunk, whole_file: Iterable[Chunk]) -> Chunk:
    """The chunk, without its last row if that ends the file and holds the sums of the others."""
    last = {name: column.values()[-1] for name, column in list(chunk.columns.items())[1:]}
    above, rows = {name: _ColumnSum() for name in last}, -1
    for each in whole_file:
        if each.numbers[-1] > chunk.numbers[-1]:
            return chunk
        rows += len(each)
        for name, column in above.items():
            for cell in each.column(name).values()[: -1 if each.numbers[-1] == chunk.numbers[-1] else None]:
                column.add(cell)
    if rows < 2 or not any(above[name].suggests_summary(cell) for name, cell in last.items()):
        return chunk
    place, filled = chunk.place(len(chunk) - 1), [(above[name], cell) for name, cell in last.items() if cell]
    are_sums = all(column.is_sum(cell) for column, cell in filled)
    if not are_sums or max(column.nonzero for column, _ in filled) < _LEAST_ROWS:
        remedy = "delete this line, or if it is a record, move it above another"
        raise InputError(f"looks like a row of totals, but its numbers do not prove that; {remedy}", place)
    columns = {name: ObjectColumn(column.values()[:-1]) for name, column in chunk.columns.items()}
    warnings = [*chunk.warnings, f"{place}: is a row of totals, and is skipped"]
    return replace(chunk, columns=columns, numbers=chunk.numbers[:-1], warnings=warnings)


def _readings(cell: str | None) -> dict[str, Decimal]:
    amount = read_amount(cell) if cell else None
    texts = amount.readings if amount else {}
    short = {mark: text for mark, text in texts.items() if len(text.lower().partition("e")[2]) <= 4}
    return {mark: Decimal(text) for mark, text in short.items() if abs(Decimal(text).adjusted()) <= _MOST_EXPONENT}


def _agrees(shown: Decimal, exact: Decimal) -> bool:
    """To the last place that is shown, and the rounding of the cells that were summed."""
    last_place = Decimal(1).scaleb(int(shown.as_tuple().exponent))
    return abs(shown - exact) <= max(last_place / 2, abs(exact) / 10_000)
