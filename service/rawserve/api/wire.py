"""A request as the parser sees it, and a reply as bytes."""

import re
from functools import lru_cache
from http import HTTPStatus
from typing import Protocol

from rawserve.api.replies import Headers, Reply

CONTINUE = b"HTTP/1.1 100 Continue\r\n\r\n"
_REQUEST_ID = re.compile(rb"[\x20-\x7e]{1,256}")


class Lane(Protocol):
    """What handles one request: an `Exchange`, or the ASGI app."""

    def add(self, piece: bytes) -> None: ...
    def submit(self) -> None: ...
    def abandon(self) -> None: ...
    def fail(self, error: Exception) -> None: ...


class Request:
    """`method` is set once the headers are whole. `held` is body that came before the request's turn."""

    __slots__ = (
        "answered", "began", "complete", "head_bytes", "headers", "held", "keep_alive", "lane", "method", "refusal",
        "url", "wants_continue",
    )  # fmt: skip

    def __init__(self, began: float) -> None:
        self.began = began
        self.url = self.method = b""
        self.headers: dict[bytes, bytes] = {}
        self.head_bytes = 0
        self.held: list[bytes] = []
        self.lane: Lane | None = None
        self.refusal: Exception | None = None
        self.keep_alive = self.wants_continue = self.complete = self.answered = False

    @property
    def path(self) -> bytes:
        return self.url.partition(b"?")[0]

    @property
    def id(self) -> bytes | None:
        """The client's `X-Request-ID`, if it is fit for a header and a log."""
        value = self.headers.get(b"x-request-id")
        return value if value and _REQUEST_ID.fullmatch(value) else None

    def head_without_upgrade(self) -> bytes:
        lines = [b"%b: %b\r\n" % header for header in self.headers.items() if header[0] != b"upgrade"]
        return b"%b %b HTTP/1.1\r\n%b\r\n" % (self.method, self.url, b"".join(lines))


def reply_bytes(request: Request, reply: Reply, date_header: bytes) -> bytes:
    more = date_header if request.keep_alive else date_header + b"connection: close\r\n"
    if request_id := request.id:
        more += b"x-request-id: %b\r\n" % request_id
    body = b"" if request.method == b"HEAD" else reply.body
    return b"%b%bcontent-length: %d\r\n\r\n%b" % (_head(reply.status, reply.headers), more, len(reply.body), body)


@lru_cache(maxsize=256)
def _head(status: int, headers: Headers) -> bytes:
    lines = b"".join(b"%b: %b\r\n" % header for header in headers)
    return b"HTTP/1.1 %d %b\r\n%b" % (status, HTTPStatus(status).phrase.encode(), lines)
