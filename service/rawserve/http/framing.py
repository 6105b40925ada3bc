"""HTTP/1.1 replies as bytes."""

from functools import lru_cache
from http import HTTPStatus

from rawserve.serving.jobs import Headers

CONTINUE = b"HTTP/1.1 100 Continue\r\n\r\n"
REPLY_BEGINNING = b"HTTP/1.1 "


@lru_cache(maxsize=256)
def reply_start(status: int, headers: Headers, date_header: bytes, length: int) -> bytes:
    """The status line and the headers that do not depend on the request."""
    return b"%b%bcontent-length: %d\r\n" % (_status_and_headers(status, headers), date_header, length)


@lru_cache(maxsize=256)
def _status_and_headers(status: int, headers: Headers) -> bytes:
    """Cached apart, so that a new second or a new length costs little."""
    lines = b"".join(b"%b: %b\r\n" % header for header in headers)
    return b"HTTP/1.1 %d %b\r\n%b" % (status, HTTPStatus(status).phrase.encode(), lines)
