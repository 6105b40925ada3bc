"""Scoring files with a saved model, by the same steps as the service."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from rawmodel.gaps import count_gaps, describe_lack
from rawmodel.readers.chunks import Chunk, no_such_column
from rawmodel.readers.cleaning import clean_chunk
from rawmodel.readers.dialect import Dialect
from rawmodel.readers.parts import Paths, source_name
from rawmodel.readers.read_warnings import ReadWarnings
from rawmodel.readers.sources import iter_chunks
from rawmodel.scoring.drift import Drift
from rawmodel.scoring.kept import KeptColumns
from rawmodel.scoring.scorecard import Scorecard
from rawmodel.scoring.unknowns import UnknownValues
from rawmodel.scoring.writers import ScoredBatch
from rawserve._core import Columns
from rawserve.artifact.errors import ModelError
from rawserve.artifact.model import Model
from rawserve.artifact.predictions import Arrays, find_non_finite, in_order
from rawserve.signature.cutting import BatchLimits, cut
from rawserve.signature.errors import InputError, show

_LIMITS = BatchLimits()
BATCH_ROWS = _LIMITS.max_rows


class Scorer:
    """Scores a source's rows.

    Iterate for the outputs, a batch at a time and in the files' order. Then call `require_complete`, and read
    `rows`, `score` and `warnings`.
    """

    def __init__(self, model: Model, source: Paths, dialect: Dialect, keep: Sequence[str] = ()) -> None:
        self.rows = 0
        self._model, self._source, self._dialect, self._name = model, source, dialect, source_name(source)
        self._columns: dict[str, None] = {}
        self._unknowns, self._warnings = UnknownValues(model), ReadWarnings()
        self._drift = Drift(model.manifest)
        self._missing = np.zeros(len(model.signature.features), np.int64)
        self._outputs = [output.name for output in model.manifest.outputs]
        scorecard = Scorecard(model.manifest.label) if model.manifest.label else None
        self._scorecard = scorecard if scorecard and scorecard.output in self._outputs else None
        self._needed = [*model.signature.positions, *([self._scorecard.label.column] if self._scorecard else [])]
        self.kept = KeptColumns(keep, self._outputs, self._needed)

    def __iter__(self) -> Iterator[ScoredBatch]:
        wanted = [*self._needed, *self.kept.extra_names]
        for chunk in iter_chunks(self._source, wanted, self._dialect, {*wanted, *self.kept.names}, BATCH_ROWS):
            self._columns |= dict.fromkeys(chunk.names)
            self._warnings.add(chunk)
            if chunk.header is not None:
                self.kept.require(self._columns, chunk.origin)
            kept, labels = self.kept.copy(chunk, self._columns), self._labels(chunk)
            start = 0
            for arrays in self._score_chunk(chunk):
                part = slice(start, start := start + len(arrays[0]))
                if error := find_non_finite(self._model.manifest.outputs, arrays, chunk.numbers[part], chunk.unit):
                    raise ModelError(f"{chunk.origin}: {error}")
                self.rows += len(arrays[0])
                if self._scorecard and labels:
                    self._scorecard.add(labels[part], arrays[self._outputs.index(self._scorecard.output)])
                yield ScoredBatch([column[part] for column in kept], arrays)
        if self.rows:
            self.kept.require(self._columns, self._name)
            if self._columns.keys().isdisjoint(self._model.signature.positions):
                raise no_such_column(self._needed[0], self._columns, self._name)

    def require_complete(self) -> None:
        """Refuses what a failed export leaves: no rows, or rows that mostly lack a feature."""
        if not self.rows:
            raise InputError("has no rows, so nothing was written; --force writes an empty file", self._name)
        if lacking := "; ".join(self._lacking()):
            raise InputError(f"{lacking}. Nothing was written; mend the input, or score it with --force", self._name)

    def score(self) -> str | None:
        return self._scorecard.summary() if self._scorecard else None

    def warnings(self) -> Iterator[str]:
        if not self.rows:
            yield f"{self._name} has no rows"
            return
        yield from self.kept.warnings()
        yield from self._warnings
        for name, missing in self._missing_rows():
            if name not in self._columns:
                yield f"no row has {show(name)}, so it was scored as missing"
            elif missing == self.rows > 1:
                yield f"{show(name)} is empty in every row, so it was scored as missing"
        yield from self._unknowns.warnings()
        yield from self._drift.warnings()
        if self._scorecard:
            yield from self._scorecard.warnings()

    def _missing_rows(self) -> Iterator[tuple[str, int]]:
        return zip(self._model.signature.positions, self._missing.tolist(), strict=True)

    def _lacking(self) -> Iterator[str]:
        for name, missing in self._missing_rows():
            usual = self._model.manifest.training_missing_rates.get(name)
            # JSON leaves out the name of a missing value, so a few rows without it need training's record.
            is_absent = name not in self._columns and usual is not None
            if lack := describe_lack(self.rows if is_absent else missing, self.rows, usual, not is_absent):
                yield f"{show(name)} {lack}"

    def _labels(self, chunk: Chunk) -> list[Any]:
        """Empty if the source has no label."""
        if self._scorecard is None or self._scorecard.label.column not in self._columns:
            return []
        return self._scorecard.labels_of(chunk)

    def _score_chunk(self, chunk: Chunk) -> Iterator[Arrays]:
        """The outputs in the rows' order, for at most a batch's rows at a time, since they may be wide."""
        columns = clean_chunk(chunk, self._model.signature)
        self._warnings.add_times(self._model.signature, columns)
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
        self._missing += count_gaps(self._model.signature, batch)
        self._unknowns.add(batch, result.unknown)
        self._drift.add(batch, result.arrays)
        return result.arrays
