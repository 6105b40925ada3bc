"""Comparing a standalone file, as stock ONNX Runtime runs it, with the model that it was made from."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from rawmodel.compiling.check import AGREEMENT
from rawmodel.compiling.standalone.inputs import for_files
from rawmodel.compiling.standalone.spellings import may_differ
from rawmodel.errors import ExportError
from rawmodel.readers.chunks import Chunk
from rawmodel.readers.cleaning import clean_chunk
from rawserve._core import Columns
from rawserve.artifact.classifier_outputs import conversions
from rawserve.artifact.errors import ModelError
from rawserve.artifact.model import Model
from rawserve.artifact.session import runtime_message
from rawserve.signature.batch import Signature
from rawserve.signature.cutting import BatchLimits, cut
from rawserve.signature.errors import InputError, show
from rawserve.signature.features import Feature, Tensors
from rawserve.signature.lists import Text
from rawserve.signature.reader import Reader
from rawserve.signature.samples import Row

_SHOWN_ROWS, _FATAL_ONLY = 3, 4


class _RunError(ExportError):
    """The standalone file fails on a batch."""


class StockCheck:
    """The source gets rows through the core, and the file at `path` gets them as a program would feed them."""

    def __init__(self, source: Model, fed: Sequence[Feature], path: Path) -> None:
        self._source, self._fed, self._reader = source, Signature(fed), Reader(source.signature)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, _FATAL_ONLY
        try:
            self._session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        except Exception as error:  # Its exceptions share no base class.
            raise ExportError(f"--standalone gives a graph that does not load: {runtime_message(error)}") from None

    def feed(self, rows: list[Row]) -> Tensors:
        return self._fed.collate(Reader(self._fed).read_rows(rows)).tensors

    def run(self, tensors: Tensors) -> list[Any]:
        try:
            return list(self._session.run([output.tensor for output in self._source.manifest.outputs], tensors))
        except Exception as error:  # Its exceptions share no base class.
            raise _RunError(f"the standalone file fails: {runtime_message(error)}") from None

    def on_made_up_rows(self, batches: Iterable[list[Row]]) -> float:
        """The largest difference."""
        worst = float(max(self._of_rows(each).max() for rows in batches for each in (rows, rows[:1])))
        if worst > AGREEMENT:
            raise ExportError(f"the standalone file differs by {worst:.2g} on made-up rows")
        return worst

    def on_awkward_rows(self, feature: Feature, rows: Iterable[Row]) -> tuple[list[Row], list[Row]]:
        """The rows that agree, and those that differ in a way that no graph can mend. Any other is an error."""
        taken = [row for row in rows if self._is_taken(feature, row)]
        try:
            pairs = list(zip(taken, self._of_rows(taken), strict=True)) if taken else []
        except (ModelError, InputError, _RunError):  # One row spoils the batch.
            pairs = [(row, apart) for row in taken if (apart := self._of_row(row)) is not None]
        differing = [row for row, apart in pairs if apart > AGREEMENT]
        for row in differing:
            if not _is_excused(feature, row):
                raise ExportError(f"feature {feature.name!r}: the standalone file differs on {show(row[feature.name])}")
        return [row for row, apart in pairs if apart <= AGREEMENT], differing

    def on_rows(self, chunks: Iterable[Chunk]) -> tuple[int, float]:
        """How many rows there were, and the largest difference."""
        features = self._source.signature.features
        fed, rows, worst = Signature(for_files(features, self._fed.features)), 0, 0.0
        differing, places = 0, list[str]()
        for chunk in chunks:
            columns, sent = clean_chunk(chunk, self._source.signature), clean_chunk(chunk, fed)
            apart, texts = np.zeros(len(columns)), self._cells_of_text(chunk)
            for piece, positions in cut(columns, BatchLimits()):
                tensors = fed.collate(sent.take(positions)).tensors | {at: x[positions] for at, x in texts.items()}
                apart[positions] = self._differences(piece, tensors)
            found = np.flatnonzero(apart > AGREEMENT).tolist()
            places += [
                f"{chunk.place(at)}{_suspects(features, chunk, at)}" for at in found[: _SHOWN_ROWS - len(places)]
            ]
            rows, differing, worst = rows + len(columns), differing + len(found), max(worst, apart.max(initial=0))
        if not rows:
            raise InputError("the check has no rows")
        if differing:
            head = f"{differing:,} of {rows:,} rows differ in the standalone file, by up to {worst:.2g}, such as:"
            raise ExportError("\n  ".join([head, *places]))
        return rows, worst

    def _cells_of_text(self, chunk: Chunk) -> Tensors:
        """A text is fed as a category is, but a category's cell `12.0` would be read as `12`."""
        pairs = zip(self._source.signature.features, self._fed.features, strict=True) if chunk.untyped else ()
        return {
            fed.tensor: np.array([(cell or "").strip() for cell in chunk.column(fed.name).values()], object)
            for feature, fed in pairs
            if isinstance(feature, Text)
        }

    def _is_taken(self, feature: Feature, row: Row) -> bool:
        """By the source. If it refuses the row, so must the file, unless the doubt is of a long code's `.0`."""
        try:
            self._reader.read_rows([row])
        except InputError as refusal:
            with suppress(InputError, _RunError):
                self.run(self.feed([row]))
                if refusal.code != "rounded_id" and not _is_excused(feature, row):
                    raise ExportError(f"the standalone file answers a row that the model refuses: {refusal}") from None
            return False
        return True

    def _of_row(self, row: Row) -> float | None:
        """None if the source's graph fails on it."""
        try:
            return float(self._of_rows([row]).item())
        except (ModelError, InputError):
            return None
        except _RunError:
            return np.inf

    def _of_rows(self, rows: list[Row]) -> NDArray[np.float64]:
        return self._differences(self._reader.read_rows(rows), self.feed(rows))

    def _differences(self, columns: Columns, tensors: Tensors) -> NDArray[np.float64]:
        """The largest of each row."""
        expected, found = self._source.run(self._source.signature.collate(columns)).arrays, self.run(tensors)
        for position, convert in conversions(self._source.manifest.outputs):
            found[position] = convert(found[position])
        return np.asarray(np.max([_apart(*pair) for pair in zip(found, expected, strict=True)], axis=0))


def _apart(found: NDArray[Any], wanted: NDArray[Any]) -> NDArray[np.float64]:
    """For each row. Past 1, it is a share of the value."""
    if found.shape != wanted.shape:
        return np.full(len(wanted), np.inf)
    is_same = (found == wanted) | ((found != found) & (wanted != wanted))
    apart = np.full(wanted.shape, np.inf)
    if wanted.dtype.kind == "f":
        with np.errstate(invalid="ignore"):
            apart = np.nan_to_num(abs(found.astype(float) - wanted) / np.maximum(abs(wanted), 1), nan=np.inf)
    return np.asarray(np.where(is_same, 0.0, apart).reshape(len(wanted), -1).max(1, initial=0))


def _doubtful(feature: Feature, value: Any) -> list[str]:
    values = value if isinstance(value, list) else [value]
    return [each for each in values if isinstance(each, str) and may_differ(feature, each)]


def _is_excused(feature: Feature, row: Row) -> bool:
    return bool(_doubtful(feature, row[feature.name]))


def _suspects(features: Sequence[Feature], chunk: Chunk, index: int) -> str:
    found = ((each.name, _doubtful(each, chunk.column(each.name).values()[index])) for each in features)
    named = ", ".join(f"{name} {show(strings[0])}" for name, strings in found if strings)
    return named and f": no operator applies NFC, or lowers \u0130 and \u03a3 as Unicode does ({named})"
