"""Running one batch, from its columns to its replies, so that a request which the model cannot take fails alone."""

import asyncio
import logging
import threading
from collections.abc import Callable, Sequence
from itertools import groupby
from operator import attrgetter
from queue import SimpleQueue
from time import monotonic

import msgspec
import numpy as np

from rawserve._core import Columns, all_finite
from rawserve.artifact.errors import ModelError, OutOfMemoryError
from rawserve.artifact.model import Model
from rawserve.artifact.predictions import Arrays, find_non_finite
from rawserve.artifact.warm_up import example_rows
from rawserve.serving.batching.queue import Part, is_scan, request_of
from rawserve.serving.errors import UnavailableError
from rawserve.serving.jobs import Answer, Job, ResponseEncoder
from rawserve.signature.batch import Batch
from rawserve.signature.reader import Reader

log = logging.getLogger("rawserve")

_ENCODER = attrgetter("encoder")


class Run(msgspec.Struct):
    """One call of the model. `answers` has a body or an error for each job; `batch` is None if the call failed."""

    jobs: list[Job]
    answers: list[Answer | Exception]
    collate_s: float = 0.0
    infer_s: float = 0.0
    encode_s: float = 0.0
    batch: Batch | None = None
    unknown: Sequence[int] = ()
    output_values: int = 0
    arrays: Arrays = ()


class Collated(msgspec.Struct):
    batch: Batch
    seconds: float


def _failed_run(jobs: list[Job], error: Exception) -> Run:
    return Run(jobs, [error.with_traceback(None)] * len(jobs))


