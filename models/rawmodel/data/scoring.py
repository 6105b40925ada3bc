"""Scoring a file with a saved model, by the same steps as the service."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from rawmodel.data.chunks import Chunk, no_such_column
from rawmodel.data.cleaning import clean_chunk
from rawmodel.data.sources import iter_chunks
from rawserve.artifact.errors import ModelError
from rawserve.artifact.model import Model
from rawserve.artifact.predictions import Arrays, find_non_finite
from rawserve.signature.errors import show
from rawserve.signature.lists import ListFeature

_BATCH_ROWS = 1024
_NOTABLE_RISE = 0.3


class Scoring:
    """Iterate for the outputs, a batch at a time and in the file's order; then read `rows` and `warnings`."""

    def __init__(self, model: Model, path: Path, encoding: str) -> None:
        self.rows = 0
        self._model, self._path, self._encoding = model, path, encoding
        self._columns: dict[str, None] = {}
        self._values: Counter[str] = Counter()
        self._unknown: Counter[str] = Counter()

    def __iter__(self) -> Iterator[Arrays]:
        names = list(self._model.signature.positions)
        for chunk in iter_chunks(self._path, names, self._encoding):
            self._columns |= dict.fromkeys(chunk.columns or (name for row in chunk.rows for name in row))
            yield from self._score(chunk)
        if self.rows and self._columns.keys().isdisjoint(names):
            raise no_such_column(names[0], self._columns, str(self._path))

    def warnings(self) -> Iterator[str]:
        if not self.rows:
            yield f"{self._path} has no rows"
            return
        for name in self._model.signature.positions:
            if name not in self._columns:
                yield f"no row has {show(name)}, so it was scored as missing"
        for name, usual in self._model.manifest.validation_unknown_rates.items():
            if (rate := self._unknown[name] / max(self._values[name], 1)) > usual + _NOTABLE_RISE:
                yield f"{rate:.0%} of the values of {show(name)} are unknown, against {usual:.0%} in validation"

    def _score(self, chunk: Chunk) -> Iterator[Arrays]:
        signature, manifest = self._model.signature, self._model.manifest
        rows = clean_chunk(chunk, signature)
        for start in range(0, len(rows), _BATCH_ROWS):
            batch = signature.collate(rows[start : start + _BATCH_ROWS])
            arrays, unknown = self._model.run(batch)
            if error := find_non_finite(manifest.outputs, arrays, range(self.rows + 1, self.rows + 1 + len(arrays[0]))):
                raise ModelError(f"{self._path}: {error}")
            for name, count in zip(manifest.counted, unknown, strict=True):
                position = signature.positions[name]
                feature = signature.features[position]
                self._unknown[name] += count
                if isinstance(feature, ListFeature):
                    self._values[name] += len(batch.tensors[feature.values_tensor])
                else:
                    self._values[name] += batch.rows - batch.missing[position]
            self.rows += batch.rows
            yield arrays
