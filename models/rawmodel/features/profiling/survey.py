"""The first pass over a training file: its columns, its label, and the spec that they suggest."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from rawmodel.features.profiling.choices import choose
from rawmodel.features.profiling.columns import Profile
from rawmodel.features.profiling.labels import LabelProfile
from rawmodel.readers.chunks import Chunk, is_log_field, no_such_column
from rawmodel.readers.parts import Paths, source_name
from rawmodel.readers.sources import DEFAULT_ENCODING, iter_chunks
from rawserve.signature.errors import InputError, show

MAX_COLUMNS = 5000


@dataclass(frozen=True)
class TrainingData:
    """`features` are those of a spec file, or None to infer them from every other column but those in `exclude`.

    The prediction log's own fields are never inferred to be features.
    """

    path: Paths
    label: str
    exclude: Sequence[str] = ()
    features: Sequence[str] | None = None
    encoding: str = DEFAULT_ENCODING

    @property
    def name(self) -> str:
        return source_name(self.path)

    @property
    def named(self) -> list[str]:
        return [self.label, *self.exclude, *(self.features or ())]

    def chunks(self) -> Iterator[Chunk]:
        only = None if self.features is None else {self.label, *self.features}
        return iter_chunks(self.path, self.named, self.encoding, only)


class Survey:
    def __init__(self, data: TrainingData) -> None:
        self.rows = 0
        self.label = LabelProfile(data.label)
        self._origin = data.name
        self._profiles: dict[str, Profile] = {}
        self._untyped = False
        columns: dict[str, None] = {}
        for chunk in data.chunks():
            names = dict.fromkeys(chunk.names)
            columns |= names
            if len(columns) > MAX_COLUMNS:
                raise InputError(f"has over {MAX_COLUMNS} columns; gather them into vectors or lists", self._origin)
            if chunk.header is not None:
                self._require(data.named, columns)
            self.rows += len(chunk)
            self._untyped |= chunk.untyped
            self.label.add(chunk)
            for name in names:
                if data.features is None and name != data.label and name not in data.exclude and not is_log_field(name):
                    values = chunk.column(name).values()
                    self._profiles.setdefault(name, Profile()).add(values, partial(chunk.place, column=name))
        if not self.rows:
            raise InputError("has no rows", self._origin)
        self._require(data.named, columns)

    def infer(self) -> tuple[dict[str, Any], list[str]]:
        """The spec, as its file holds it, and what the user should know about it."""
        choices = {name: choose(profile, self._untyped) for name, profile in self._profiles.items()}
        features = {name: choice.entry for name, choice in choices.items() if choice.entry}
        if not features:
            raise InputError("has no column to learn from besides the label", self._origin)
        return {"features": features}, [
            f"{show(name)} {choice.note}" for name, choice in choices.items() if choice.note
        ]

    def _require(self, names: Sequence[str], columns: dict[str, None]) -> None:
        for name in names:
            if name not in columns:
                raise no_such_column(name, columns, self._origin)
