"""Scoring files with a saved model, by the same steps as the service."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from rawmodel.readers.chunks import Chunk, name_key, no_such_column
from rawmodel.readers.cleaning import clean_chunk
from rawmodel.readers.parts import Paths, read_parts, source_name
from rawmodel.readers.sources import iter_chunks
from rawmodel.scoring.scorecard import Scorecard
from rawmodel.scoring.unknowns import UnknownValues
from rawmodel.scoring.writers import ScoredBatch
from rawserve.artifact.errors import ModelError
from rawserve.artifact.model import Model
from rawserve.artifact.predictions import Arrays, find_non_finite
from rawserve.signature.batch import Batch, Row, Signature
from rawserve.signature.errors import show
from rawserve.signature.lists import ListFeature

BATCH_ROWS = 1024
MOST_PADDED_VALUES = 2**16


class Scorer:
    """Iterate for the outputs, a chunk at a time and in the files' order; then read `rows`, `score` and `warnings`.

    `kept` maps each copied column's name in the output to its name in the input.
    """

    def __init__(self, model: Model, source: Paths, encoding: str, keep: Sequence[str] = ()) -> None:
        self.rows = 0
        self._model, self._source, self._encoding, self._name = model, source, encoding, source_name(source)
        self._columns: dict[str, None] = {}
        self._unknowns = UnknownValues(model)
        self._outputs = [output.name for output in model.manifest.outputs]
        card = Scorecard(model.manifest.label) if model.manifest.label else None
        self._card = card if card and card.output in self._outputs else None
        self._needed = [*model.signature.positions, *([self._card.label.column] if self._card else [])]
        spellings = {name_key(name): name for name in self._needed}
        self.kept: dict[str, str] = {}
        for name in dict.fromkeys(keep):
            title = name
            while title in self._outputs or title in self.kept or (title != name and title in keep):
                title = f"input_{title}"
            self.kept[title] = name
        # A file's one spelling of a name goes to the model's column, so the copy may have to come from there.
        self._twins = {name: spellings.get(name_key(name), name) for name in keep if name not in self._needed}

    def __iter__(self) -> Iterator[ScoredBatch]:
        wanted = [*self._needed, *(name for name, twin in self._twins.items() if twin == name)]
        for chunk in read_parts(self._source, wanted, self._read):
            self._columns |= dict.fromkeys(chunk.columns or (name for row in chunk.rows for name in row))
            if chunk.columns is not None:
                self._require_kept(chunk.origin)
            kept = [_column(chunk, self._stored_name(name)) for name in self.kept.values()]
            labels = _column(chunk, self._card.label.column) if self._is_labelled() and self._card else []
            labels = labels if isinstance(labels, list) else labels.to_pylist()
            start = 0
            for batch in batches(chunk, self._model.signature):
                part = slice(start, start := start + batch.rows)
                arrays = self._run(batch, chunk, part)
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
        for name in self._model.signature.positions:
            if name not in self._columns:
                yield f"no row has {show(name)}, so it was scored as missing"
        yield from self._unknowns.warnings()
        if self._card:
            yield from self._card.warnings()

    def _read(self, path: Path, wanted: Sequence[str]) -> Iterator[Chunk]:
        if path.suffix.lower() not in (".parquet", ".pq") or not path.is_file():
            return iter_chunks(path, wanted, self._encoding)
        from rawmodel.readers.arrow_batches import read_batches

        return read_batches(path, wanted, BATCH_ROWS, also=list(self._twins))

    def _is_labelled(self) -> bool:
        return self._card is not None and self._card.label.column in self._columns

    def _stored_name(self, name: str) -> str:
        return name if name in self._columns else self._twins.get(name, name)

    def _require_kept(self, place: str) -> None:
        for name in self.kept.values():
            if self._stored_name(name) not in self._columns:
                raise no_such_column(name, self._columns, place)

    def _run(self, batch: Batch, chunk: Chunk, part: slice) -> Arrays:
        try:
            arrays, unknown = self._model.run(batch)
        except ModelError:
            signature = self._model.signature
            for index, row in enumerate(clean_chunk(chunk, signature)[part], part.start):
                try:
                    self._model.run(signature.collate([row]))
                except ModelError as failure:
                    raise ModelError(f"{chunk.place(index)}: {failure}") from None
            raise
        if error := find_non_finite(self._model.manifest.outputs, arrays, chunk.numbers[part]):
            raise ModelError(f"{chunk.origin}: {error}".replace(" for row ", f" for {chunk.unit} "))
        self._unknowns.add(batch, unknown)
        self.rows += batch.rows
        return arrays


def batches(chunk: Chunk, signature: Signature) -> Iterator[Batch]:
    """A chunk's tensors in order, cut so that few rows are padded to a long one's length."""
    batch = chunk.rows.collate(signature) if hasattr(chunk.rows, "collate") else None
    if batch is None:
        rows = clean_chunk(chunk, signature)
        for start in range(0, len(rows), BATCH_ROWS):
            yield from _row_batches(rows[start : start + BATCH_ROWS], signature)
    elif _fits(batch.rows, _longest(batch, signature)):
        yield batch
    else:
        for half in (slice(batch.rows // 2), slice(batch.rows // 2, None)):
            yield from batches(replace(chunk, rows=chunk.rows[half], numbers=chunk.numbers[half]), signature)


def _row_batches(rows: Sequence[Row], signature: Signature) -> Iterator[Batch]:
    if _fits(len(rows), signature.cost(rows).longest):
        yield signature.collate(rows)
    else:
        yield from _row_batches(rows[: len(rows) // 2], signature)
        yield from _row_batches(rows[len(rows) // 2 :], signature)


def _fits(rows: int, longest: int) -> bool:
    return rows == 1 or rows * longest <= MOST_PADDED_VALUES


def _longest(batch: Batch, signature: Signature) -> int:
    padded = (each for each in signature.features if isinstance(each, ListFeature) and each.padded)
    sizes = (np.diff(batch.tensors[each.offsets_tensor]).max(initial=0) * each.item_values for each in padded)
    return int(max(sizes, default=0))


def _column(chunk: Chunk, name: str) -> Any:
    """An Arrow array where the chunk has one, or else a list."""
    if hasattr(chunk.rows, "columns") and name in chunk.rows.columns.column_names:
        return chunk.rows.columns.column(name)
    return [row.get(name) for row in chunk.rows]
