"""CSV and TSV. Cells stay text until a feature's kind reads them. Spaces around one go, and an empty one is missing."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice

from rawmodel.readers.chunks import Chunk, RawRow, gather, match_names, name_key
from rawserve.signature.errors import InputError, show

_DELIMITERS = ",\t;|"
_HEADER_SEARCH_LINES = 100
_MAX_CELL_CHARS = 16_000_000


def read_delimited(lines: Iterator[str], origin: str, wanted: Sequence[str]) -> Iterator[Chunk]:
    csv.field_size_limit(max(csv.field_size_limit(), _MAX_CELL_CHARS))
    top = list(islice(lines, _HEADER_SEARCH_LINES))
    delimiter, skipped = _find_header(top, wanted)
    records = _records(chain(top[skipped:], lines), delimiter, skipped, origin)
    line, header = next(records, (0, []))
    if not header:
        return
    columns = match_names([name for name in header if name], wanted, f"{origin}, line {line}")
    yield from gather(_rows(records, header, columns, origin), origin, columns=columns, untyped=True)


def _find_header(top: list[str], wanted: Sequence[str]) -> tuple[str, int]:
    """The delimiter, and the lines above the header: the first row that names the most wanted columns."""
    keys = set(map(name_key, wanted))
    best, best_rank = (_DELIMITERS[0], 0), (-1, False, 0, 0)
    for delimiter in _DELIMITERS:
        reader, start = csv.reader(top, delimiter=delimiter, skipinitialspace=True), 0
        with suppress(csv.Error):  # The strict pass reports it, with its line.
            for cells in reader:
                names = [name_key(cell) for cell in cells if cell.strip()]
                found = len(keys.intersection(names))
                # A title of one cell may be the label's name.
                rank = (found, bool(keys) and len(names) > 1, -start, len(names))
                if names and rank > best_rank:
                    best, best_rank = (delimiter, start), rank
                start = reader.line_num
    return best


def _records(lines: Iterable[str], delimiter: str, skipped: int, origin: str) -> Iterator[tuple[int, list[str]]]:
    """Each record that is not blank, with the line on which it starts."""
    between = re.escape(delimiter)
    cell = re.compile(rf'( *"(?:[^"]|"")*+") +(?={between}|\r|$)| *"(?:[^"]|"")*+"?|[^{between}]+')

    def without_padding(text: str) -> str:
        """The strict reader refuses spaces after a closing quote. A line that continues a cell is left alone."""
        return cell.sub(lambda match: match[1] or match[0], text) if skipped + reader.line_num + 1 == line else text

    texts = (without_padding(text) if '" ' in text else text for text in lines)
    reader = csv.reader(texts, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = skipped + 1
    try:
        for record in reader:
            if any(cells := list(map(str.strip, record))):
                yield line, cells
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        remedy = "a cell that starts with a quote must end with one, and a quote inside it is written twice"
        raise InputError(f"not valid CSV ({error}); {remedy}", f"{origin}, line {line}") from None


def _rows(
    records: Iterator[tuple[int, list[str]]], header: list[str], columns: list[str], origin: str
) -> Iterator[tuple[int, RawRow]]:
    while not header[-1]:
        header = header[:-1]
    width = len(header)
    # A data frame saves its index as a first column with no name; any other such column must be empty.
    unnamed = [position for position, name in enumerate(header) if not name]
    named = [position for position, name in enumerate(header) if name]
    first_width = None
    for line, cells in records:
        first_width = first_width or len(cells)
        if not width <= len(cells) <= first_width or (len(cells) > width and any(cells[width:])):
            remedy = "put quotes around a cell that holds the delimiter, and give every row every cell"
            raise InputError(f"has {len(cells)} cells, but the header has {width}; {remedy}", f"{origin}, line {line}")
        if cells[0] == header[0] and cells[:width] == header:
            raise InputError("repeats the header; delete this line", f"{origin}, line {line}")
        if unnamed:
            for position in unnamed:
                if position and cells[position]:
                    place = f"{origin}, line {line}, column {position + 1}"
                    raise InputError(f"{show(cells[position])} is in a column with no name; give it one", place)
            cells = [cells[position] for position in named]
        row: RawRow = dict(zip(columns, cells, strict=False))
        yield line, {name: cell or None for name, cell in row.items()} if "" in cells else row
