"""Running one batch so that a request which the model cannot take fails alone."""

import logging
from time import monotonic
from typing import NamedTuple

from rawserve.artifact.errors import ModelError
from rawserve.artifact.loading import example_rows
from rawserve.artifact.model import Model
from rawserve.artifact.predictions import Arrays, find_non_finite
from rawserve.serving.errors import UnavailableError
from rawserve.serving.jobs import Part
from rawserve.signature.batch import Batch, Row
from rawserve.signature.rows import RowReader

log = logging.getLogger("rawserve")


class Run(NamedTuple):
    """One call of the model. `answers` has an entry for each part; `batch` is None if the call failed."""

    parts: list[Part]
    answers: list[Arrays | Exception]
    batch: Batch | None
    unknown: list[int]
    collate_s: float
    infer_s: float


class Collated(NamedTuple):
    batch: Batch
    seconds: float


def _failed_run(parts: list[Part], error: Exception) -> Run:
    return Run(parts, [error] * len(parts), None, [], 0.0, 0.0)


class Runner:
    """One batch at a time. `fault` is set while the session fails on a row that it once ran."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._good_row: list[Row] = RowReader(model.signature).read_rows(example_rows(model)[:1]) if model.warm else []
        self.fault: str | None = None

    def collate(self, parts: list[Part]) -> Collated:
        """Safe on any thread."""
        started = monotonic()
        rows: list[Row] = []
        for job, start, stop, _ in parts:
            rows += job.rows[start:stop]
        return Collated(self._model.signature.collate(rows), monotonic() - started)

    def run(self, parts: list[Part], collated: Collated | None = None) -> list[Run]:
        """Never raises. With no parts, only checks the session."""
        try:
            return self._run_or_isolate(parts, collated)
        except Exception as error:
            log.error("a batch failed outside the model with %s", type(error).__name__)
            return [_failed_run(parts, ModelError(f"the batch failed with {type(error).__name__}"))]

    def _run_or_isolate(self, parts: list[Part], collated: Collated | None) -> list[Run]:
        if collated and any(part.job.finished for part in parts):
            parts, collated = [part for part in parts if not part.job.finished], None
        if parts:
            try:
                runs = [self._run(parts, collated)]
            except ModelError as error:
                if self._session_works():
                    return self._isolate(parts, error)
            else:
                self.fault = None
                return runs
        elif self._session_works():
            return []
        return [_failed_run(parts, UnavailableError("the model's session is failing; retry later"))]

    def _session_works(self) -> bool:
        try:
            if self._good_row:
                self._model.run(self._model.signature.collate(self._good_row))
            self.fault = None
        except ModelError as error:
            self.fault = str(error)
        return self.fault is None

    def _isolate(self, parts: list[Part], error: ModelError) -> list[Run]:
        """Run each half again: 2 log2(n) retries for one guilty request among n, and never more than 2n."""
        if len(parts) == 1:
            return [_failed_run(parts, error)]
        runs = []
        for half in (parts[: len(parts) // 2], parts[len(parts) // 2 :]):
            try:
                runs.append(self._run(half))
            except ModelError as half_error:
                runs += self._isolate(half, half_error)
        return runs

    def _run(self, parts: list[Part], collated: Collated | None = None) -> Run:
        batch, collate_s = collated or self.collate(parts)
        model, started = self._model, monotonic()
        arrays, unknown = model.run(batch)
        infer_s = monotonic() - started
        self._good_row = self._good_row or [parts[0].job.rows[parts[0].start]]
        outputs = model.manifest.outputs
        all_finite = find_non_finite(outputs, arrays) is None
        answers: list[Arrays | Exception] = []
        first = 0
        for job, start, stop, _ in parts:
            last = first + stop - start
            own = [array[first:last] for array in arrays]
            answers.append(own if all_finite else find_non_finite(outputs, own, job.numbers[start:stop]) or own)
            first = last
        return Run(parts, answers, batch, unknown, collate_s, infer_s)
