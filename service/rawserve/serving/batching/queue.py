"""The requests that wait for one model version, and the decision of what joins the next batch."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rawserve._core import Columns
from rawserve.artifact.predictions import Arrays, in_order
from rawserve.artifact.retrieval import Retrieval
from rawserve.serving.jobs import Answer, Headers, Job
from rawserve.serving.metrics.store import Cells
from rawserve.signature.batch import Batch, Size, measure
from rawserve.signature.cutting import ONE_ROW, BatchLimits, cut


class SplitRequest:
    """A request whose pieces are batches by themselves, since it fits no batch or is to be explained.

    As the pieces' encoder, it keeps their outputs, of which `reply` makes the whole's `arrays`.
    """

    headers: Headers = ()
    value_bytes = echoed_bytes = 0
    explanations = request_id = None

    def __init__(self, whole: Job, limits: BatchLimits) -> None:
        self.whole = whole
        self._pieces = cut(whole.columns, limits)
        self._positions: list[NDArray[np.int64]] = []
        self.collate_s = self.infer_s = 0.0
        self.arrays: Arrays = ()
        self._answers: list[Arrays] = []

    def next_part(self) -> "Part":
        columns, positions = next(self._pieces)
        self._positions.append(positions)
        return Part(self, columns, positions, is_last=len(columns) == self.whole.rows)

    def encode(self, arrays: Arrays, counts: Sequence[int]) -> list[Answer]:
        self._answers.append(arrays)
        return [b""]

    def reply(self) -> Answer:
        """Once every piece has run. Safe on any thread."""
        if self.whole.finished:
            return b""
        self.arrays = in_order(self._answers, self._positions)
        self._answers.clear()
        return self.whole.encoder.encode(self.arrays, [len(self.whole.columns)])[0]


class CatalogueScan(SplitRequest):
    """A retrieval, which runs a batch of items at a time. `finish` makes an answer of the best `items`."""

    def __init__(self, whole: Job, retrieval: Retrieval, finish: Callable[[list[Any], Arrays], Answer]) -> None:
        whole.load(retrieval.columns, self, 0, None)
        super().__init__(whole, ONE_ROW)
        self.retrieval, self._finish = retrieval, finish
        self.items: list[Any] = []

    def next_part(self) -> "Part":
        batch, keys = self.retrieval.next_batch()
        return Part(self, self.whole.columns, keys, not self.retrieval.has_more, batch)

    def encode(self, arrays: Arrays, counts: Sequence[int]) -> list[Answer]:
        self.retrieval.add(arrays)
        return [b""]

    def reply(self) -> Answer:
        self.items, self.arrays = self.retrieval.result()
        return self._finish(self.items, self.arrays)


class Part(Job):
    """One piece of a split request, which is a batch by itself. `positions` are its rows' in the request.

    A scan's part comes as a `batch`, and has its items' keys for positions.
    """

    def __init__(
        self,
        split: SplitRequest,
        columns: Columns,
        positions: NDArray[Any],
        is_last: bool,
        batch: Batch | None = None,
    ) -> None:
        super().__init__(None, {}, split.whole.began)
        self.split, self.positions, self.is_last, self.batch = split, positions, is_last, batch
        self.load(columns, split, 0, None)
        self.rows = len(positions)


def is_scan(jobs: list[Job]) -> bool:
    return bool(jobs) and isinstance(jobs[0], Part) and jobs[0].batch is not None


def request_of(job: Job) -> Job:
    return job.split.whole if isinstance(job, Part) else job


class Queue:
    """Jobs in order of arrival. `rows`, `values` and `body_bytes` are totals; `gauge` has every version's rows.

    Several jobs are joined up to `max_joined_rows`. One job is split only if it is past the `limits`. One that is to
    be explained joins no other, and has `explain_limits` if those differ.

    Only the first of the `scans` is in line, as one row, so that together they delay other jobs no more than one does.
    """

    def __init__(
        self,
        limits: BatchLimits,
        gauge: Cells,
        max_joined_rows: int | None = None,
        explain_limits: BatchLimits | None = None,
    ) -> None:
        self.max_joined_rows = min(max_joined_rows or limits.max_rows, limits.max_rows)
        self.rows = self.values = self.body_bytes = self._rows_in_gauge = 0
        self._gauge = gauge
        self._limits, self._explain_limits = limits, explain_limits or limits
        self._jobs: dict[Job, SplitRequest | None] = {}
        self.scans: dict[Job, CatalogueScan] = {}

    def __iter__(self) -> Iterator[Job]:
        return chain(self._jobs, islice(self.scans, 1, None))

    def add(self, job: Job, scan: CatalogueScan | None = None) -> None:
        if scan is not None:
            self.scans[job] = scan
            if job is not next(iter(self.scans)):
                return
        self._jobs[job] = scan if job.encoder.explanations is None else SplitRequest(job, self._explain_limits)
        self.rows += job.rows
        self.values += job.values
        self.body_bytes += job.body_bytes

    def update_gauge(self) -> None:
        """`add` leaves this to its caller, who does it once for many jobs."""
        self._gauge[0] += self.rows - self._rows_in_gauge
        self._rows_in_gauge = self.rows

    def discard(self, job: Job) -> None:
        if job in self._jobs:
            self._remove(job)
            self._subtract(job.rows, job.values)
        self._end_scan(job)

    def take_batch(self) -> tuple[list[Job], Size]:
        """Take whole jobs from the front, for as long as they fit.

        A job that would bring too much padding keeps its place for the next batch. One that fits no batch gives its
        next piece and goes to the back, so that it takes turns with small jobs.
        """
        limits, jobs = self._limits, self._front()
        size = measure([job.columns for job in jobs])
        if not limits.hold(size):
            jobs, size = _those_that_fit(jobs, limits)
        if not jobs:
            part = self._take_part()
            return [part], measure([part.columns])
        if len(jobs) == len(self._jobs):
            self._jobs.clear()
            self.body_bytes = 0
        else:
            for job in jobs:
                self._remove(job)
        self._subtract(size.rows, size.values)
        return jobs, size

    def _front(self) -> list[Job]:
        """The whole jobs that the limits on rows and values have room for."""
        jobs: list[Job] = []
        limits, rows, values = self._limits, 0, 0
        if self.rows <= self.max_joined_rows and self.values <= limits.max_values and not any(self._jobs.values()):
            return list(self._jobs)
        for job, split in self._jobs.items():
            rows += job.rows
            values += job.values
            if split or rows > (self.max_joined_rows if jobs else limits.max_rows) or values > limits.max_values:
                break
            jobs.append(job)
        return jobs

    def _end_scan(self, job: Job) -> None:
        if self.scans.pop(job, None) and (first := next(iter(self.scans), None)) and first not in self._jobs:
            self.add(first, self.scans[first])

    def _remove(self, job: Job) -> None:
        del self._jobs[job]
        self.body_bytes -= job.body_bytes

    def _subtract(self, rows: int, values: int) -> None:
        self.rows -= rows
        self.values -= values
        self.update_gauge()

    def _take_part(self) -> Part:
        job = next(iter(self._jobs))
        split = self._jobs.pop(job) or SplitRequest(job, self._limits)
        part = split.next_part()
        # A scan keeps its row to the end. A context that comes once is in every part, but counted once.
        rows, values = (0, 0) if part.batch else (part.rows, min(job.values, part.values))
        if part.is_last:
            rows, values = job.rows, job.values
        job.rows -= rows
        job.values -= values
        self._subtract(rows, values)
        if job.rows:
            self._jobs[job] = split
        else:
            self.body_bytes -= job.body_bytes
            self._end_scan(job)
        return part


def _those_that_fit(jobs: list[Job], limits: BatchLimits) -> tuple[list[Job], Size]:
    """None, if the first does not fit by itself."""
    fitting: list[Job] = []
    size = measure([])
    for job in jobs:
        if limits.hold(larger := size.plus(measure([job.columns]))):
            fitting.append(job)
            size = larger
        elif not fitting:
            break
    return fitting, size
