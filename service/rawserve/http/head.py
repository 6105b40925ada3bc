"""A request's line and headers, and what follows from them alone."""

import re
from collections import Counter
from weakref import WeakValueDictionary

from rawserve._core import HeadPattern
from rawserve.http.errors import UnknownTransferError, UnknownVersionError
from rawserve.http.routes import find_predict_route
from rawserve.protocols.open_inference import HEADER_LENGTH
from rawserve.serving.jobs import REQUEST_ID, ROUTING_KEY, request_id_of
from rawserve.signature.errors import InputError, show

KEPT_HEADERS = frozenset(
    {
        HEADER_LENGTH, b"authorization", b"content-encoding", b"content-length", b"content-type", b"expect", b"host",
        b"if-modified-since", b"if-none-match", b"transfer-encoding", REQUEST_ID, ROUTING_KEY,
    }
)  # fmt: skip
"""Those that the service reads. Keeping the others would let a connection hold many times what it sent."""
_FIXED_HEADERS = (KEPT_HEADERS - {REQUEST_ID, ROUTING_KEY, b"content-length"}) | {
    b"connection",
    b"proxy-connection",
    b"upgrade",
}
"""A change in one of these needs the parser, or the checks that follow it."""

_PLAIN_VALUE = re.compile(rb"[!-~]+(?: [!-~]+)*")
_HOST = re.compile(rb"[\w.~%!$&'()*+,;=:\[\]-]*")
_SCHEME_AND_HOST = re.compile(rb"https?://[^/?]*/?", re.IGNORECASE)
_LENGTH = re.compile(rb"\r\ncontent-length:[ \t]*([0-9]+)", re.IGNORECASE)
_HEAD_END = b"\r\n\r\n"
_MOST_LENGTH_DIGITS = 11
_MOST_REMEMBERED_BYTES = 4096
_NO_PATTERN = HeadPattern(b"", b"")
_SHARED: "WeakValueDictionary[tuple[bytes, bytes], Head]" = WeakValueDictionary()


def origin_form(target: bytes) -> bytes:
    """The path and query of a target that may be a whole URL, as a client sends it to a proxy."""
    found = _SCHEME_AND_HOST.match(target)
    return b"/" + target[found.end() :] if found else target


class Head:
    """What a connection knows of a request before its body. With no arguments, that of one which could not be read.

    `route` is None unless it asks for a prediction. `reply_lines` are the last headers of its reply, and the empty
    line. `closing_lines` take their place in a reply that ends the connection.

    Most clients send the same head every time but for its length. `pattern` knows such a repeat, which needs no parse.
    """

    __slots__ = (
        "__weakref__", "_around_length", "_lines", "_sent", "closing_lines", "encoding", "headers", "keep_alive",
        "method", "pattern", "query", "reply_lines", "request_id", "route", "routing_key", "url", "version",
    )  # fmt: skip

    def __init__(
        self,
        method: bytes = b"",
        target: bytes = b"",
        version: str = "1.1",
        headers: dict[bytes, bytes] | None = None,
        keep_alive: bool = False,
    ) -> None:
        self.method, self.url, self.version, self.keep_alive = method, origin_form(target), version, keep_alive
        self.headers = headers = headers or {}
        self.route = find_predict_route(self.url) if method == b"POST" else None
        self.query = self.url.partition(b"?")[2]
        self.encoding = headers.get(b"content-encoding", b"")
        self.request_id, self.routing_key = request_id_of(headers), headers.get(ROUTING_KEY)
        echo = b"x-request-id: %b\r\n" % self.request_id if self.request_id else b""
        staying = b"connection: keep-alive\r\n" * (version == "1.0")
        self.reply_lines, self.closing_lines = echo + staying + b"\r\n", echo + b"connection: close\r\n\r\n"
        self.pattern, self._sent = _NO_PATTERN, b""
        self._lines: list[tuple[bytes, bytes, bytes]] | None = None

    @property
    def path(self) -> bytes:
        return self.url.partition(b"?")[0]

    @property
    def expects_continue(self) -> bool:
        return self.version == "1.1" and self.headers.get(b"expect", b"").lower() == b"100-continue"

    def body_length(self) -> int | None:
        """None for a body in chunks. Raises for a head that RFC 9112 has a server refuse."""
        if self.version not in ("1.0", "1.1"):
            raise UnknownVersionError(f"this service speaks HTTP/1.1, not HTTP/{self.version}")
        if self.method == b"CONNECT":
            raise InputError("this service speaks HTTP/1.1 only, and is no proxy")
        host = self.headers.get(b"host")
        if (self.version == "1.1") if host is None else not _HOST.fullmatch(host):
            raise InputError("a request needs exactly one valid Host header, such as Host: localhost")
        codings = self.headers.get(b"transfer-encoding")
        if codings is None:
            return int(self.headers.get(b"content-length", b"").lstrip(b"0") or 0)
        if self.version == "1.0":
            raise InputError("HTTP/1.0 has no Transfer-Encoding; send Content-Length")
        if codings.strip(b", \t").lower() != b"chunked":
            raise UnknownTransferError(
                f"Transfer-Encoding {show(codings.decode('latin-1'))} is not supported; use chunked alone"
            )
        return None

    def remember(self, sent: bytes) -> None:
        """Keep the bytes that this head was parsed from, for `pattern` and `varied_in`."""
        if len(sent) <= _MOST_REMEMBERED_BYTES and sent.endswith(_HEAD_END) and (length := _LENGTH.search(sent)):
            self._around_length = sent[: length.start(1)], sent[length.end(1) :]
            self.pattern, self._sent = HeadPattern(*self._around_length), sent

    def shared(self) -> "Head":
        """One object for all that differ only in length. Among thousands of connections, it stays in the cache."""
        return _SHARED.setdefault(self._around_length, self) if self._sent else self

    def varied_in(self, data: bytes, most_bytes: int) -> "tuple[Head, int, int] | None":
        """A new head, its body's start and length, if `data` starts with this head but for values that need no check.

        A request id, a routing key or a proxy's trace differs every time, and would otherwise halve a worker's speed.
        """
        end = data.find(_HEAD_END, 0, min(most_bytes, _MOST_REMEMBERED_BYTES))
        if self._lines is None:
            self._lines = self._variable_lines()
        if end < 0 or len(lines := data[:end].split(b"\r\n")) != len(self._lines):
            return None
        headers = self.headers.copy()
        for sent, (known, start, name) in zip(lines, self._lines, strict=True):
            if sent != known:
                value = sent.removeprefix(start)
                if len(value) == len(sent) or not _PLAIN_VALUE.fullmatch(value):
                    return None
                if name in headers:
                    headers[name] = value
        length = headers[b"content-length"]
        if not (length.isdigit() and len(length) <= _MOST_LENGTH_DIGITS):
            return None
        return Head(self.method, self.url, self.version, headers, self.keep_alive), end + len(_HEAD_END), int(length)

    def _variable_lines(self) -> list[tuple[bytes, bytes, bytes]]:
        """Each line, what precedes its value if that may vary, and its name."""
        if not self._sent:
            return []
        first, *lines = self._sent.removesuffix(_HEAD_END).split(b"\r\n")
        spellings = [line.partition(b":")[0] for line in lines]
        counts = Counter(map(bytes.lower, spellings))
        return [(first, b"", b"")] + [
            (line, (spelt + b": ") * (name not in _FIXED_HEADERS and counts[name] == 1), name)
            for line, spelt, name in zip(lines, spellings, map(bytes.lower, spellings), strict=True)
        ]
