"""httptools, fed so that it stops at the end of one head or of one body in chunks.

By itself it parses all that it is given, however many requests that is, and bounds nothing.
"""

from contextlib import suppress

import httptools

from rawserve.http.errors import HeadersTooLargeError, TargetTooLongError
from rawserve.http.head import KEPT_HEADERS, Head
from rawserve.signature.errors import InputError

_CHUNKED_HEAD = b"POST / HTTP/1.1\r\ntransfer-encoding: chunked\r\n\r\n"
_MOST_PAUSES = 256
"""A body may be all empty lines. What is left of it then waits for another turn."""


def _feed(parser: httptools.HttpRequestParser, owner: "HeadParser | ChunkParser", data: bytes) -> int:
    """Returns how much it took. A head and a body in chunks both end with an empty line, so it pauses after each."""
    at, view = 0, memoryview(data)
    for _ in range(_MOST_PAUSES):
        if at == len(data) or owner.is_whole:
            break
        # An empty line may have begun in the last read.
        if (end := data.find(b"\n", at, 2) + 1) == 0:
            found = data.find(b"\n\r\n", max(at - 1, 0))
            end = len(data) if found < 0 else found + 3
        try:
            with suppress(httptools.HttpParserUpgrade):  # An offer, such as `curl --http2` makes, may be ignored.
                parser.feed_data(view[at:end])
        except httptools.HttpParserError as error:
            raise InputError(f"not a valid HTTP/1.1 request: {error}") from None
        at = end
    return at


class HeadParser:
    """Reads one request's line and headers."""

    def __init__(self, max_bytes: int) -> None:
        self.is_whole = False
        self._max_bytes = self._room = max_bytes
        self._has_line = False
        self._target = b""
        self._headers: dict[bytes, bytes] = {}
        self._head: Head | None = None
        self._parser: httptools.HttpRequestParser | None = httptools.HttpRequestParser(self)

    def read(self, data: bytes) -> tuple[Head | None, int]:
        """The head, once it is whole, and how much of `data` belongs to it."""
        assert self._parser is not None
        is_first, data = self._room == self._max_bytes, data[: self._room]
        used = _feed(self._parser, self, data)
        if self._head is not None:
            if is_first:
                self._head.remember(data[:used])
            return self._head, used
        self._room -= used
        self._has_line = self._has_line or b"\n" in data
        if not self._room:
            over = f"over {self._max_bytes} bytes (--max-header-bytes)"
            if self._has_line:
                raise HeadersTooLargeError(f"the headers are {over}")
            raise TargetTooLongError(f"the URL is {over}")
        return None, used

    def close(self) -> None:
        """It and httptools hold each other, and cycles are rarely collected."""
        self._parser = None

    def on_url(self, piece: bytes) -> None:
        self._target += piece

    def on_header(self, name: bytes, value: bytes) -> None:
        if (name := name.lower()) in KEPT_HEADERS:
            earlier = self._headers.get(name)
            self._headers[name] = value.rstrip() if earlier is None else b"%b, %b" % (earlier, value.rstrip())

    def on_headers_complete(self) -> None:
        parser, self.is_whole = self._parser, True
        assert parser is not None
        method, version = parser.get_method(), parser.get_http_version()
        self._head = Head(method, self._target, version, self._headers, parser.should_keep_alive())


class ChunkParser:
    """Reads one body in chunks, and drops its trailers."""

    def __init__(self, max_header_bytes: int) -> None:
        self.is_whole = False
        self._max_header_bytes = max_header_bytes
        self._bytes_since_content = 0
        self._pieces: list[bytes] = []
        self.on_body = self._pieces.append
        self._parser: httptools.HttpRequestParser | None = httptools.HttpRequestParser(self)
        self._parser.feed_data(_CHUNKED_HEAD)

    def read(self, data: bytes) -> tuple[bytes, int]:
        """The content in `data`, and how much of `data` belongs to the body."""
        assert self._parser is not None
        used = _feed(self._parser, self, data)
        content = b"".join(self._pieces)
        self._pieces.clear()
        self._bytes_since_content = 0 if content else self._bytes_since_content + used
        if self._bytes_since_content > self._max_header_bytes:
            raise HeadersTooLargeError(f"the trailers are over {self._max_header_bytes} bytes (--max-header-bytes)")
        return content, used

    def close(self) -> None:
        """As for `HeadParser`."""
        self._parser = None

    def on_message_complete(self) -> None:
        self.is_whole = True
