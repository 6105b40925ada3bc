"""What a run sends: rows made up from a signature, or read from a file."""

import json
from collections.abc import Callable, Iterator
from itertools import chain, cycle, islice
from pathlib import Path
from typing import Any

from rawserve._core import parse_json
from rawserve.bench.errors import BenchError
from rawserve.bench.service import ServedModel
from rawserve.signature.batch import Signature
from rawserve.signature.errors import InputError, show
from rawserve.signature.reader import Reader
from rawserve.signature.refusals import format_place
from rawserve.signature.samples import Row, RowMaker, RowStyle

Note = Callable[[str], None]

MOST_FILE_ROWS = 50_000
_MADE_STYLE = RowStyle(lengths=(1, 20), known=0.5)
_MADE_BODIES = 1000
_MADE_BYTES = 2**22
_TABLE_SUFFIXES = {".csv", ".tsv", ".parquet", ".pq"}


def _reader(model: ServedModel) -> Reader:
    return Reader(Signature(model.features, takes_nan=model.format is None))


def made_rows(model: ServedModel, step: int = 1) -> Iterator[Row]:
    """Endless, and the same in every run. They are made `step` at a time.

    A graph with no index for unknown keys may fail on one, so it gets only the example's keys. A file with no manifest
    cannot say which of its lists go together, so all are as long as each other.
    """
    example, is_plain = _reader(model).read_rows(model.example["instances"][:1]), model.format is None
    known = {each.name: [example.present(at).ravel().tolist()] for at, each in enumerate(model.features)}
    closed = [each.name for each in model.features if each.element.dtype.kind in "iuO" and (is_plain or each.required)]
    maker = RowMaker(model.features, known, closed=closed, equal_lengths=is_plain)
    while True:
        yield from maker.rows(step, _MADE_STYLE)


def made_bodies(model: ServedModel, rows_each: int, note: Note) -> list[bytes]:
    if model.format is None:
        note("the file has no manifest, so made-up rows vary no id or string; --data sends real ones")
    rows, size = made_rows(model, rows_each), 0
    bodies: list[bytes] = []
    while len(bodies) < _MADE_BODIES and size < _MADE_BYTES:
        bodies.append(_body(rows, rows_each))
        size += len(bodies[-1])
    return bodies


def file_bodies(path: Path, model: ServedModel, rows_each: int, note: Note) -> list[bytes]:
    """The file's rows in order. The last body is filled from the top again."""
    if _TABLE_SUFFIXES.intersection(suffix.lower() for suffix in path.suffixes):
        raise BenchError(
            f"--data {path}: CSV and Parquet are not read here; save the rows as JSON Lines, "
            "as with pandas' to_json('rows.jsonl', orient='records', lines=True)"
        )
    reader, names = _reader(model), {feature.name for feature in model.features}
    rows: list[Row] = []
    dropped: set[str] = set()
    for place, row in _file_rows(path):
        if len(rows) == MOST_FILE_ROWS:
            note(f"only the first {MOST_FILE_ROWS:,} rows of {path} are sent")
            break
        if not isinstance(row, dict):
            raise BenchError(f"--data {path}, {place}: a row is a JSON object, not {show(row)}")
        dropped |= row.keys() - names
        rows.append({name: value for name, value in row.items() if name in names})
        try:
            reader.read_rows(rows[-1:])
        except InputError as error:
            raise BenchError(f"--data {path}, {place}: {format_place(error.path[2:])}: {error.cause}") from None
    if not any(rows):
        found = f"; it has only {', '.join(map(show, sorted(dropped)[:8]))}" if dropped else ""
        hint = "; give the rows alone, with no envelope" if dropped & {"instances", "inputs"} else found
        raise BenchError(f"--data {path} has no row with a feature of {model.name}: {', '.join(sorted(names))}{hint}")
    if dropped:
        note(f"dropped the columns that {model.name} lacks: {', '.join(map(show, sorted(dropped)))}")
    endless = cycle(rows)
    return [_body(endless, rows_each) for _ in range(0, len(rows), rows_each)]


def _file_rows(path: Path) -> Iterator[tuple[str, Any]]:
    place = ""
    try:
        with path.open(encoding="utf-8-sig") as file:
            for number, line in enumerate(file, 1):
                if not place and line.lstrip().startswith("["):
                    rows = parse_json("".join(chain("\n" * (number - 1), [line], file)).encode())
                    yield from ((f"row {index}", row) for index, row in enumerate(rows, 1))
                elif line.strip():
                    place = f", line {number}"
                    yield f"line {number}", parse_json(line.strip().encode())
    except (OSError, UnicodeError) as error:
        raise BenchError(f"--data {path}: {getattr(error, 'strerror', 'it is not UTF-8 text')}") from None
    except InputError as error:
        cause = str(error).replace("line 1, ", "") if place else error
        raise BenchError(f"--data {path}{place}: {cause}; give one row a line, or one array of rows") from None


def _body(rows: Iterator[Row], size: int) -> bytes:
    return json.dumps({"instances": list(islice(rows, size))}, separators=(",", ":")).encode()
