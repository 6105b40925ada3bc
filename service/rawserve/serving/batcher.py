"""The queue in front of one model version."""

import asyncio
import logging
import math
from collections import deque
from time import monotonic, thread_time

from rawserve.artifact.model import Model
from rawserve.artifact.predictions import Arrays
from rawserve.serving.errors import DeadlineError, UnavailableError
from rawserve.serving.jobs import BatchLimits, Job, Part, take_batch
from rawserve.serving.metrics import FeatureMetrics, ModelMetrics
from rawserve.serving.model_thread import ModelThread
from rawserve.serving.pace import WAIT_S, Pace, Way
from rawserve.serving.runs import Run, Runner

log = logging.getLogger("rawserve")

_RECHECK_S = 1.0
_AHEAD_ROWS = 256
"""From here, collating a batch takes about as long as a card's fixed cost for one."""
_REFUSING_S, _GIVE_WAY_S = 0.002, 0.002


class Batcher:
    """Runs at once when the model is idle, and gathers while it is busy.

    On a GPU, the next batch is collated while one runs. For the event loop's thread only, so there is no lock.
    """

    def __init__(self, model: Model, limits: BatchLimits, metrics: ModelMetrics) -> None:
        self.running_since: float | None = None
        self.failing_since: float | None = None
        self._runner = Runner(model)
        self._limits = limits
        self._metrics = metrics
        self._features = FeatureMetrics(metrics, model)
        self._loop = asyncio.get_running_loop()
        self._pending: deque[Job] = deque()
        self._queued_rows = self._queued_values = 0
        self._flights: deque[tuple[list[Part], int]] = deque()
        self._wake: asyncio.Handle | None = None
        self._alarm: asyncio.Handle | None = None
        self._alarm_at = math.inf
        self._retired = False
        self._refusing_since: float | None = None
        on_card = model.device.card is not None
        self._ahead_rows = min(_AHEAD_ROWS, limits.max_batch_rows) if on_card else math.inf
        self._pace = Pace(model, limits.cores)
        self._thread = ModelThread(self._runner, self._collect)

    def check_room(self) -> None:
        """Refuse when the queue is full. The request that fills it is let in whole, so that size starves no one."""
        if self._queued_rows < self._limits.max_queue_rows and self._queued_values < self._limits.max_queue_values:
            self._refusing_since = None
            return
        self._give_way()
        if self._queued_rows >= self._limits.max_queue_rows:
            raise UnavailableError(f"overloaded: {self._queued_rows} rows are waiting (--max-queue-rows); retry later")
        if self._queued_values >= self._limits.max_queue_values:
            raise UnavailableError(
                f"overloaded: {self._queued_values} values are waiting (--max-queue-values); retry later"
            )

    def submit(self, job: Job) -> None:
        self._pending.append(job)
        self._count(job.waiting.rows, job.waiting.values)
        if job.deadline < self._alarm_at:
            self._set_alarm(job.deadline)
        may_start = not self._flights or self._may_start_ahead()
        if may_start and (self._wake is None or self._limits.max_wait_ms or self.failing_since):
            # After this turn of the loop, so that requests which arrived together run together.
            self._set_wake(self._loop.call_soon(self._dispatch, True))

    def cancel(self, job: Job) -> None:
        """No more of its rows reach the model, and `on_done` is not called."""
        if not job.finished:
            job.finished = True
            if job.taken < len(job.rows):
                self._pending.remove(job)
                self._count(-job.waiting.rows, -job.waiting.values)

    def retire(self) -> None:
        """Finish what is queued, then let go of the model. Nothing may be submitted after this."""
        self._retired = True
        self._dispatch()

    def _give_way(self) -> None:
        """A flood of refusals would starve the model of the core and the GIL, so they get half of the time at most."""
        now = thread_time()
        if self._refusing_since is None:
            self._refusing_since = now
        elif now - self._refusing_since > _REFUSING_S and self.running_since is not None:
            self._refusing_since = None
            self._collect(_GIVE_WAY_S)

    def _may_start_ahead(self) -> bool:
        return len(self._flights) == 1 and self._queued_rows >= self._ahead_rows

    def _count(self, rows: int, values: int) -> None:
        self._queued_rows += rows
        self._queued_values += values
        self._metrics.queue_rows[0] += rows

    def _set_wake(self, wake: asyncio.Handle | None) -> None:
        if self._wake is not None:
            self._wake.cancel()
        self._wake = wake

    def _set_alarm(self, at: float) -> None:
        """One timer, for the earliest deadline: a timer a request would cost more than decoding it."""
        if self._alarm is not None:
            self._alarm.cancel()
        self._alarm_at = at
        self._alarm = self._loop.call_later(max(at - monotonic(), 0.001), self._expire) if at < math.inf else None

    def _expire(self) -> None:
        now, earliest = monotonic(), math.inf
        for job in [*(part.job for parts, _ in self._flights for part in parts), *self._pending]:
            if job.deadline <= now:
                waited_ms = (now - job.queued_at) * 1000
                self._finish(job, DeadlineError(f"no answer after {waited_ms:.0f} ms (--timeout-ms)"))
            elif not job.finished:
                earliest = min(earliest, job.deadline)
        self._set_alarm(earliest)

    def _dispatch(self, may_hold_loop: bool = False) -> None:
        """Only a call from the loop's top may hold it, so that it turns between two such runs."""
        self._set_wake(None)
        now = monotonic()
        if self._alarm_at <= now:
            self._expire()
        if self._flights:
            if self._may_start_ahead():
                self._start(take_batch(self._pending, self._limits))
        elif self._pending:
            wait_s = self._pending[0].queued_at + self._limits.max_wait_ms / 1000 - now
            has_room = self._limits.hold(self._queued_rows + 1, self._queued_values + 1, 0)
            if wait_s > 0 and has_room and not self._retired:
                self._set_wake(self._loop.call_later(wait_s, self._dispatch))
            else:
                self._start(take_batch(self._pending, self._limits), may_hold_loop)
        elif self._retired:
            self._set_alarm(math.inf)
            self._thread.stop()
        elif self.failing_since:
            # A process that is not ready gets no requests, so only this can show that the fault has passed.
            self._set_wake(self._loop.call_later(_RECHECK_S, self._start, []))

    def _start(self, parts: list[Part], may_hold_loop: bool = False) -> None:
        rows = values = 0
        for part in parts:
            rows, values = rows + part.stop - part.start, values + part.values
        self._count(-rows, -values)
        collated = self._runner.collate(parts) if self._flights else None
        self._flights.append((parts, values))
        self.running_since = self.running_since or monotonic()
        way = self._pace.choose(rows, values) if may_hold_loop else Way.BESIDE
        if way is Way.INLINE:
            self._deliver(self._runner.run(parts))
        else:
            self._thread.start(parts, collated)
            if way is Way.AWAITED:
                self._collect(WAIT_S)

    def _collect(self, wait_s: float = 0) -> None:
        if (runs := self._thread.take(wait_s)) is not None:
            self._deliver(runs)

    def _deliver(self, runs: list[Run]) -> None:
        now = monotonic()
        self._pace.note(self._flights[0][1], now - (self.running_since or now))
        if self._runner.fault is None:
            self.failing_since = None
        elif self.failing_since is None:
            self.failing_since = now
            log.error("the session fails on a row that it ran before: %s", self._runner.fault)
        for parts, answers, batch, unknown, collate_s, infer_s in runs:
            if batch is not None:
                self._features.record(batch, unknown)
            for part, answer in zip(parts, answers, strict=True):
                job = part.job
                job.collate_s += collate_s
                job.infer_s += infer_s
                if not job.finished and (whole := job.gather(part, answer)) is not None:
                    self._finish(job, whole)
        self._flights.popleft()
        self.running_since = now if self._flights else None
        self._dispatch()

    def _finish(self, job: Job, answer: Arrays | Exception) -> None:
        if not job.finished:
            self.cancel(job)
            job.on_done(job, answer)
