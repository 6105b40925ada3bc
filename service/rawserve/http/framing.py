"""HTTP/1.1 messages as bytes."""

import re
from functools import lru_cache
from http import HTTPStatus

from rawserve.serving.jobs import Headers, RequestHeaders

CONTINUE = b"HTTP/1.1 100 Continue\r\n\r\n"
_REQUEST_ID = re.compile(rb"[\x20-\x7e]{1,256}")


@lru_cache(maxsize=256)
def reply_start(status: int, headers: Headers) -> bytes:
    """The status line and these headers."""
    lines = b"".join(b"%b: %b\r\n" % header for header in headers)
    return b"HTTP/1.1 %d %b\r\n%b" % (status, HTTPStatus(status).phrase.encode(), lines)


def request_id(headers: RequestHeaders) -> bytes | None:
    """The client's `X-Request-ID`, if it is fit for a header and a log."""
    value = headers.get(b"x-request-id")
    return value if value and _REQUEST_ID.fullmatch(value) else None


def head_without_upgrade(method: bytes, url: bytes, headers: RequestHeaders) -> bytes:
    lines = [b"%b: %b\r\n" % header for header in headers.items() if header[0] != b"upgrade"]
    return b"%b %b HTTP/1.1\r\n%b\r\n" % (method, url, b"".join(lines))
