"""One keep-alive connection, with one request on it at a time."""

import asyncio
import ssl
from collections.abc import Iterable
from typing import NamedTuple, Protocol, cast
from urllib.parse import urlsplit

import httptools

from rawserve.bench.report import LOST


class Target(NamedTuple):
    """Where the load goes, and what it is.

    `requests` are whole, head and body, so that sending one is a single write.
    """

    host: str
    port: int
    requests: list[bytes]
    tls: ssl.SSLContext | None = None

    @classmethod
    def of(cls, url: str, bodies: Iterable[bytes], key: str | None = None) -> "Target":
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise ValueError(f"{url} is not an http:// or https:// address")
        path = (parts.path or "/") + (parts.query and f"?{parts.query}")
        head = f"POST {path} HTTP/1.1\r\nhost: {parts.netloc}\r\ncontent-type: application/json\r\n".encode()
        if key:
            head += f"authorization: Bearer {key}\r\n".encode()
        requests = [b"%bcontent-length: %d\r\n\r\n%b" % (head, len(body), body) for body in bodies]
        if not requests:
            raise ValueError("there is no body to send")
        tls = ssl.create_default_context() if parts.scheme == "https" else None
        return cls(parts.hostname, parts.port or (443 if tls else 80), requests, tls)


class Owner(Protocol):
    def finished(self, status: int, due: float, sent: float) -> None: ...
    def freed(self, connection: "Connection") -> None: ...
    def closed(self, connection: "Connection") -> None: ...


class Connection(asyncio.Protocol):
    """It has no `on_header` or `on_body`, so the parser makes one call into Python for each reply."""

    transport: asyncio.Transport

    def __init__(self, owner: Owner) -> None:
        self._owner = owner
        self._parser = httptools.HttpResponseParser(self)
        self._times: tuple[float, float] | None = None

    def send(self, request: bytes, due: float, now: float) -> None:
        self._times = due, now
        self.transport.write(request)

    def abandon(self) -> None:
        self._finish(LOST)
        self.transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserError:
            self.abandon()

    def on_message_complete(self) -> None:
        status = self._parser.get_status_code()
        if status < 200:
            return
        if self._finish(status) and self._parser.should_keep_alive():
            self._owner.freed(self)
        else:
            self.transport.abort()

    def connection_lost(self, error: Exception | None) -> None:
        self._finish(LOST)
        self._owner.closed(self)

    def _finish(self, status: int) -> bool:
        times, self._times = self._times, None
        if times:
            self._owner.finished(status, *times)
        return times is not None
