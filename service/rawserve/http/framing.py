"""HTTP/1.1 replies as bytes."""

from functools import lru_cache
from http import HTTPStatus

from rawserve.serving.jobs import Headers

CONTINUE = b"HTTP/1.1 100 Continue\r\n\r\n"
REPLY_BEGINNING = b"HTTP/1.1 "


@lru_cache(maxsize=256)
def reply_start(status: int, headers: Headers) -> bytes:
    """The status line and these headers."""
    lines = b"".join(b"%b: %b\r\n" % header for header in headers)
    return b"HTTP/1.1 %d %b\r\n%b" % (status, HTTPStatus(status).phrase.encode(), lines)
