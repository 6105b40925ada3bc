"""httptools, fed so that it stops at the end of one head or of one body in chunks.

By itself it parses all that it is given, however many requests that is, and bounds nothing.
"""

import httptools

from rawserve.api.paths import read_headers
from rawserve.http.head import Head, HttpError

MOST_HEADERS = 256
"""Past this, only those that the service reads are kept. Each takes a hundred bytes, however short it is."""
_CHUNKED_HEAD = b"POST / HTTP/1.1\r\ntransfer-encoding: chunked\r\n\r\n"
_MOST_PAUSES = 256
"""A body may be all empty lines. What is left of it then waits for another turn."""


def _feed(parser: httptools.HttpRequestParser, data: bytes, start: int, limit: int) -> int:
    """Parses up to the next empty line, with which both a head and a body in chunks end. Returns where it stopped."""
    # An empty line may have begun in the last read.
    if not (end := data.find(b"\n", start, 2) + 1):
        found = data.find(b"\n\r\n", start and start - 1, limit)
        end = min(len(data), limit) if found < 0 else found + 3
    try:
        parser.feed_data(data[start:end])
    except httptools.HttpParserUpgrade:  # An offer, such as `curl --http2` makes, may be ignored.
        pass
    except httptools.HttpParserError as error:
        raise HttpError(400, f"not a valid HTTP/1.1 request: {error}") from None
    return end


class RequestParser:
    """Cuts what a client has sent into one request's head and body at a time.

    `unread` has arrived and has not been looked at. `is_in_head` while a head has begun and is not whole.
    """

    __slots__ = (
        "_chunks", "_has_all_pairs", "_has_line", "_is_head_whole", "_left", "_max_bytes", "_pairs", "_parser", "_room",
        "_target", "is_in_head", "unread",
    )  # fmt: skip

    def __init__(self, max_header_bytes: int) -> None:
        self.unread, self.is_in_head = b"", False
        self._max_bytes = max_header_bytes
        self._parser: httptools.HttpRequestParser | None = None
        self._chunks: ChunkParser | None = None
        self._left = 0

    def add(self, data: bytes) -> None:
        self.unread += data

    def read_head(self) -> Head | None:
        """The next head, once it is whole."""
        data, parser = self.unread, self._parser
        if parser is None:
            if not (data := data.lstrip(b"\r\n")):  # Some clients end a body with a line break.
                self.unread = b""
                return None
            self._target, self._room = b"", self._max_bytes
            self._pairs: list[tuple[bytes, bytes]] = []
            self._is_head_whole, self._has_line, self._has_all_pairs = False, False, True
            parser = httptools.HttpRequestParser(self)
        used = _feed(parser, data, 0, self._room)
        self.unread = data[used:]
        if len(self._pairs) > MOST_HEADERS:
            self._pairs, self._has_all_pairs = list(read_headers(self._pairs).items()), False
        if self._is_head_whole:
            pairs, self._pairs, self._parser, self.is_in_head = self._pairs, [], None, False
            method, version = parser.get_method(), parser.get_http_version()
            return Head(method, self._target, version, pairs, parser.should_keep_alive(), self._has_all_pairs)
        self._parser, self.is_in_head = parser, True
        self._room -= used
        self._has_line = self._has_line or data.find(b"\n", 0, used) >= 0
        if self._room <= 0:
            over = f"over {self._max_bytes} bytes (--max-header-bytes)"
            raise HttpError(431, f"the headers are {over}") if self._has_line else HttpError(414, f"the URL is {over}")
        return None

    def expect_body(self, length: int | None) -> None:
        """None for one in chunks."""
        if length is None:
            self._chunks = ChunkParser(self._max_bytes)
        else:
            self._left = length

    def read_body(self) -> tuple[bytes, bool]:
        """What has come of the body since the last call, and whether that ends it."""
        if self._chunks is None:
            piece, self.unread = self.unread[: self._left], self.unread[self._left :]
            self._left -= len(piece)
            return piece, not self._left
        piece, used = self._chunks.read(self.unread)
        self.unread = self.unread[used:]
        if is_whole := self._chunks.is_whole:
            self._chunks = None
        return piece, is_whole

    def close(self) -> None:
        """httptools and its callbacks hold each other, and cycles are rarely collected."""
        if self._chunks is not None:
            self._chunks.close()
        self.unread, self.is_in_head, self._parser, self._chunks = b"", False, None, None

    def on_url(self, piece: bytes) -> None:
        self._target += piece

    def on_header(self, name: bytes, value: bytes) -> None:
        self._pairs.append((name.lower(), value))

    def on_headers_complete(self) -> None:
        self._is_head_whole = True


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
        used = 0
        for _ in range(_MOST_PAUSES):
            if used == len(data) or self._parser is None:
                break
            used = _feed(self._parser, data, used, len(data))
        content = b"".join(self._pieces)
        self._pieces.clear()
        self._bytes_since_content = 0 if content else self._bytes_since_content + used
        if self._bytes_since_content > self._max_header_bytes:
            raise HttpError(431, f"the trailers are over {self._max_header_bytes} bytes (--max-header-bytes)")
        return content, used

    def close(self) -> None:
        self._parser = None

    def on_message_complete(self) -> None:
        self.is_whole = True
        self.close()
