"""A request while it waits, and the decision of what joins the next batch."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rawserve.artifact.errors import ModelError
from rawserve.artifact.predictions import Arrays
from rawserve.signature.batch import Cost, Row, Signature


@dataclass(frozen=True, slots=True)
class BatchLimits:
    """Each field is named after its flag."""

    max_batch_rows: int
    max_batch_values: int
    max_queue_rows: int
    max_queue_values: int
    max_wait_ms: float = 0.0

    def hold(self, rows: int, values: int, longest: int) -> bool:
        """Whether one batch may be this large, counting its padding."""
        return rows <= self.max_batch_rows and max(values, rows * longest) <= self.max_batch_values


class Job:
    """Clean rows for the version that `signature` belongs to. `on_done` is called once, with an answer or an error.

    `taken` rows have gone into batches, and `waiting` is the cost of the rest. Times are on `time.monotonic`.
    """

    __slots__ = (
        "collate_s", "deadline", "finished", "infer_s", "on_done", "pieces", "queued_at", "rows", "signature",
        "taken", "waiting",
    )  # fmt: skip

    def __init__(
        self,
        rows: list[Row],
        signature: Signature,
        cost: Cost,
        deadline: float,
        on_done: Callable[["Job", Arrays | Exception], None],
    ) -> None:
        self.rows = rows
        self.signature = signature
        self.waiting = cost
        self.deadline = deadline
        self.on_done = on_done
        self.taken = 0
        self.pieces: list[Arrays] = []
        self.finished = False
        self.queued_at = self.collate_s = self.infer_s = 0.0

    def gather(self, part: "Part", answer: Arrays | Exception) -> Arrays | Exception | None:
        """The job's whole answer, if this part's ends it. Parts come back in order."""
        if isinstance(answer, Exception) or part.stop - part.start == len(self.rows):
            return answer
        self.pieces.append(answer)
        if part.stop < len(self.rows):
            return None
        try:
            return [np.concatenate(column) for column in zip(*self.pieces, strict=True)]
        except ValueError:
            return ModelError("the shape of an output changes from batch to batch; send fewer rows a request")


class Part(NamedTuple):
    """Rows `start:stop` of a job."""

    job: Job
    start: int
    stop: int
    values: int


def take_batch(pending: deque[Job], limits: BatchLimits) -> list[Part]:
    """Take whole jobs in order of arrival, for as long as they fit.

    A job too large for any batch gives its first rows (at least one) and goes to the back of the queue, so that it
    takes turns with small jobs.
    """
    parts: list[Part] = []
    rows = values = longest = 0
    while pending:
        job = pending[0]
        cost = job.waiting
        rows, values = rows + cost.rows, values + cost.values
        if cost.longest > longest:
            longest = cost.longest
        if not limits.hold(rows, values, longest):
            if not parts:
                parts.append(_take_first_rows(pending, limits))
            break
        pending.popleft()
        parts.append(Part(job, job.taken, len(job.rows), cost.values))
        job.taken = len(job.rows)
    return parts


def _take_first_rows(pending: deque[Job], limits: BatchLimits) -> Part:
    job = pending.popleft()
    start = job.taken
    rows = values = longest = 0
    for row in job.rows[start : start + limits.max_batch_rows]:
        cost = job.signature.cost([row])
        longest = max(longest, cost.longest)
        if rows and not limits.hold(rows + 1, values + cost.values, longest):
            break
        rows, values = rows + 1, values + cost.values
    job.taken += rows
    # `longest` stays as an upper bound: measuring the rest anew for each part would take quadratic time.
    job.waiting = Cost(job.waiting.rows - rows, job.waiting.values - values, job.waiting.longest)
    if job.waiting.rows:
        pending.append(job)
    return Part(job, start, job.taken, values)
