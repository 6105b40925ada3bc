"""A prediction request, as the queue sees it."""

import asyncio
import math
import re
from collections.abc import Callable, Mapping, Sequence
from time import monotonic
from typing import Any, NamedTuple, Protocol

import msgspec

from rawserve._core import Columns
from rawserve.artifact.explanations import Explanation
from rawserve.artifact.predictions import Arrays
from rawserve.serving.admission.budget import Reservation
from rawserve.serving.errors import CLIENT_LEFT

Body = bytes | memoryview
Answer = Any
"""A `Body`, or the dict that `Service.answer` returns."""
Headers = tuple[tuple[bytes, bytes], ...]
RequestHeaders = Mapping[bytes, bytes]
"""Names are in lower case."""
AUTHORIZATION, ROUTING_KEY, REQUEST_ID = b"authorization", b"x-routing-key", b"x-request-id"
_FIT_ID = re.compile(rb"[\x20-\x7e]{1,256}")
_BOOKKEEPING_BYTES = 1024


def request_id_of(headers: RequestHeaders) -> bytes | None:
    """The `X-Request-ID`, if it is fit for a header and a log."""
    request_id = headers.get(REQUEST_ID)
    return request_id if request_id and _FIT_ID.fullmatch(request_id) else None


class ResponseEncoder(Protocol):
    """Writes a protocol's replies. Requests that share an encoder are encoded in one call, on any thread.

    A value takes up to `value_bytes` of a reply, which is never more than in JSON. What the reply repeats of the
    request takes `echoed_bytes`. `request_id` is the one in the reply, if it has one.
    """

    headers: Headers
    value_bytes: int
    echoed_bytes: int

    @property
    def request_id(self) -> str | None: ...

    @property
    def explanations(self) -> dict[int, Explanation] | None:
        """Unless it is None, the request shares no batch, and its rows' explanations are put here before `encode`."""

    def encode(self, arrays: Arrays, counts: Sequence[int]) -> list[Answer]:
        """An answer for each count, with that many of the next rows."""


class WantedRows(NamedTuple):
    """How many rows a request has, the names that no field may keep, and the most bytes to make of it."""

    rows: int
    reserved: Sequence[str]
    most_bytes: int


class Decoder(Protocol):
    """One protocol, for one model version."""

    def decode(self, body: bytes, headers: RequestHeaders) -> tuple[Columns, ResponseEncoder]:
        """Raises `InputError`. Safe on any thread."""

    def sent_rows(self, body: bytes, headers: RequestHeaders, wanted: WantedRows) -> list[bytes] | None:
        """For a body that `decode` took, each row's fields as JSON: `"a":1,"b":[2],`. None if that is too large."""


class SentRequest(msgspec.Struct):
    """A request as it came, decompressed, and who wants a copy once it is answered."""

    body: bytes
    headers: RequestHeaders
    observers: "tuple[Observer, ...]"

    def held_bytes(self, outputs: Arrays) -> int:
        """What it costs to keep this, with some outputs."""
        kept = sum([len(value) for value in self.headers.values()]) + sum([array.nbytes for array in outputs])
        return len(self.body) + kept + _BOOKKEEPING_BYTES


Observer = Callable[["Job", SentRequest, Arrays, int, int], None]
"""Is called on the loop after the reply, with a batch's outputs, the job's first row in them, and how many it has."""


class Route(NamedTuple):
    """What makes a request's decoder from a `ModelVersion`, and the model and version that it names, if any."""

    protocol: Callable[[Any], Decoder]
    name: str | None
    version: str | None


class Version(Protocol):
    """The model version that a job was given to."""

    def cancel(self, job: "Job") -> None: ...
    def count_refusal(self, status: int, duration_s: float) -> None: ...


class Job:
    """One prediction request, from its arrival to its answer. A transport subclasses it to take that answer.

    One of `answer` and `refuse` is called, once, on the event loop, unless the job is cancelled first. `rows` and
    `values` are what still waits in the queue. Times are on `time.monotonic`: the request `began` with its first byte,
    and was `received` with its last. `reservation` is room for its reply, and `sent` a copy for the observers.
    """

    __slots__ = (
        "began", "body_bytes", "columns", "deadline", "encoder", "finished", "headers", "queued_at", "received",
        "reservation", "route", "routing_key", "rows", "sent", "values", "version",
    )  # fmt: skip

    def __init__(self, route: Route | None, headers: RequestHeaders, began: float, deadline: float = math.inf) -> None:
        self.route, self.headers, self.began, self.deadline = route, headers, began, deadline
        self.routing_key = headers.get(ROUTING_KEY)
        self.finished, self.body_bytes = False, 0
        self.version: Version | None = None
        self.reservation: Reservation | None = None
        self.sent: SentRequest | None = None

    def receive(self, now: float, timeout_s: float) -> None:
        self.received = now
        if now + timeout_s < self.deadline:
            self.deadline = now + timeout_s

    def load(self, columns: Columns, encoder: ResponseEncoder, body_bytes: int, sent: SentRequest | None) -> None:
        """Takes what its body was decoded to, just before it is queued."""
        self.columns, self.encoder, self.body_bytes, self.sent = columns, encoder, body_bytes, sent
        self.rows, self.values, self.queued_at = len(columns), columns.values, monotonic()

    def reserve(self, reservation: Reservation, reply_bytes: int) -> None:
        reservation.acquire(reply_bytes)
        self.reservation = reservation

    def cancel(self) -> None:
        """No more of its rows reach the model, and it gets no answer."""
        self.finished = True
        self.release()
        if self.version is not None:
            self.version.cancel(self)

    def release(self) -> None:
        """Gives back the room for its reply."""
        if self.reservation is not None:
            self.reservation.release()

    def answer(self, answer: Answer) -> None:
        """The batcher has counted it as a 200."""
        raise NotImplementedError

    def refuse(self, error: Exception) -> None:
        """The transport then calls `Service.abandon`, which counts it."""
        raise NotImplementedError


class AwaitedJob(Job):
    """A job whose caller is a coroutine."""

    __slots__ = ("_outcome", "is_answered")

    def __init__(self, route: Route | None, headers: RequestHeaders, began: float, deadline: float = math.inf) -> None:
        Job.__init__(self, route, headers, began, deadline)
        self.is_answered = False
        self._outcome: asyncio.Future[Answer | Exception] | None = asyncio.get_running_loop().create_future()

    async def result(self) -> Answer:
        """The answer, or else it raises the error."""
        assert self._outcome is not None
        if isinstance(outcome := await self._outcome, Exception):
            try:
                raise outcome
            finally:  # The traceback holds this frame, which must not hold the error.
                outcome = self._outcome = None
        return outcome

    def status_if_cancelled(self) -> int:
        return CLIENT_LEFT

    def answer(self, answer: Answer) -> None:
        self.is_answered = True
        self._resolve(answer)

    def refuse(self, error: Exception) -> None:
        self._resolve(error)

    def _resolve(self, outcome: Answer | Exception) -> None:
        if self._outcome is not None and not self._outcome.done():
            self._outcome.set_result(outcome)
