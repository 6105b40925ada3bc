"""A prediction request, as the queue sees it."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol

import msgspec

from rawserve._core import Columns
from rawserve.artifact.parameters import Explanation
from rawserve.artifact.predictions import Arrays
from rawserve.serving.budget import Claim

Body = bytes | memoryview
Headers = tuple[tuple[bytes, bytes], ...]
RequestHeaders = Mapping[bytes, bytes]
"""Names are in lower case."""
JSON_VALUE_BYTES = 24
ROUTING_KEY, REQUEST_ID = b"x-routing-key", b"x-request-id"
_FIT_ID = re.compile(rb"[\x20-\x7e]{1,256}")
_BOOKKEEPING_BYTES = 1024


def request_id_of(headers: RequestHeaders) -> bytes | None:
    """The `X-Request-ID`, if it is fit for a header and a log."""
    request_id = headers.get(REQUEST_ID)
    return request_id if request_id and _FIT_ID.fullmatch(request_id) else None


class ReplyForm(Protocol):
    """How a protocol words an answer. Requests that share a form are encoded in one call, on any thread.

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
        """Unless it is None, each row runs alone, and its explanation is put here by its position before `encode`."""

    def encode(self, arrays: Arrays, counts: Sequence[int]) -> list[Body]:
        """A body for each count, with that many of the next rows."""


class WantedRows(NamedTuple):
    """How many rows a request has, the names that no field may keep, and the most bytes to make of it."""

    rows: int
    reserved: Sequence[str]
    most_bytes: int


class Decoder(Protocol):
    """One protocol, for one model version."""

    def decode(self, body: bytes, headers: RequestHeaders) -> tuple[Columns, ReplyForm]:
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


class RefusalMetrics(Protocol):
    def record_refusal(self, status: int, duration_s: float) -> None: ...


class Job:
    """One prediction request, from its arrival to its answer.

    A transport subclasses this, so that a request is one object from its first byte to its reply.

    One of `answer` and `refuse` is called, once, on the event loop, unless the job is cancelled first. `rows` and
    `values` are what still waits in the queue. Times are on `time.monotonic`: the request `began` with its first byte,
    and was `received` with its last. The transport gives `reply_room` back once the reply has left.

    `metrics` are those of its version, once one is chosen. `sent` is kept only while something observes that version.
    """

    __slots__ = (
        "began", "body_bytes", "columns", "deadline", "finished", "form", "metrics", "queued_at", "received",
        "reply_room", "routing_key", "rows", "sent", "values",
    )  # fmt: skip
    columns: Columns
    form: ReplyForm
    rows: int
    values: int
    body_bytes: int
    reply_room: Claim | None
    began: float
    received: float
    queued_at: float
    deadline: float
    finished: bool
    routing_key: bytes | None
    metrics: RefusalMetrics | None
    sent: SentRequest | None

    def answer(self, body: Body) -> None:
        """The batcher has counted it as a 200."""
        raise NotImplementedError

    def refuse(self, error: Exception) -> None:
        """The transport counts it, under its own status. After a reply, it does nothing."""
        raise NotImplementedError