class Runner:
    """Runs one batch at a time. `fault` is set while the session fails on a row that it once ran."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._good_row: Columns | None = None
        if model.warm:
            self._good_row = Reader(model.signature).read_rows(example_rows(model)[:1])
        self.fault: str | None = None

    def collate(self, jobs: list[Job]) -> Collated:
        """Safe on any thread."""
        started = monotonic()
        if isinstance(part := jobs[0], Part) and part.batch is not None:
            return Collated(part.batch, 0.0)
        batch = self._model.signature.collate_for_session(*[job.columns for job in jobs])
        return Collated(batch, monotonic() - started)

    def attempt(self, jobs: list[Job]) -> Run | None:
        """One call of the model and no more. After a failure, `run` must find the cause, which may take long."""
        try:
            return self._run(jobs)
        except Exception:
            return None

    def run(self, jobs: list[Job], collated: Collated | None = None) -> list[Run]:
        """Never raises. With no jobs, only checks the session."""
        try:
            return self._run_or_isolate(jobs, collated)
        except MemoryError:
            return [_failed_run(jobs, OutOfMemoryError())]
        except Exception as error:
            log.error("a batch failed outside the model with %s", type(error).__name__)
            return [_failed_run(jobs, ModelError(f"the batch failed with {type(error).__name__}"))]

    def _run_or_isolate(self, jobs: list[Job], collated: Collated | None) -> list[Run]:
        if any(request_of(job).finished for job in jobs):
            jobs, collated = [job for job in jobs if not request_of(job).finished], None
        if jobs:
            try:
                return [self._run(jobs, collated)]
            except ModelError as error:
                if self._session_works():
                    return self._isolate(jobs, error)
        elif self._session_works():
            return []
        return [_failed_run(jobs, UnavailableError("the model's session is failing; retry later"))]

    def _session_works(self) -> bool:
        try:
            if self._good_row:
                self._model.run(self._model.signature.collate_for_session(self._good_row))
            self.fault = None
        except ModelError as error:
            self.fault = str(error)
        return self.fault is None

    def _isolate(self, jobs: list[Job], error: ModelError) -> list[Run]:
        """Run each half again: 2 log2(n) retries for one guilty request among n, and never more than 2n."""
        if len(jobs) == 1:
            return [_failed_run(jobs, error)]
        runs = []
        for half in (jobs[: len(jobs) // 2], jobs[len(jobs) // 2 :]):
            try:
                runs.append(self._run(half))
            except ModelError as half_error:
                runs += self._isolate(half, half_error)
        return runs

    def _run(self, jobs: list[Job], collated: Collated | None = None) -> Run:
        collated = collated or self.collate(jobs)
        started, batch = monotonic(), collated.batch
        if isinstance(part := jobs[0], Part) and (explanations := part.split.whole.encoder.explanations) is not None:
            result = self._model.explain(batch, part.columns)
            explanations.update(zip(part.positions.tolist(), result.explained, strict=True))
        else:
            result = self._model.run(batch)
        ran, arrays, self.fault = monotonic(), result.arrays, None
        if self._good_row is None:
            self._good_row = jobs[0].columns.take(np.zeros(1, np.int64))
        answers = encode_replies(jobs, arrays)
        if not all_finite(arrays):
            self._refuse_non_finite(jobs, arrays, answers)
        output_values = sum([array.size for array in arrays])
        times = collated.seconds, ran - started, monotonic() - ran
        return Run(jobs, answers, *times, batch, result.unknown, output_values, arrays)

    def _refuse_non_finite(self, jobs: list[Job], arrays: Arrays, answers: list[Answer | Exception]) -> None:
        first = 0
        for at, job in enumerate(jobs):
            own = [array[first : first + job.rows] for array in arrays]
            positions = job.positions if isinstance(job, Part) else None
            unit = "item" if is_scan(jobs) else "row"
            answers[at] = find_non_finite(self._model.manifest.outputs, own, positions, unit) or answers[at]
            first += job.rows


def encode_replies(jobs: list[Job], arrays: Arrays) -> list[Answer | Exception]:
    encoder = jobs[0].encoder
    if len(counts := [job.rows for job in jobs if job.encoder is encoder]) == len(jobs):
        return _encode_alike(encoder, arrays, counts)
    answers: list[Answer | Exception] = []
    first = 0
    for encoder, alike in groupby(jobs, _ENCODER):
        counts = [job.rows for job in alike]
        last = first + sum(counts)
        answers += _encode_alike(encoder, [array[first:last] for array in arrays], counts)
        first = last
    return answers


def _encode_alike(encoder: ResponseEncoder, arrays: Arrays, counts: list[int]) -> list[Answer | Exception]:
    try:
        return [*encoder.encode(arrays, counts)]
    except Exception as error:
        return [error] * len(counts)


def hand_out_copies(run: Run, answered: list[Job]) -> None:
    first, unanswered = 0, set(run.jobs).difference(answered) if len(answered) < len(run.jobs) else ()
    for job in run.jobs:
        rows, sent, job.sent = len(job.columns), job.sent, None
        if rows and sent is not None and job not in unanswered:
            for observe in sent.observers:
                observe(job, sent, run.arrays, first, rows)
        first += rows


class ModelThread:
    """Runs batches in order, and calls `on_done` on the event loop with the runs of each."""

    def __init__(self, runner: Runner, on_done: Callable[[list[Run]], None]) -> None:
        self._loop = asyncio.get_running_loop()
        self._inbox: SimpleQueue[tuple[list[Job], Collated | None] | None] = SimpleQueue()
        # A daemon, so that a run which never returns cannot keep the process from exiting.
        threading.Thread(target=self._work, args=(runner, on_done), name="rawserve-model", daemon=True).start()

    def start(self, jobs: list[Job], collated: Collated | None) -> None:
        self._inbox.put((jobs, collated))

    def stop(self) -> None:
        self._inbox.put(None)

    def _work(self, runner: Runner, on_done: Callable[[list[Run]], None]) -> None:
        while (batch := self._inbox.get()) is not None:
            try:
                self._loop.call_soon_threadsafe(on_done, runner.run(*batch))
            except RuntimeError:  # The loop has closed.
                return
            del batch
