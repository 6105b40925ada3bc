"""One request handed to the ASGI app, whose answer comes back as a whole reply."""

import asyncio
from collections.abc import Callable
from urllib.parse import unquote

from starlette.types import ASGIApp, Message

from rawserve.api.replies import Headers, Reply, error_reply
from rawserve.api.wire import Request


class AsgiLane:
    """`on_read` is called when the app first wants the body."""

    def __init__(self, request: Request, respond: Callable[[Reply], None], on_read: Callable[[], None]) -> None:
        self._request = request
        self._respond = respond
        self._on_read = on_read
        self._inbox: asyncio.Queue[Message] = asyncio.Queue()
        self._status = 500
        self._headers: Headers = ()
        self._body: list[bytes] = []
        self._done = False

    async def run(self, app: ASGIApp) -> None:
        path, _, query = self._request.url.partition(b"?")
        scope = {
            "type": "http",
            "asgi": {"version": "3.0", "spec_version": "2.4"},
            "http_version": "1.1",
            # The connection leaves out the body of a reply to HEAD.
            "method": "GET" if self._request.method == b"HEAD" else self._request.method.decode(),
            "root_path": "",
            "path": unquote(path),
            "raw_path": path,
            "query_string": query,
            "headers": list(self._request.headers.items()),
        }
        try:
            await app(scope, self._receive, self._send)
        except Exception as error:
            self.fail(error)

    def add(self, piece: bytes) -> None:
        if not self._done:
            self._inbox.put_nowait({"type": "http.request", "body": piece, "more_body": True})

    def submit(self) -> None:
        self._inbox.put_nowait({"type": "http.request", "body": b"", "more_body": False})

    def abandon(self) -> None:
        self._done = True
        self._inbox.put_nowait({"type": "http.disconnect"})

    def fail(self, error: Exception) -> None:
        if not self._done:
            self._finish(error_reply(error))

    async def _receive(self) -> Message:
        self._on_read()
        return await self._inbox.get()

    async def _send(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self._status = message["status"]
            self._headers = tuple((name, value) for name, value in message["headers"] if name != b"content-length")
        elif not self._done:
            self._body.append(message.get("body", b""))
            if not message.get("more_body"):
                self._finish(Reply(self._status, self._headers, b"".join(self._body)))

    def _finish(self, reply: Reply) -> None:
        self.abandon()
        self._respond(reply)
