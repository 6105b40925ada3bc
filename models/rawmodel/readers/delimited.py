"""CSV and TSV. Cells stay text until a feature's kind reads them. Spaces around one go, and an empty one is missing."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice

from rawmodel.readers.chunks import (
    CHUNK_ROWS,
    CODE_FENCE,
    NAME_THE_COLUMNS,
    Chunk,
    Column,
    ObjectColumn,
    TextColumn,
    match_names,
    name_key,
)
from rawmodel.readers.dialect import Dialect
from rawmodel.readers.escapes import with_doubled_quotes
from rawmodel.readers.header import SEARCH_LINES, LineFormat, find_start, read_names
from rawserve._core import split_lines
from rawserve.signature.errors import InputError, show

NO_QUOTES = "if quotes are ordinary characters in this file, use --no-quotes"

_MAX_CELL_CHARS = 16_000_000
_IN_PROSE = (",", ";", " ")


def read_delimited(lines: Iterator[str], origin: str, wanted: Sequence[str], dialect: Dialect) -> Iterator[Chunk]:
    csv.field_size_limit(max(csv.field_size_limit(), _MAX_CELL_CHARS))
    top = list(islice(lines, SEARCH_LINES))
    line_format, skipped = find_start(top, wanted, dialect, origin)
    lines = chain(top[skipped:], lines)
    lines = with_doubled_quotes(lines, line_format.delimiter) if line_format.quotes else lines
    records = _Records(lines, line_format, skipped, origin)
    if dialect.columns:
        header = list(dialect.columns)
        names, layout = match_names(header, wanted, "--columns"), _Layout(header, origin, "--columns")
        if top and list(map(name_key, header)) == [
            name_key(cell.strip('"')) for cell in top[0].split(line_format.delimiter)
        ]:
            next(records.one_by_one())
    else:
        line, header = next(records.one_by_one(), (0, []))
        if not header:
            return
        place = f"{origin}, line {line}"
        names, layout = match_names(read_names(header, wanted, place), wanted, place), _Layout(header, origin)
    while block := list(islice(records.lines, CHUNK_ROWS)):
        numbers: Sequence[int]
        columns: list[Column] = [TextColumn(cells) for cells in split_lines(block, *line_format)]
        if layout.fits(columns) and max(map(len, block)) <= _MAX_CELL_CHARS:
            numbers = records.skip(len(block))
        elif pairs := list(islice(map(layout.check, records.one_by_one(block)), CHUNK_ROWS)):
            numbers, rows = zip(*pairs, strict=True)
            columns = [ObjectColumn([cell or None for cell in cells]) for cells in zip(*rows, strict=False)]
        else:
            return
        named = {name: columns[position] for name, position in zip(names, layout.named, strict=True)}
        warnings = list(records.warnings.values())
        yield Chunk(named, numbers, origin, header=names, delimiter=line_format.delimiter, warnings=warnings)


class _Records:
    """A file's remaining lines, and the number of the next one. `warnings` has the first of each sort."""

    def __init__(self, lines: Iterator[str], line_format: LineFormat, skipped: int, origin: str) -> None:
        self.lines = lines
        self.warnings: dict[str, str] = {}
        self._line_format, self._origin, self._line = line_format, origin, skipped + 1
        self._width = 0
        between = re.escape(line_format.delimiter)
        self._cell = re.compile(rf'( *"(?:[^"]|"")*+") +(?={between}|\r|$)| *"(?:[^"]|"")*+"?|[^{between}]+')

    def skip(self, count: int) -> range:
        """Counts lines that the caller took, and returns their numbers."""
        self._line += count
        return range(self._line - count, self._line)

    def one_by_one(self, taken: Iterable[str] = ()) -> Iterator[tuple[int, list[str]]]:
        """Each record that is not blank, with the line on which it starts. The lines already `taken` come first."""
        first, empty_line, own_lines = self._line, 0, list[str]()

        def next_text(text: str) -> str:
            """The strict reader refuses spaces after a closing quote. A line that continues a cell is left alone."""
            own_lines.append(text)
            if len(own_lines) == 1 and '" ' in text and self._line_format.quotes:
                return self._cell.sub(lambda match: match[1] or match[0], text)
            return text

        reader = self._line_format.records(map(next_text, chain(taken, self.lines)), strict=True)
        try:
            for record in reader:
                line, self._line = self._line, first + reader.line_num
                if len(own_lines) > 1:
                    self._check_quote(own_lines, len(record), line)
                own_lines.clear()
                if any(cells := list(map(str.strip, record))):
                    self._width = self._width or len(cells)
                    if empty_line:
                        self._warn("empty", empty_line, "has only empty cells, and is skipped, so later rows move up")
                    yield line, cells
                elif max(len(cells), 1) == self._width:
                    empty_line = empty_line or line
        except csv.Error as error:
            remedy = "a cell that starts with a quote must end with one, and a quote inside it is written twice"
            if any('\\"' in text for text in own_lines):
                remedy += ", not after a backslash (in Spark, set the option escape to a quote)"
            cause = f"not valid CSV ({error}); {remedy}; {NO_QUOTES}"
            raise InputError(cause, f"{self._origin}, line {self._line}") from None

    def _check_quote(self, lines: list[str], width: int, line: int) -> None:
        """A text that opens a quote, and a later one that ends in an inch mark, swallow the rows between them."""
        delimiter = self._line_format.delimiter
        if width > 1 and all(text.count(delimiter) == width - 1 for text in lines if text.strip()):
            cause = f"a quote joins {len(lines)} lines into one row, though each has a row's cells; {NO_QUOTES}"
            if delimiter not in _IN_PROSE:
                raise InputError(f"{cause}; otherwise save it with commas", f"{self._origin}, line {line}")
            self._warn("quote", line, cause)

    def _warn(self, sort: str, line: int, cause: str) -> None:
        self.warnings.setdefault(sort, f"{self._origin}, line {line}: {cause}")


class _Layout:
    """What the header asks of every record. `fits` passes a whole block; `check` words what is wrong with a record."""

    def __init__(self, header: list[str], origin: str, named_by: str = "the header") -> None:
        self._named_by = named_by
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
        if cells == ["```"]:
            raise self._error(CODE_FENCE, line)
        if not width <= len(cells) <= self._first_width or any(cells[width:]):
            remedy = "put quotes around a cell that holds the delimiter, and give every row every cell"
            raise self._error(f"has {len(cells)} cells, but {self._named_by} has {width}; {remedy}", line)
        if cells[0] == self._header[0] and cells[:width] == self._header:
            raise self._error("repeats the header; delete this line", line)
        for position in self._unnamed:
            if cells[position]:
                cause = f"{show(cells[position])} is in a column with no name; give it one; {NAME_THE_COLUMNS}"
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
