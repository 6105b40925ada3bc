"""What a client has sent, cut into one request's head and body at a time."""

from rawserve.http.head import Head
from rawserve.http.parsers import ChunkParser, HeadParser

_NO_HEAD = Head()


class Incoming:
    """The reading side of a connection.

    `unread` has arrived and has not been looked at. A request that repeats the `checked_head` is not parsed.
    """

    __slots__ = ("_chunks", "_left", "_max_header_bytes", "_parser", "checked_head", "unread")

    def __init__(self, max_header_bytes: int) -> None:
        self.unread = b""
        self.checked_head = _NO_HEAD
        self._max_header_bytes = max_header_bytes
        self._parser: HeadParser | None = None
        self._chunks: ChunkParser | None = None
        self._left = 0

    @property
    def is_in_head(self) -> bool:
        return self._parser is not None

    def known_head_in(self, data: bytes) -> tuple[Head, int, int] | None:
        """If `data` starts with the checked head, or nearly: its head, and its body's start and length."""
        head = self.checked_head
        found = head.pattern.find(data)
        return head.varied_in(data, self._max_header_bytes) if found is None else (head, *found)

    def read_head(self) -> tuple[Head | None, int | None]:
        """The next head, once it is whole. With a repeat of the checked one comes its body's length."""
        if self._parser is None:
            self.unread = self.unread.lstrip(b"\r\n")  # Some clients end a body with a line break.
            if found := self.known_head_in(self.unread):
                repeat, start, length = found
                self.unread = self.unread[start:]
                return repeat, length
            if not self.unread:
                return None, None
            self._parser = HeadParser(self._max_header_bytes)
        head, used = self._parser.read(self.unread)
        self.unread = self.unread[used:]
        if head is not None:
            self._close_parsers()
        return head, None

    def expect_body(self, length: int | None) -> None:
        """None for one in chunks."""
        self._left, self._chunks = length or 0, ChunkParser(self._max_header_bytes) if length is None else None

    def read_body(self) -> tuple[bytes, bool]:
        """What has come of the body since the last call, and whether that ends it."""
        if self._chunks is None:
            piece, self.unread = self.unread[: self._left], self.unread[self._left :]
            self._left -= len(piece)
            return piece, not self._left
        piece, used = self._chunks.read(self.unread)
        self.unread = self.unread[used:]
        if is_whole := self._chunks.is_whole:
            self._close_parsers()
        return piece, is_whole

    def forget_head(self) -> None:
        self.checked_head = _NO_HEAD

    def clear(self) -> None:
        self.unread = b""
        self._close_parsers()

    def _close_parsers(self) -> None:
        if parser := self._parser or self._chunks:
            parser.close()
        self._parser = self._chunks = None
