"""The queue in front of one model version, and the thread that runs it."""

import asyncio
import logging
import threading
from collections import deque
from operator import itemgetter
from queue import SimpleQueue
from time import monotonic

import numpy as np

from rawserve.artifact.errors import ModelError
from rawserve.artifact.model import Model
from rawserve.artifact.predictions import Arrays
from rawserve.serving.errors import UnavailableError
from rawserve.serving.jobs import BatchLimits, Job, Part, take_batch
from rawserve.serving.metrics import ModelMetrics
from rawserve.serving.runs import Run, failed_run, run_isolated

log = logging.getLogger("rawserve")


class Batcher:
    """Runs at once when the model is idle, and gathers while it is busy.

    Only `_work` runs on the model's thread. All else is for the event loop's, so there is no lock.
    """

    def __init__(self, model: Model, limits: BatchLimits, metrics: ModelMetrics) -> None:
        self._model = model
        self._limits = limits
        self._metrics = metrics
        self._features = metrics.for_features(model)
        self._loop = asyncio.get_running_loop()
        self._pending: deque[Job] = deque()
        self._queued_rows = self._queued_values = 0
        self._running: list[Part] = []
        self._wake: asyncio.Handle | None = None
        self._retired = False
        self._inbox: SimpleQueue[list[Part] | None] = SimpleQueue()
        # A daemon, so that a run which never returns cannot keep the process from exiting.
        threading.Thread(target=self._work, name="rawserve-model", daemon=True).start()

    def check_room(self) -> None:
        """Refuse when the queue is full. The request that fills it is let in whole, so that size starves no one."""
        if self._queued_rows >= self._limits.max_queue_rows:
            raise UnavailableError(f"overloaded: {self._queued_rows} rows are waiting (--max-queue-rows); retry later")
        if self._queued_values >= self._limits.max_queue_values:
            raise UnavailableError(
                f"overloaded: {self._queued_values} values are waiting (--max-queue-values); retry later"
            )

    def submit(self, job: Job) -> None:
        self._pending.append(job)
        self._count(job.waiting.rows, job.waiting.values)
        if self._running:
            return
        if self._wake is None:
            # After this turn of the loop, so that requests which arrived together run together.
            self._wake = self._loop.call_soon(self._dispatch)
        elif self._limits.max_wait_ms and self._is_full():
            self._wake.cancel()
            self._wake = self._loop.call_soon(self._dispatch)

    def retire(self) -> None:
        """Finish what is queued, then let go of the model. Nothing may be submitted after this."""
        self._retired = True
        if not self._running and not self._pending:
            self._inbox.put(None)

    def _is_full(self) -> bool:
        return not self._limits.hold(self._queued_rows + 1, self._queued_values + 1, 0)

    def _count(self, rows: int, values: int) -> None:
        self._queued_rows += rows
        self._queued_values += values
        self._metrics.queue_rows[0] += rows

    def _dispatch(self) -> None:
        self._wake = None
        if not self._pending:
            if self._retired:
                self._inbox.put(None)
            return
        if self._limits.max_wait_ms and not self._is_full():
            wait_s = self._pending[0].queued_at + self._limits.max_wait_ms / 1000 - monotonic()
            if wait_s > 0:
                self._wake = self._loop.call_later(wait_s, self._dispatch)
                return
        self._running = parts = take_batch(self._pending, self._limits)
        self._count(-sum(part.stop - part.start for part in parts), -sum(part.values for part in parts))
        self._inbox.put(parts)

    def _work(self) -> None:
        while (parts := self._inbox.get()) is not None:
            try:
                runs = run_isolated(self._model, parts)
            except Exception as error:
                log.error("a batch failed outside the model with %s", type(error).__name__)
                runs = [failed_run(parts, ModelError(f"the batch failed with {type(error).__name__}"))]
            try:
                self._loop.call_soon_threadsafe(self._deliver, runs)
            except RuntimeError:  # The loop has closed.
                return
            del parts, runs

    def _deliver(self, runs: list[Run]) -> None:
        self._running = []
        for run in runs:
            if run.batch is not None:
                self._features.record(run.batch, run.unknown)
            for (job, start, stop, _), answer in zip(run.parts, run.answers, strict=True):
                if job.finished:
                    continue
                job.collate_s += run.collate_s
                job.infer_s += run.infer_s
                if isinstance(answer, Exception) or stop - start == len(job.rows):
                    self._finish(job, answer)
                    continue
                job.pieces.append((start, answer))
                job.unanswered -= stop - start
                if not job.unanswered:
                    self._finish(job, _join(job.pieces))
        self._dispatch()

    def _finish(self, job: Job, answer: Arrays | Exception) -> None:
        job.finished = True
        if job.taken < len(job.rows):
            self._pending.remove(job)
            self._count(-job.waiting.rows, -job.waiting.values)
        job.on_done(job, answer)


def _join(pieces: list[tuple[int, Arrays]]) -> Arrays | Exception:
    columns = zip(*(arrays for _, arrays in sorted(pieces, key=itemgetter(0))), strict=True)
    try:
        return [np.concatenate(column) for column in columns]
    except ValueError:
        return ModelError("the shape of an output changes from batch to batch; send fewer rows a request")
