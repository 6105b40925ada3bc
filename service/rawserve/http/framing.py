"""HTTP/1.1 replies as bytes."""

from email.utils import formatdate
from functools import lru_cache
from http import HTTPStatus

from rawserve.protocols.json_replies import JSON
from rawserve.serving.jobs import Headers

CONTINUE = b"HTTP/1.1 100 Continue\r\n\r\n"
REPLY_BEGINNING = b"HTTP/1.1 "


class ReplyStarts:
    """The status lines, and the headers that do not depend on the request, of the replies of one moment.

    `json_200s` keeps those that it has made for a 200 in JSON, by length, since a lookup costs half as much as a call.
    It stays small because a new one takes over at each tick.
    """

    def __init__(self) -> None:
        self._date = f"date: {formatdate(usegmt=True)}\r\n".encode()
        self.json_200s: dict[int, bytes] = {}

    def make(self, status: int, headers: Headers, length: int) -> bytes:
        start = b"%b%bcontent-length: %d\r\n" % (_status_and_headers(status, headers), self._date, length)
        if status == 200 and headers is JSON:
            self.json_200s[length] = start
        return start


@lru_cache(maxsize=256)
def _status_and_headers(status: int, headers: Headers) -> bytes:
    lines = b"".join(b"%b: %b\r\n" % header for header in headers)
    return b"HTTP/1.1 %d %b\r\n%b" % (status, HTTPStatus(status).phrase.encode(), lines)
