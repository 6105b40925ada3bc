"""The first pass over a training file: its columns, its label, and the spec that they suggest."""

from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from rawmodel.features.profiling.columns import NUMERIC, ColumnProfile, Form, classify
from rawmodel.features.profiling.inference import choose
from rawmodel.features.profiling.labels import LabelProfile
from rawmodel.readers.chunks import NAME_THE_COLUMNS, Chunk, is_log_field, no_such_column
from rawmodel.readers.dialect import USUAL_DIALECT, Dialect
from rawmodel.readers.parts import Paths, source_name
from rawmodel.readers.read_warnings import ReadWarnings
from rawmodel.readers.sources import iter_chunks
from rawserve.signature.errors import InputError, show

MAX_COLUMNS = 5000
_SAMPLED_VALUES = 32
_LEAST_STEPS = 4


@dataclass(frozen=True)
class TrainingData:
    """Where the training rows are, and the role of each column.

    `features` are those of a spec file, or None to infer them from every other column but those in `exclude`.

    The column of each row's `weight`, and the prediction log's own fields, are never inferred to be features.
    """

    path: Paths
    label: str
    exclude: Sequence[str] = ()
    features: Sequence[str] | None = None
    dialect: Dialect = USUAL_DIALECT
    weight: str | None = None
    split_by: str | None = None

    @property
    def name(self) -> str:
        return source_name(self.path)

    @property
    def named(self) -> list[str]:
        return [self.label, *self.exclude, *(self.features or ()), *filter(None, (self.weight, self.split_by))]

    def chunks(self) -> Iterator[Chunk]:
        return iter_chunks(self.path, self.named, self.dialect, None if self.features is None else set(self.named))

    def may_be_feature(self, name: str) -> bool:
        return name not in (self.label, self.weight) and name not in self.exclude and not is_log_field(name)


class DatasetProfile:
    """Reads the training data once as it is made, and holds what it found.

    `columns` has every name that some row has. Of the data's named columns, only the `optional` may be absent.
    """

    def __init__(self, data: TrainingData, optional: Container[str | None] = ()) -> None:
        self.data = data
        self.rows = 0
        self.label = LabelProfile(data.label)
        self.columns: dict[str, None] = {}
        self._required = [name for name in data.named if name not in optional]
        self._profiles: dict[str, ColumnProfile] = {}
        self._sort_detectors: dict[str, SortDetector] = defaultdict(SortDetector)
        self._warnings = ReadWarnings()
        self._untyped = False
        self._readings: dict[str, str] = {}
        for chunk in data.chunks():
            self._add(chunk)
        if not self.rows:
            raise InputError("has no rows", data.name)
        self._require_columns()

    @property
    def splits_by_number(self) -> bool:
        profile = self._profiles[str(self.data.split_by)]
        return profile.count(*NUMERIC) == profile.present

    def ordered_columns(self) -> list[str]:
        """Those of numbers or times by which the rows are sorted, either way."""
        return [name for name, each in self._sort_detectors.items() if each.is_sorted and name != self.data.label]

    def warnings(self) -> Iterator[str]:
        yield from self._warnings
        if self._untyped and self.label.holds_its_name and not self.data.dialect.columns:
            yield f"the label's name, {show(self.data.label)}, is also one of its values; {NAME_THE_COLUMNS}"

    def infer(self) -> tuple[dict[str, Any], list[str]]:
        """The spec, as its file holds it, and what the user should know about it."""
        profiles = {name: profile for name, profile in self._profiles.items() if self.data.may_be_feature(name)}
        choices = {name: choose(profile, self._untyped) for name, profile in profiles.items()}
        features = {name: choice.entry for name, choice in choices.items() if choice.entry}
        said = [(name, note) for name, choice in choices.items() for note in (self._readings.get(name), choice.note)]
        notes = [f"{show(name)} {note}" for name, note in said if note]
        if not features:
            raise InputError("; ".join(["has no column to learn from besides the label", *notes[:3]]), self.data.name)
        return {"features": features}, notes

    def _add(self, chunk: Chunk) -> None:
        data, names = self.data, dict.fromkeys(chunk.names)
        self.columns |= names
        if len(self.columns) > MAX_COLUMNS:
            raise InputError(f"has over {MAX_COLUMNS} columns; gather them into vectors or lists", data.name)
        if chunk.header is not None:
            self._require_columns()
        self.rows += len(chunk)
        self._untyped |= chunk.untyped
        self._warnings.add(chunk)
        self.label.add(chunk)
        for name in names:
            is_ordered = name in chunk.columns and self._sort_detectors[name].may_be_sorted
            is_profiled = name == data.split_by or (data.features is None and data.may_be_feature(name))
            values = chunk.plain_values(name) if is_ordered or is_profiled else []
            if is_ordered:
                self._sort_detectors[name].add(values)
            if is_profiled:
                self._profiles.setdefault(name, ColumnProfile()).add(values, partial(chunk.place, column=name))
                if not self._readings.get(name):
                    self._readings[name] = chunk.column(name).note or chunk.notation.note(name)

    def _require_columns(self) -> None:
        for name in self._required:
            if name not in self.columns:
                raise no_such_column(name, self.columns, self.data.name)


class SortDetector:
    """Finds whether one column only rises or only falls.

    Looks at spaced rows, so that events which were logged a little late do not hide the order.
    """

    def __init__(self) -> None:
        self.may_be_sorted = True
        self._last: Any = None
        self._rises = self._falls = 0

    @property
    def is_sorted(self) -> bool:
        return self.may_be_sorted and self._rises + self._falls >= _LEAST_STEPS

    def add(self, values: Sequence[object]) -> None:
        for form, meaning in filter(None, map(classify, values[:: max(len(values) // _SAMPLED_VALUES, 1)])):
            if form is Form.GAP_MARK:
                continue
            last, self._last = meaning if self._last is None else self._last, meaning
            if form not in (*NUMERIC, Form.TIME) or isinstance(last, str) != isinstance(meaning, str):
                self.may_be_sorted = False
                return
            self._rises += meaning > last
            self._falls += meaning < last
        self.may_be_sorted = not (self._rises and self._falls)
