"""What a run sends: rows made up from a signature, or read from a file."""

import json
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from itertools import chain, cycle, islice
from pathlib import Path
from random import Random
from typing import Any

import numpy as np

from rawserve._core import parse_json
from rawserve.bench.errors import BenchError
from rawserve.bench.service import ServedModel
from rawserve.signature.batch import Signature
from rawserve.signature.errors import InputError, show
from rawserve.signature.features import Datetime, Feature
from rawserve.signature.lists import ListFeature, Text, vector_shape
from rawserve.signature.reader import Reader
from rawserve.signature.refusals import format_place

Row = dict[str, Any]
Note = Callable[[str], None]

LONGEST_LIST = 20
MOST_FILE_ROWS = 50_000
_MADE_BODIES = 1000
_MADE_BYTES = 2**22
_TABLE_SUFFIXES = {".csv", ".tsv", ".parquet", ".pq"}


def _reader(model: ServedModel) -> Reader:
    return Reader(Signature(model.features, takes_nan=model.format is None))


class _ValueMaker:
    """One feature's values. A graph with no row for unknown keys may fail on one, so it gets only the example's."""

    def __init__(self, feature: Feature, model: ServedModel, known: list[Any], random: Random) -> None:
        self._feature, self._random = feature, random
        self._takes_unknown = model.format is not None and not feature.required
        self._shape = vector_shape(feature)
        self._known = known

    def value(self, length: int) -> Any:
        if not isinstance(self._feature, ListFeature):
            return self._array(self._shape)
        items = self._array((length, *self._shape))
        return " ".join(items) if isinstance(self._feature, Text) else items

    def _array(self, shape: tuple[int, ...]) -> Any:
        return [self._array(shape[1:]) for _ in range(shape[0])] if shape else self._element()

    def _element(self) -> Any:
        random, element = self._random, self._feature.element
        if self._known and random.random() < 0.5:
            return random.choice(self._known)
        if isinstance(self._feature, Datetime):
            return datetime.fromtimestamp(random.randrange(2**31), UTC).isoformat()
        if element.dtype.kind == "f":
            return round(random.uniform(0.01, 1), 4)
        if element.dtype.kind == "b":
            return random.random() < 0.5
        if not self._takes_unknown:
            return random.choice(self._known or [element.blank])
        if self._feature.dtype == "string":
            return f"w{random.randrange(10**6)}"
        return random.randint(0, np.iinfo(element.dtype).max)


def made_rows(model: ServedModel) -> Iterator[Row]:
    """Endless, and the same in every run."""
    random = Random(0)
    example = _reader(model).read_rows(model.example["instances"][:1])
    makers = {
        feature.name: _ValueMaker(feature, model, example.present(position).ravel().tolist(), random)
        for position, feature in enumerate(model.features)
    }
    groups = _equal_lists(model)
    while True:
        lengths: dict[str, int] = {}
        for group in groups:
            longest = min(feature.max_length or LONGEST_LIST for feature in group)
            lengths |= dict.fromkeys([one.name for one in group], random.randint(1, min(longest, LONGEST_LIST)))
        yield {name: maker.value(lengths.get(name, 0)) for name, maker in makers.items()}


def _equal_lists(model: ServedModel) -> list[list[ListFeature]]:
    """Lists that must be as long as each other. A file with no manifest cannot say which, so all of its lists are."""
    lists = [feature for feature in model.features if isinstance(feature, ListFeature)]
    weights = {feature.name: feature.weights for feature in lists}
    groups: dict[str, list[ListFeature]] = {}
    for feature in lists:
        last = feature.name
        for _ in lists:
            last = weights[last] or last
        groups.setdefault(last if model.format else "", []).append(feature)
    return list(groups.values())


def made_bodies(model: ServedModel, rows_each: int, note: Note) -> list[bytes]:
    if model.format is None:
        note("the file has no manifest, so made-up rows vary no id or string; --data sends real ones")
    rows, size = made_rows(model), 0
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
