"""Comparing a compiled file with the one that went in, on made-up rows and on the user's."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from time import perf_counter
from typing import Any

import numpy as np

from rawmodel.compiling.items import Items
from rawmodel.errors import ExportError
from rawserve._core import Columns
from rawserve.artifact.errors import ModelError
from rawserve.artifact.manifest import Probe
from rawserve.artifact.model import Model
from rawserve.artifact.predictions import Arrays
from rawserve.artifact.warm_up import example_rows
from rawserve.signature.batch import Batch
from rawserve.signature.cutting import BatchLimits, cut
from rawserve.signature.errors import InputError
from rawserve.signature.reader import Reader
from rawserve.signature.samples import Row, RowMaker, RowStyle

AGREEMENT = 1e-5
TIMED_ROWS = 500
_TYPICAL = RowStyle(lengths=(10, 40), known=0.8)
_SAMPLES = (
    (7, _TYPICAL),
    (5, RowStyle(lengths=(0, 3), known=0.7, missing=0.2)),
    (4, RowStyle(lengths=(1, 2))),
    (3, RowStyle(lengths=(0, 0))),
    (2, RowStyle(lengths=(200, 300))),
)
"""Rows and styles. Lists of very different lengths show which sizes follow from them."""
_SAMPLED_KEYS = 50


class _SourceError(ExportError):
    """The file that went in fails, so there is nothing to compare with."""


class Check:
    """Judges files against `source`. Once a file has the catalogue, the source gets each key's row from `items`."""

    def __init__(self, source: Model, context: Sequence[str], items: Items | None, most: float = AGREEMENT) -> None:
        self._source, self._context, self._items, self._most = source, context, items, most

    def samples(self, model: Model) -> list[Columns]:
        reader = Reader(model.signature)
        return [reader.read_rows(rows) for rows in self._made_up(model)]

    def on_made_up_rows(self, model: Model) -> float:
        """The largest difference. Requests share each batch, with their context apart and in their rows."""
        reader, worst = Reader(model.signature), 0.0
        for rows in self._made_up(model):
            whole, first, last = reader.read_rows(rows), self._request(reader, rows), self._request(reader, rows[::-1])
            one, other = reader.read_rows([{}] * 3, rows[0]), reader.read_rows([{}] * 2, rows[-1])
            for parts in ([whole], [one, other], [first], [first, whole, last], [one, last]):
                with suppress(_SourceError):  # Another row's context may not suit a row. The first two have none such.
                    worst = max(worst, self._compare(model, parts, "made-up rows"))
        return worst

    def on_rows(self, model: Model, chunks: Iterable[Columns]) -> tuple[int, float]:
        """How many rows there were, and the largest difference."""
        rows, worst = 0, 0.0
        for chunk in chunks:
            for piece in cut(chunk, BatchLimits(max_rows=len(chunk))):
                what = f"one of the rows {rows + 1:,} to {rows + len(chunk):,} of the check"
                worst = max(worst, self._compare(model, [piece.columns], what))
            rows += len(chunk)
        if not rows:
            raise InputError("the check has no rows")
        return rows, worst

    def seconds(self, model: Model) -> float:
        """That the graph takes for one request with a context."""
        rows = next(self._made_up(model))
        request = self._request(Reader(model.signature), [rows[at % len(rows)] for at in range(TIMED_ROWS)])
        batch, times = model.signature.collate_for_session(request), list[float]()
        while len(times) < 20 and sum(times) < 0.3:
            began = perf_counter()
            model.run(batch)
            times.append(perf_counter() - began)
        return min(times)

    def probe(self, model: Model, leeway: float) -> Probe:
        """Rows with finite answers, and their float outputs, which another processor may miss by `leeway` more."""
        reader, outputs = Reader(model.signature), model.manifest.outputs

        def floats(rows: list[Row]) -> dict[str, Any]:
            arrays = model.run(model.signature.collate(reader.read_rows(rows))).arrays
            return {
                output.name: array for output, array in zip(outputs, arrays, strict=True) if array.dtype.kind == "f"
            }

        short = [row for rows in self._made_up(model, _SAMPLES[2:0:-1]) for row in rows]
        rows = [row for row in short if all(np.isfinite(array).all() for array in floats([row]).values())][:6]
        answers = floats(rows) if rows else {}
        scale = max((float(np.abs(array).max(initial=1)) for array in answers.values()), default=1)
        recorded = {name: array.tolist() for name, array in answers.items()}
        return Probe(rows=rows, outputs=recorded, atol=1e-4 * scale + leeway)

    def _made_up(self, model: Model, styles: Sequence[tuple[int, RowStyle]] = _SAMPLES) -> Iterator[list[Row]]:
        """Only rows that the source takes. A wrapped graph may need lists of equal lengths, or refuse an empty one."""
        features, known, is_any = model.signature.features, dict(self._source.known_keys), False
        if self._items and model.manifest.catalogue:
            known[self._items.key.name] = [self._items.spelt[:: -(-len(self._items) // _SAMPLED_KEYS)]]
        for count, style in styles:
            for equal_lengths in (False, True):
                rows = RowMaker(features, known, equal_lengths=equal_lengths).rows(count, style)
                with suppress(ModelError, InputError):
                    self._expected(model, [Reader(model.signature).read_rows(rows)])
                    is_any = True
                    break
            else:
                continue
            yield rows
        if not is_any:
            if model.manifest.catalogue:
                raise ExportError("the model refuses every made-up row, so the catalogue cannot be checked")
            yield example_rows(self._source)

    def _request(self, reader: Reader, rows: list[Row]) -> Columns:
        """With the first row's context for all."""
        context = {name: value for name, value in rows[0].items() if name in self._context}
        return reader.read_rows([{at: x for at, x in row.items() if at not in self._context} for row in rows], context)

    def _expected(self, model: Model, parts: Sequence[Columns]) -> Arrays:
        """The source gets every feature for every row."""
        batch = model.signature.collate(*parts)
        tensors = dict(batch.tensors)
        if self._items and model.keys:
            tensors |= self._items.signature.collate(self._items.take(tensors.pop(model.keys.feature.tensor))).tensors
        nothing = [0] * len(self._source.signature.features)
        return self._source.run(Batch(batch.rows, tensors, nothing, nothing)).arrays

    def _compare(self, model: Model, parts: Sequence[Columns], what: str) -> float:
        try:
            expected = self._expected(model, parts)
        except (ModelError, InputError) as error:
            raise _SourceError(f"the model that went in fails on {what}: {error}") from None
        worst, found = 0.0, model.run(model.signature.collate_for_session(*parts)).arrays
        for output, got, wanted in zip(model.manifest.outputs, found, expected, strict=True):
            if (difference := _difference(got, wanted)) > self._most:
                by = "" if np.isinf(difference) else f" by {difference:.2g}"
                raise ExportError(
                    f"output {output.name!r} differs{by} on {what}; do the model's rows affect each other?"
                )
            worst = max(worst, difference)
        return worst


def _difference(got: Any, wanted: Any) -> float:
    """Relative to the largest value, once that is past 1, since rounding follows the size of what was summed."""
    if got.shape != wanted.shape or wanted.dtype.kind != "f":
        return 0.0 if np.array_equal(got, wanted) else np.inf
    if not np.array_equal(finite := np.isfinite(wanted), np.isfinite(got)):
        return np.inf
    return float(np.abs(got[finite] - wanted[finite]).max(initial=0) / np.abs(wanted[finite]).max(initial=1))
