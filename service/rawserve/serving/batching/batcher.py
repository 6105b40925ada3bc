"""When one model version's batches run, and what becomes of their answers."""

import asyncio
import logging
import math
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from time import monotonic

from rawserve.artifact.devices import CPU
from rawserve.artifact.model import Model
from rawserve.artifact.predictions import no_rows
from rawserve.serving.batching.inline import InlinePolicy
from rawserve.serving.batching.offload import ENCODING
from rawserve.serving.batching.queue import CatalogueScan, Part, Queue, SplitRequest, is_scan, request_of
from rawserve.serving.batching.runs import Collated, ModelThread, Run, Runner, encode_replies, hand_out_copies
from rawserve.serving.batching.spare_time import SpareTime
from rawserve.serving.errors import DeadlineError, UnavailableError
from rawserve.serving.jobs import Answer, Job
from rawserve.serving.metrics.recorders import VersionMetrics
from rawserve.settings import BATCH_ROWS, BATCH_VALUES, ONE_CORE_JOINED_ROWS, Settings
from rawserve.signature.batch import Size, measure
from rawserve.signature.cutting import BatchLimits

log = logging.getLogger("rawserve")

_RECHECK_S = 1.0
_MOST_SCANS = 128
_GATHER_S = 0.005
"""A model that shares the loop's core could not run beside it, so it waits this long at most while requests come."""
_AHEAD_ROWS = 256
"""From here, collating a batch takes about as long as a GPU's fixed cost for one."""
_MOST_AHEAD_VALUES, _MOST_AHEAD_TEXT_BYTES = 2**18, 2**20
"""Collating ahead is done on the loop, so it must take a few milliseconds at most."""


@dataclass(frozen=True, slots=True)
class BatchPolicy:
    """The limits of a batch and of the queue, each named after its flag, and how many cores a worker has.

    `max_joined_rows` bounds a batch of several requests. One request may have up to `batch.max_rows`.
    """

    batch: BatchLimits
    max_queue_rows: int
    max_queue_values: int
    max_queue_bytes: int
    max_wait_ms: float = 0.0
    cores: int = 1
    max_joined_rows: int | None = None

    @classmethod
    def of(cls, settings: Settings, provider: str) -> "BatchPolicy":
        joins_fewer = provider == CPU and settings.cores() == 1 and settings.max_batch_rows is None
        return cls(
            batch=BatchLimits(
                max_rows=settings.max_batch_rows or BATCH_ROWS[provider],
                max_values=settings.max_batch_values or BATCH_VALUES[provider],
                max_list_values=settings.max_list_values,
            ),
            max_queue_rows=settings.max_queue_rows,
            max_queue_values=settings.max_queue_values,
            max_queue_bytes=settings.max_queue_bytes,
            max_wait_ms=settings.max_wait_ms,
            cores=settings.cores(),
            max_joined_rows=ONE_CORE_JOINED_ROWS if joins_fewer else None,
        )


