"""A prediction request, as the queue sees it."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from rawserve._core import Columns
from rawserve.artifact.parameters import Explanation
from rawserve.artifact.predictions import Arrays
from rawserve.serving.budget import Claim

Body = bytes | memoryview
Headers = tuple[tuple[bytes, bytes], ...]
RequestHeaders = Mapping[bytes, bytes]
"""Names are in lower case."""
JSON_VALUE_BYTES = 24


class ReplyForm(Protocol):
    """How a protocol words an answer. Requests that share a form are encoded in one call, on any thread.

    A value takes `value_bytes` of a reply at most, and what it repeats of the request `echoed_bytes`.
    """

    headers: Headers
    value_bytes: int
    echoed_bytes: int

    @property
    def explanations(self) -> dict[int, Explanation] | None:
        """Unless it is None, each row runs alone, and its explanation is put here by its position before `encode`."""

    def encode(self, arrays: Arrays, counts: Sequence[int]) -> list[Body]:
        """A body for each count, with that many of the next rows."""


class Decoder(Protocol):
    """One protocol, for one model version."""

    def decode(self, body: bytes, headers: RequestHeaders) -> tuple[Columns, ReplyForm]:
        """Raises `InputError`. Safe on any thread."""


class Job:
    """A transport subclasses this, so that a request is one object from its first byte to its reply.

    One of `answer` and `refuse` is called, once, on the event loop, unless the job is cancelled first. `rows` and
    `values` are what still waits in the queue. Times are on `time.monotonic`: the request `began` with its first
    byte, and was `received` with its last. The transport gives `reply_room` back once the reply has left.
    """

    __slots__ = (
        "began", "body_bytes", "columns", "deadline", "finished", "form", "queued_at", "received", "reply_room", "rows",
        "values",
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

    def answer(self, body: Body) -> None:
        """The batcher has counted it as a 200."""
        raise NotImplementedError

    def refuse(self, error: Exception) -> None:
        """The transport counts it, under its own status. After a reply, it does nothing."""
        raise NotImplementedError
