"""A request while it waits, and the decision of what joins the next batch."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rawserve.artifact.errors import ModelError
from rawserve.artifact.predictions import Arrays
from rawserve.signature.batch import Cost, Row, Signature

_FREE_PADDING = 4096
"""This many padded values cost less than the second batch that would avoid them."""
_MOST_PASSED_OVER = 256


@dataclass(frozen=True, slots=True)
class BatchLimits:
    """Each field is named after its flag, but for `cores`, which is how many a worker has."""

    max_batch_rows: int
    max_batch_values: int
    max_queue_rows: int
    max_queue_values: int
    max_wait_ms: float = 0.0
    cores: int = 1

    def hold(self, rows: int, values: int, longest: int) -> bool:
        """Whether one batch may be this large, counting its padding, and is not mostly padding."""
        most = self.max_batch_values
        fits = rows <= self.max_batch_rows and values <= most
        return fits and (not longest or rows * longest <= min(most, 2 * values + _FREE_PADDING))


class Job:
    """Clean rows for the version that `signature` belongs to. `on_done` is called once, with an answer or an error.

    `taken` rows have gone into batches, and `waiting` is the cost of the rest. `numbers` has each row's
    position in the request. Times are on `time.monotonic`.
    """

    __slots__ = (
        "collate_s",
        "deadline",
        "finished",
        "infer_s",
        "numbers",
        "on_done",
        "pieces",
        "queued_at",
        "rows",
        "signature",
        "taken",
        "waiting",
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
        self.numbers: Sequence[int] = range(len(rows))
        self.taken = 0
        self.pieces: list[Arrays] = []
        self.finished = False
        self.queued_at = self.collate_s = self.infer_s = 0.0

    def sort_by_length(self) -> None:
        """So that each part holds rows of a like length. `gather` puts the answers back in order."""
        self.numbers = sorted(self.numbers, key=lambda number: self.signature.cost([self.rows[number]]).longest)
        self.rows = [self.rows[number] for number in self.numbers]

    def gather(self, part: "Part", answer: Arrays | Exception) -> Arrays | Exception | None:
        """The job's whole answer, if this part's ends it. Parts come back in order."""
        if isinstance(answer, Exception) or self.numbers == range(part.start, part.stop):
            return answer
        self.pieces.append(answer)
        if part.stop < len(self.rows):
            return None
        try:
            order = np.argsort(self.numbers)
            return [np.concatenate(column)[order] for column in zip(*self.pieces, strict=True)]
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

    A job that would bring too much padding keeps its place for the next batch. One that fits no batch gives its
    first rows (at least one) and goes to the back of the queue, so that it takes turns with small jobs.
    """
    parts: list[Part] = []
    passed_over: list[Job] = []
    rows = values = longest = 0
    while pending and len(passed_over) < _MOST_PASSED_OVER:
        job = pending[0]
        cost = job.waiting
        total = rows + cost.rows, values + cost.values, cost.longest if cost.longest > longest else longest
        if limits.hold(*total):
            rows, values, longest = total
            parts.append(Part(pending.popleft(), job.taken, len(job.rows), cost.values))
            job.taken = len(job.rows)
        elif not parts:
            return [_take_first_rows(pending, limits)]
        elif limits.hold(total[0], total[1], 0):
            passed_over.append(pending.popleft())
        else:
            break
    pending.extendleft(reversed(passed_over))
    return parts


def _take_first_rows(pending: deque[Job], limits: BatchLimits) -> Part:
    job = pending.popleft()
    start = job.taken
    if not start and job.waiting.longest:
        job.sort_by_length()
    rows = values = longest = 0
    for row in job.rows[start : start + limits.max_batch_rows]:
        cost = job.signature.cost([row])
        longest = max(longest, cost.longest)
        if rows and not limits.hold(rows + 1, values + cost.values, longest):
            break
        rows, values = rows + 1, values + cost.values
    job.taken += rows
    job.waiting = Cost(job.waiting.rows - rows, job.waiting.values - values, job.waiting.longest)
    if job.waiting.rows:
        pending.append(job)
    return Part(job, start, job.taken, values)
