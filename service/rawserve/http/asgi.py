"""Calling the ASGI app for one request, and framing its reply."""

import asyncio
import contextvars

from starlette.types import Message

from rawserve.api.guard import BEGAN
from rawserve.api.paths import CONTENT_LENGTH, HEALTH_PATHS, LIVENESS_PATHS
from rawserve.api.replies import error_reply
from rawserve.http.client import Client
from rawserve.http.head import Head, HttpError
from rawserve.http.parsing import MOST_HEADERS
from rawserve.serving.errors import CLIENT_LEFT, UnavailableError, log_if_unexpected

_ASGI = {"version": "3.0", "spec_version": "2.3"}


class AppExchange:
    """One call of the ASGI app. It gets the body whole, and its reply may come in pieces."""

    def __init__(self, client: Client, head: Head, began: float) -> None:
        self._client, self._head, self._began = client, head, began
        self._is_started = self._is_replying = self._is_over = self._is_chunked = False
        self._body: bytes | None = None
        self._body_bytes = 0
        self._start: Message | None = None
        self._left: int | None = None  # Of the bytes that its Content-Length has promised.
        self._changed: asyncio.Event | None = None

    def admit(self, length: int) -> None:
        """The model is not looked up, since its errors are only for those whom the user's middleware lets in."""
        self._body_bytes = length
        if not self._head.has_all_pairs:
            raise HttpError(431, f"the request has over {MOST_HEADERS} headers")
        if not self._client.context.is_app_ready and self._head.path not in LIVENESS_PATHS:
            raise UnavailableError("not ready: the models are loading, or the app is starting; retry later")

    def start(self, body: bytes, now: float) -> None:
        self.admit(len(body))
        self._body, self._is_started, context = body, True, self._client.context
        context.scheduler.charge_for_task()
        # A fresh context, or this request would see the variables of whichever one last woke the scheduler.
        task = asyncio.get_running_loop().create_task(self._call_app(), context=contextvars.Context())
        context.tasks.add(task)
        task.add_done_callback(context.tasks.discard)

    def refuse(self, error: Exception) -> None:
        if self._is_over:
            return
        self._end()
        if self._is_replying:
            self._client.close()  # The reply lacks its end, so the client does not take it for whole.
        else:
            reply = error_reply(error)
            # The app counts what it has begun on, and a probe's 503 is its answer.
            if not self._is_started and (
                reply.status != UnavailableError.status or self._head.path not in HEALTH_PATHS
            ):
                self._client.context.service.count_refusal(self._head.route, reply.status, self._began)
            self._client.refuse(reply, self._body_bytes)

    def abandon(self) -> None:
        if not (self._is_over or self._is_started or self._head.route is None):
            self._client.context.service.count_refusal(self._head.route, CLIENT_LEFT, self._began)
        self._end()

    def resume(self) -> None:
        """The connection takes bytes again."""
        if self._changed is not None:
            self._changed.set()
            self._changed = None

    async def _call_app(self) -> None:
        head, client = self._head, self._client
        scope = {
            **client.scope(),
            "type": "http",
            "asgi": _ASGI,
            "http_version": head.version,
            "method": head.method.decode(),
            "root_path": "",
            "path": head.path,
            "raw_path": head.raw_path,
            "query_string": head.query,
            "headers": [(name, value.rstrip()) for name, value in head.pairs],
            BEGAN: self._began,
        }
        try:
            await client.app(scope, self._receive, self._send)
            if not self._is_over:
                raise RuntimeError("the app returned before its reply was whole")
        except Exception as error:
            log_if_unexpected(error)
            self.refuse(error)
        except asyncio.CancelledError:
            self.refuse(UnavailableError("the request was cancelled; retry"))
            raise

    async def _receive(self) -> Message:
        if (body := self._body) is not None and not self._is_over:
            self._body = None
            return {"type": "http.request", "body": body, "more_body": False}
        while not self._is_over:
            await self._change()
        return {"type": "http.disconnect"}

    async def _send(self, message: Message) -> None:
        if message["type"] != ("http.response.start" if self._start is None else "http.response.body"):
            raise RuntimeError(f"the app sent {message['type']} out of turn")
        if self._start is None:
            self._start = message
            released = asyncio.Event() if message["status"] == UnavailableError.status else None
            if released and self._client.hold_back(message["status"], released.set, self._body_bytes):
                await released.wait()
            return
        while self._client.is_blocked and not self._is_over:
            await self._change()
        if not self._is_over:
            self._write(self._start, message.get("body", b""), message.get("more_body", False))

    def _write(self, start: Message, body: bytes, has_more: bool) -> None:
        client, head, first = self._client, self._head, b""
        has_no_body = head.method == b"HEAD" or start["status"] in (204, 304)
        if not self._is_replying:
            if head.route is None:  # A prediction had its room before it ran.
                try:
                    client.context.service.replies.check(client.context.queue_of(head.path), len(body))
                except UnavailableError as error:
                    self.refuse(error)
                    return
            lines = self._header_lines(start, None if has_more else len(body), has_no_body)
            # A reply to HTTP/1.0 that has no length ends with its connection.
            must_close = not (has_no_body or self._is_chunked) and self._left is None
            first = client.begin_reply(start["status"], lines, must_close or b"connection: close\r\n" in lines.lower())
            self._is_replying = True
        if has_no_body:
            body = b""
        elif self._is_chunked:
            body = b"%x\r\n%b\r\n" % (len(body), body) * bool(body) + b"0\r\n\r\n" * (not has_more)
        elif self._left is not None:
            self._left -= len(body)
            if self._left < 0 or (self._left and not has_more):
                client.write(first, b"")
                raise RuntimeError("the app's reply is not as long as its Content-Length")
        client.write(first, body)
        if not has_more:
            self._end()
            client.end_reply()

    def _header_lines(self, start: Message, length: int | None, has_no_body: bool) -> bytes:
        """The app's headers, and whichever says where the body ends."""
        pairs = [pair for pair in start.get("headers", ()) if pair[0].lower() != b"transfer-encoding"]
        self._left = next((int(value) for name, value in pairs if name.lower() == CONTENT_LENGTH), None)
        if self._left is None and not has_no_body:
            if length is not None:
                pairs.append((CONTENT_LENGTH, b"%d" % length))
                self._left = length
            elif self._head.version == "1.1":
                pairs.append((b"transfer-encoding", b"chunked"))
                self._is_chunked = True
        lines = b"".join([b"%b: %b\r\n" % (name, value) for name, value in pairs])
        if not lines.count(b"\r") == lines.count(b"\n") == len(pairs) or b"\0" in lines:
            raise RuntimeError("a header of the app's reply holds a line break or a NUL")
        return lines

    async def _change(self) -> None:
        self._changed = self._changed or asyncio.Event()
        await self._changed.wait()

    def _end(self) -> None:
        self._is_over = True
        self.resume()