class Batcher:
    """Starts a batch when the model is idle and the requests that have arrived are read.

    On a GPU, the next batch is collated while one runs. But for `check_room`, it is for the event loop's thread
    only, so there is no lock. A job is answered only from the top of the loop, never from inside a call that its
    transport made.
    """

    def __init__(self, model: Model, policy: BatchPolicy, metrics: VersionMetrics, spare_time: SpareTime) -> None:
        self.running_since: float | None = None
        self.failing_since: float | None = None
        self._outputs = model.manifest.outputs
        self._runner = Runner(model)
        self._policy = policy
        self._metrics = metrics
        self._spare_time = spare_time
        self._loop = asyncio.get_running_loop()
        explain_limits = model.batch_limits(policy.batch, explains=True)
        self._queue = Queue(policy.batch, metrics.queue_rows, policy.max_joined_rows, explain_limits)
        self._running: deque[tuple[list[Job], Size]] = deque()
        self._wake: asyncio.Handle | None = None
        self._alarm: asyncio.Handle | None = None
        self._alarm_at = math.inf
        self._retired = False
        self._watched: set[Job] = set()
        self._ahead_rows = math.inf if model.device.card is None else min(_AHEAD_ROWS, policy.batch.max_rows)
        self._gather_s = _GATHER_S if model.device.card is None and policy.cores <= 1 else 0
        self._inline = InlinePolicy(model, policy.cores)
        self._thread = ModelThread(self._runner, self._deliver)

    @property
    def is_busy(self) -> bool:
        return bool(self._queue.rows or self._running or self._watched)

    def check_room(self) -> None:
        """Refuse when the queue is full. The request that fills it is let in whole, so that size starves no one."""
        queue = self._queue
        if queue.rows >= self._policy.max_queue_rows:
            raise UnavailableError(f"overloaded: {queue.rows} rows are waiting (--max-queue-rows); retry later")
        if queue.values >= self._policy.max_queue_values:
            raise UnavailableError(f"overloaded: {queue.values} values are waiting (--max-queue-values); retry later")
        if queue.body_bytes >= self._policy.max_queue_bytes:
            raise UnavailableError(f"overloaded: {queue.body_bytes} bytes are waiting (--max-queue-bytes); retry later")

    def check_room_to_scan(self) -> None:
        """Scans have their own room, so that a flood of them refuses no prediction."""
        scans = self._queue.scans.values()
        if len(scans) >= _MOST_SCANS or sum(scan.retrieval.values for scan in scans) >= self._policy.max_queue_values:
            raise UnavailableError(f"overloaded: {len(scans)} retrievals are waiting; retry later")

    def submit(self, job: Job, scan: CatalogueScan | None = None) -> None:
        """Takes a job that is loaded."""
        if not job.rows:
            self._loop.call_soon(self._answer_empty, job)
            return
        self._queue.add(job, scan)
        if job.deadline < self._alarm_at:
            self._set_alarm(job.deadline)
        if self._wake is None or self._policy.max_wait_ms or self.failing_since:
            self._dispatch_soon()

    def cancel(self, job: Job) -> None:
        """No more of its rows reach the model, and it gets no answer."""
        job.finished = True
        self._queue.discard(job)

    def watch(self, job: Job) -> None:
        """While another thread decodes or encodes this job, its deadline holds and this version stays."""
        self._watched.add(job)
        if job.deadline < self._alarm_at:
            self._set_alarm(job.deadline)

    def unwatch(self, job: Job) -> None:
        self._watched.remove(job)
        if self._retired:
            self._dispatch_soon()

    def retire(self) -> None:
        """Finish what is queued or watched, then let go of the model."""
        self._retired = True
        self._dispatch_soon()

    def _dispatch_soon(self) -> None:
        """After this turn of the loop, so that requests which arrived together run together."""
        if not self._running or self._may_start_ahead():
            self._set_wake(self._loop.call_soon(self._dispatch))
        else:
            self._queue.update_gauge()

    def _may_start_ahead(self) -> bool:
        return len(self._running) == 1 and self._queue.rows >= self._ahead_rows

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
        for job in [*(request_of(job) for jobs, _ in self._running for job in jobs), *self._queue, *self._watched]:
            if job.deadline <= now:
                waited_ms = (now - job.received) * 1000
                self._refuse(job, DeadlineError(f"no answer after {waited_ms:.0f} ms (--timeout-ms)"))
            elif not job.finished:
                earliest = min(earliest, job.deadline)
        self._set_alarm(earliest)

    def _dispatch(self, seen_rows: int = 1, gather_until: float = math.inf) -> None:
        """Start the next batch, if it is time. Only the loop calls this, so it turns between two batches."""
        self._wake = None
        self._queue.update_gauge()
        now = monotonic()
        if self._alarm_at <= now:
            self._expire()
        if self._running:
            if self._may_start_ahead():
                self._start(*self._queue.take_batch())
        elif self._queue.rows:
            self._start_or_gather(now, seen_rows, gather_until)
        elif self._retired and not self._watched:
            self._set_alarm(math.inf)
            self._thread.stop()
        elif self.failing_since:
            # A process that is not ready gets no requests, so only this can show that the fault has passed.
            self._set_wake(self._loop.call_later(_RECHECK_S, self._start, [], measure([])))

    def _start_or_gather(self, now: float, seen_rows: int, gather_until: float) -> None:
        """While several rows were read, others have probably come. The loop reads them if it gets another turn."""
        queue, policy = self._queue, self._policy
        has_room = not self._retired and queue.rows < queue.max_joined_rows and queue.values < policy.batch.max_values
        if has_room and policy.max_wait_ms:
            if (wait_s := next(iter(queue)).queued_at + policy.max_wait_ms / 1000 - now) > 0:
                self._set_wake(self._loop.call_later(wait_s, self._dispatch))
                return
        elif (
            has_room
            and seen_rows < queue.rows < policy.max_queue_rows
            and queue.values < policy.max_queue_values
            and queue.body_bytes < policy.max_queue_bytes
            and now < gather_until
        ):
            gather_until = min(gather_until, now + self._gather_s)
            self._set_wake(self._loop.call_soon(self._dispatch, queue.rows, gather_until))
            return
        self._start(*queue.take_batch())

    def _start(self, jobs: list[Job], size: Size) -> None:
        is_ahead = bool(self._running)
        self._running.append((jobs, size))
        self.running_since = self.running_since or monotonic()
        if is_ahead:
            self._thread.start(jobs, self._collate_ahead(jobs, size))
        elif jobs and not is_scan(jobs) and self._inline.allows(size) and (run := self._runner.attempt(jobs)):
            self._deliver([run])
        else:
            self._thread.start(jobs, None)

    def _collate_ahead(self, jobs: list[Job], size: Size) -> Collated | None:
        if size.values <= _MOST_AHEAD_VALUES and size.text_bytes <= _MOST_AHEAD_TEXT_BYTES:
            with suppress(Exception):  # The thread then meets it too, and answers for it.
                return self._runner.collate(jobs)
        return None

    def _deliver(self, runs: list[Run]) -> None:
        """If this fails, the batch's requests are refused, and the next batch still runs."""
        jobs, size = self._running.popleft()
        try:
            self._hand_out(runs, size)
        except Exception as error:
            for job in map(request_of, jobs):
                self.cancel(job)
                job.refuse(error)
        self._set_wake(None)
        if self._queue.rows or self._retired or self.failing_since:
            self._dispatch_soon()

    def _hand_out(self, runs: list[Run], size: Size) -> None:
        now = monotonic()
        self.running_since = now if self._running else None
        if self._runner.fault is None:
            self.failing_since = None
        elif self.failing_since is None:
            self.failing_since = now
            log.error("the session fails on a row that it ran before: %s", self._runner.fault)
        for run in runs:
            # A scan's rows say nothing of what clients send, nor of how long their batches take.
            batch = None if is_scan(run.jobs) else run.batch
            if batch is not None:
                self._metrics.record_batch(batch, run.unknown, run.arrays)
            if run.jobs and isinstance(part := run.jobs[0], Part):
                self._deliver_part(part, run)
            else:
                self._answer(run)
            if batch is not None and batch.rows == size.rows:
                self._inline.note(size, run.collate_s + run.infer_s, run.encode_s, run.output_values)

    def _answer(self, run: Run) -> None:
        """The metrics come first, so that a client which has its answer finds it counted."""
        jobs, bodies = [], []
        for job, answer in zip(run.jobs, run.answers, strict=True):
            if isinstance(answer, Exception):
                self._refuse(job, answer)
            elif not job.finished:
                job.finished = True
                jobs.append(job)
                bodies.append(answer)
        self._metrics.record_answers(jobs, run.collate_s, run.infer_s, run.encode_s)
        is_observed = False
        for job, body in zip(jobs, bodies, strict=True):
            job.answer(body)
            if job.sent is not None:
                is_observed = True
        if is_observed:
            hand_out_copies(run, jobs)
        if jobs:
            self._spare_time.note_busy(jobs[0].received, monotonic())

    def _answer_empty(self, job: Job) -> None:
        self._answer(Run([job], encode_replies([job], no_rows(self._outputs))))

    def _deliver_part(self, part: Part, run: Run) -> None:
        split = part.split
        split.collate_s += run.collate_s
        split.infer_s += run.infer_s
        if isinstance(error := run.answers[0], Exception):
            self._refuse(split.whole, error)
        elif part.is_last and not split.whole.finished:
            on_done = partial(self._answer_split, split, monotonic())
            self.watch(split.whole)
            ENCODING.run(self._metrics.of_model.model, split.reply, on_done)

    def _answer_split(self, split: SplitRequest, ran_at: float, answer: Answer | Exception) -> None:
        self.unwatch(split.whole)
        times = split.collate_s, split.infer_s, monotonic() - ran_at
        self._answer(Run([split.whole], [answer], *times, arrays=split.arrays))

    def _refuse(self, job: Job, error: Exception) -> None:
        if not job.finished:
            self.cancel(job)
            job.refuse(error)
