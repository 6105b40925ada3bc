"""CSV and TSV. Cells stay text until a feature's kind reads them. Spaces around one go, and an empty one is missing."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice

from rawmodel.readers.chunks import (
    CHUNK_ROWS,
    Chunk,
    Column,
    ObjectColumn,
    TextColumn,
    converted_name,
    match_names,
    name_key,
)
from rawserve._core import normalise, split_lines
from rawserve.signature.errors import InputError, show

_DELIMITERS = ",\t;|"
_HEADER_SEARCH_LINES = 100
_MAX_CELL_CHARS = 16_000_000


def read_delimited(lines: Iterator[str], origin: str, wanted: Sequence[str]) -> Iterator[Chunk]:
    csv.field_size_limit(max(csv.field_size_limit(), _MAX_CELL_CHARS))
    top = list(islice(lines, _HEADER_SEARCH_LINES))
    delimiter, skipped = _find_header(top, wanted)
    records = _Records(chain(top[skipped:], lines), delimiter, skipped, origin)
    line, header = next(records.one_by_one(), (0, []))
    if not header:
        return
    names = match_names([name for name in header if name], wanted, f"{origin}, line {line}")
    layout = _Layout(header, origin)
    while block := list(islice(records.lines, CHUNK_ROWS)):
        numbers: Sequence[int]
        columns: list[Column] = [TextColumn(cells) for cells in split_lines(block, delimiter, True)]
        if layout.fits(columns) and max(map(len, block)) <= _MAX_CELL_CHARS:
            numbers = records.skip(len(block))
        elif pairs := list(islice(map(layout.check, records.one_by_one(block)), CHUNK_ROWS)):
            numbers, rows = zip(*pairs, strict=True)
            columns = [ObjectColumn([cell or None for cell in cells]) for cells in zip(*rows, strict=False)]
        else:
            return
        named = {name: columns[position] for name, position in zip(names, layout.named, strict=True)}
        yield Chunk(named, numbers, origin, header=names, untyped=True)


def _find_header(top: list[str], wanted: Sequence[str]) -> tuple[str, int]:
    """The delimiter, and the lines above the header: the first row that names the most wanted columns."""
    keys = set(map(_letters, wanted))
    best, best_rank = (_DELIMITERS[0], 0), (-1, False, 0, 0)
    for delimiter in _DELIMITERS:
        reader, start = csv.reader(top, delimiter=delimiter, skipinitialspace=True), 0
        with suppress(csv.Error):  # The strict pass reports it, with its line.
            for cells in reader:
                names = [_letters(cell) for cell in cells if cell.strip()]
                found = len(keys.intersection(names))
                # A title of one cell may be the label's name.
                rank = (found, bool(keys) and len(names) > 1, -start, len(names))
                if names and rank > best_rank:
                    best, best_rank = (delimiter, start), rank
                start = reader.line_num
    return best


def _letters(name: str) -> str:
    """What every spelling of a name has in common."""
    return name_key(converted_name(normalise(name)))


class _Records:
    """A file's remaining lines, and the number of the next one."""

    def __init__(self, lines: Iterator[str], delimiter: str, skipped: int, origin: str) -> None:
        self.lines = lines
        self._delimiter, self._origin, self._line = delimiter, origin, skipped + 1
        between = re.escape(delimiter)
        self._cell = re.compile(rf'( *"(?:[^"]|"")*+") +(?={between}|\r|$)| *"(?:[^"]|"")*+"?|[^{between}]+')

    def skip(self, count: int) -> range:
        """Counts lines that the caller took, and returns their numbers."""
        self._line += count
        return range(self._line - count, self._line)

    def one_by_one(self, taken: Iterable[str] = ()) -> Iterator[tuple[int, list[str]]]:
        """Each record that is not blank, with the line on which it starts. The lines already `taken` come first."""
        first = self._line

        def without_padding(text: str) -> str:
            """The strict reader refuses spaces after a closing quote. A line that continues a cell is left alone."""
            starts_record = first + reader.line_num == self._line
            return self._cell.sub(lambda match: match[1] or match[0], text) if starts_record else text

        texts = (without_padding(text) if '" ' in text else text for text in chain(taken, self.lines))
        reader = csv.reader(texts, delimiter=self._delimiter, skipinitialspace=True, strict=True)
        try:
            for record in reader:
                line, self._line = self._line, first + reader.line_num
                if any(cells := list(map(str.strip, record))):
                    yield line, cells
        except csv.Error as error:
            remedy = "a cell that starts with a quote must end with one, and a quote inside it is written twice"
            raise InputError(f"not valid CSV ({error}); {remedy}", f"{self._origin}, line {self._line}") from None


class _Layout:
    """What the header asks of every record. `fits` passes a whole block; `check` words what is wrong with a record."""

    def __init__(self, header: list[str], origin: str) -> None:
        self.named = [position for position, name in enumerate(header) if name]
        self._header, self._origin = header[: self.named[-1] + 1], origin
        # A data frame saves its index as a first column with no name; any other such column must be empty.
        self._unnamed = [position for position, name in enumerate(self._header) if position and not name]
        self._first_width = 0

    def fits(self, columns: Sequence[Column]) -> bool:
        """Whether no record is blank, and `check` would pass each one."""
        width = len(self._header)
        if not width <= len(columns) <= (self._first_width or len(columns)):
            return False
        if any(any(columns[position].values()) for position in (*self._unnamed, *range(width, len(columns)))):
            return False
        for unwanted in ([""] * width, self._header):
            if _has_row(columns, unwanted):
                return False
        self._first_width = self._first_width or len(columns)
        return True

    def check(self, record: tuple[int, list[str]]) -> tuple[int, list[str]]:
        (line, cells), width = record, len(self._header)
        self._first_width = self._first_width or len(cells)
        if not width <= len(cells) <= self._first_width or any(cells[width:]):
            remedy = "put quotes around a cell that holds the delimiter, and give every row every cell"
            raise self._error(f"has {len(cells)} cells, but the header has {width}; {remedy}", line)
        if cells[0] == self._header[0] and cells[:width] == self._header:
            raise self._error("repeats the header; delete this line", line)
        for position in self._unnamed:
            if cells[position]:
                cause = f"{show(cells[position])} is in a column with no name; give it one"
                raise self._error(cause, f"{line}, column {position + 1}")
        return record

    def _error(self, cause: str, place: int | str) -> InputError:
        return InputError(cause, f"{self._origin}, line {place}")


def _has_row(columns: Sequence[Column], cells: list[str]) -> bool:
    """Whether some row starts with these cells. The first column nearly always settles it."""
    rows: set[int] | None = None
    for column, cell in zip(columns, cells, strict=False):
        values, sought = column.values(), cell or None
        if sought not in values:
            return False
        rows = {row for row in rows or range(len(values)) if values[row] == sought}
        if not rows:
            return False
    return True
