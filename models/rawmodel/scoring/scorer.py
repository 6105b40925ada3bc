"""Scoring files with a saved model, by the same steps as the service."""

from collections.abc import Iterator, Sequence

import numpy as np

from rawmodel.readers.chunks import Chunk, is_spelling, no_such_column
from rawmodel.readers.cleaning import clean_chunk
from rawmodel.readers.dialect import Dialect
from rawmodel.readers.doubts import Doubts
from rawmodel.readers.parts import Paths, source_name
from rawmodel.readers.sources import iter_chunks
from rawmodel.readers.times import misread_times
from rawmodel.scoring.scorecard import Scorecard
from rawmodel.scoring.unknowns import UnknownValues
from rawmodel.scoring.writers import ScoredBatch
from rawserve._core import Columns
from rawserve.artifact.errors import ModelError
from rawserve.artifact.model import Model
from rawserve.artifact.predictions import Arrays, find_non_finite, in_order
from rawserve.signature.cutting import BatchLimits, cut
from rawserve.signature.errors import show

_LIMITS = BatchLimits()
BATCH_ROWS = _LIMITS.max_rows


class Scorer:
    """Iterate for the outputs, a chunk at a time and in the files' order; then read `rows`, `score` and `warnings`.

    `kept` maps each copied column's name in the output to its name in the input.
    """

    def __init__(self, model: Model, source: Paths, dialect: Dialect, keep: Sequence[str] = ()) -> None:
        self.rows = 0
        self._model, self._source, self._dialect, self._name = model, source, dialect, source_name(source)
        self._columns: dict[str, None] = {}
        self._unknowns, self._doubts = UnknownValues(model), Doubts()
        self._misread: dict[str, None] = {}
        self._missing = np.zeros(len(model.signature.features), np.int64)
        self._outputs = [output.name for output in model.manifest.outputs]
        card = Scorecard(model.manifest.label) if model.manifest.label else None
        self._card = card if card and card.output in self._outputs else None
        self._needed = [*model.signature.positions, *([self._card.label.column] if self._card else [])]
        self.kept: dict[str, str] = {}
        for name in dict.fromkeys(keep):
            title = name
            while title in self._outputs or title in self.kept or (title != name and title in keep):
                title = f"input_{title}"
            self.kept[title] = name
        # A file's one spelling of a name goes to the model's column, so the copy may have to come from there.
        self._sources = {
            name: next((each for each in self._needed if is_spelling(name, each)), name)
            for name in keep
            if name not in self._needed
        }

    def __iter__(self) -> Iterator[ScoredBatch]:
        wanted = [*self._needed, *(name for name, source in self._sources.items() if source == name)]
        for chunk in iter_chunks(self._source, wanted, self._dialect, {*wanted, *self._sources}, BATCH_ROWS):
            self._columns |= dict.fromkeys(chunk.names)
            self._doubts.add(chunk)
            if chunk.header is not None:
                self._require_kept(chunk.origin)
            kept = [chunk.column(self._stored_name(name)).for_copying() for name in self.kept.values()]
            labels = chunk.column(self._card.label.column).values() if self._is_labelled() and self._card else []
            start = 0
            for arrays in self._score_chunk(chunk):
                part = slice(start, start := start + len(arrays[0]))
                if error := find_non_finite(self._model.manifest.outputs, arrays, chunk.numbers[part], chunk.unit):
                    raise ModelError(f"{chunk.origin}: {error}")
                self.rows += len(arrays[0])
                if self._card and labels:
                    self._card.add(labels[part], arrays[self._outputs.index(self._card.output)])
                yield ScoredBatch([column[part] for column in kept], arrays)
        if self.rows:
            self._require_kept(self._name)
            if self._columns.keys().isdisjoint(self._model.signature.positions):
                raise no_such_column(self._needed[0], self._columns, self._name)

    def score(self) -> str | None:
        return self._card.summary() if self._card else None

    def warnings(self) -> Iterator[str]:
        if not self.rows:
            yield f"{self._name} has no rows"
            return
        for title, name in self.kept.items():
            if title != name:
                yield f"the model has an output {show(name)}, so the kept column is called {show(title)}"
        yield from self._doubts
        yield from self._misread
        for name, missing in zip(self._model.signature.positions, self._missing.tolist(), strict=True):
            if name not in self._columns:
                yield f"no row has {show(name)}, so it was scored as missing"
            elif missing == self.rows > 1:
                yield f"{show(name)} is empty in every row, so it was scored as missing"
        yield from self._unknowns.warnings()
        if self._card:
            yield from self._card.warnings()

    def _is_labelled(self) -> bool:
        return self._card is not None and self._card.label.column in self._columns

    def _stored_name(self, name: str) -> str:
        return name if name in self._columns else self._sources.get(name, name)

    def _require_kept(self, place: str) -> None:
        for name in self.kept.values():
            if self._stored_name(name) not in self._columns:
                raise no_such_column(name, self._columns, place)

    def _score_chunk(self, chunk: Chunk) -> Iterator[Arrays]:
        """The outputs in the rows' order, for at most a batch's rows at a time, since they may be wide."""
        columns = clean_chunk(chunk, self._model.signature)
        self._misread |= dict.fromkeys(misread_times(self._model.signature, columns))
        for start in range(0, len(chunk), BATCH_ROWS):
            positions = np.arange(start, min(start + BATCH_ROWS, len(chunk)))
            try:
                yield from self._score(columns if len(positions) == len(chunk) else columns.take(positions))
            except ModelError:
                for position in positions.tolist():
                    try:
                        self._run(columns.take(np.array([position])))
                    except ModelError as failure:
                        raise ModelError(f"{chunk.place(position)}: {failure}") from None
                raise

    def _score(self, columns: Columns) -> list[Arrays]:
        pieces = list(cut(columns, self._model.batch_limits(_LIMITS)))
        answers, positions = [self._run(piece.columns) for piece in pieces], [piece.positions for piece in pieces]
        try:
            return [in_order(answers, positions)]
        except ModelError:  # An output's width follows its batch, so the rows make no one array.
            rows = [[array[at : at + 1] for array in arrays] for arrays in answers for at in range(len(arrays[0]))]
            return [rows[at] for at in np.argsort(np.concatenate(positions))]

    def _run(self, columns: Columns) -> Arrays:
        batch = self._model.signature.collate_for_session(columns)
        result = self._model.run(batch)
        self._missing += batch.missing
        self._unknowns.add(batch, result.unknown)
        return result.arrays
