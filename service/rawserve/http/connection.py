"""One client's HTTP/1.1 connection: when it is read, when it is answered, and when it ends."""

import asyncio
from collections.abc import Callable
from functools import partial
from http import HTTPStatus
from time import monotonic
from typing import Any, cast

from uvicorn import Config
from uvicorn.protocols.utils import get_local_addr, get_remote_addr, is_ssl

from rawserve.api.paths import is_public
from rawserve.api.replies import Reply
from rawserve.http.asgi import AppExchange
from rawserve.http.context import PROBE_QUEUES, HttpContext
from rawserve.http.direct import DirectExchange
from rawserve.http.head import UNREADABLE, Head, split_target
from rawserve.http.outgoing import Outgoing
from rawserve.http.parsing import RequestParser
from rawserve.http.websockets import hand_over, wants_websocket
from rawserve.serving.admission.budget import SMALL_BYTES, Reservation, Upload
from rawserve.serving.errors import SlowClientError, UnavailableError
from rawserve.serving.jobs import AUTHORIZATION, Body, Headers
from rawserve.serving.observers.access_log import log_request

Exchange = DirectExchange | AppExchange

_LINGER_S = 5.0
_LAST_REQUEST_S = 1.0
_FIRST_LINE_BYTES = 512
_PHRASES = {status.value: status.phrase.encode() for status in HTTPStatus}


class Connection(asyncio.Protocol):
    """uvicorn's protocol class: it reads a client's requests, and writes their replies.

    It has one request at a time, so replies keep their order. What follows stays unread until that is answered. A
    request may be refused before it is whole; the rest of its body is then read and dropped.

    Whatever changes its state ends with `_settle`, which decides what comes next. `_since` is on the context's clock.
    """

    __slots__ = (
        "_app_state", "_arrived", "_began", "_config", "_exchange", "_has_ended", "_has_turn", "_head", "_held_refusal",
        "_is_closing", "_is_paused", "_is_retired", "_is_used", "_is_whole", "_keep_alive", "_outgoing", "_parser",
        "_scope", "_since", "_status", "_transport", "_unread_room", "_upload", "app", "context",
    )  # fmt: skip
    _transport: asyncio.Transport
    _outgoing: Outgoing

    def __init__(
        self, config: Config, server_state: HttpContext, app_state: dict[str, Any], _loop: object = None
    ) -> None:
        self.context, self.app = server_state, config.loaded_app
        self._config, self._app_state = config, app_state
        self._parser = RequestParser(server_state.settings.max_header_bytes)
        self._since = server_state.clock
        self._arrived = self._began = 0.0
        self._unread_room: Reservation | None = None
        self._scope: dict[str, Any] | None = None
        self._has_turn = False  # `_read` is running, or waits in the scheduler.
        self._is_paused = self._has_ended = self._is_closing = self._is_used = self._is_retired = False
        # The request at hand. `_status` is 0 until its reply begins.
        self._exchange: Exchange | None = None
        self._head, self._status = UNREADABLE, 0
        self._is_whole = self._keep_alive = False
        self._upload: Upload | None = None
        self._held_refusal: Callable[[], None] | None = None

    # What asyncio and uvicorn call.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._outgoing = Outgoing(self._transport)
        self.context.connections.add(self)
        self._is_retired = self.context.service.registry.draining

    def connection_lost(self, error: Exception | None) -> None:
        self.context.connections.discard(self)
        self.context.limiter.remove(self)
        self._stop()
        self._outgoing.drop()

    def data_received(self, data: bytes) -> None:
        if self._is_closing:
            return
        now, scheduler = monotonic(), self.context.scheduler
        if not self._parser.unread:
            self._arrived = now
        self._parser.add(data)
        if self._may_read() and (now < scheduler.ends or scheduler.allows(self._queue())):
            self._read()
        else:
            self._settle()

    def eof_received(self) -> bool:
        """A client may close its own side and still read, though not over TLS."""
        self._has_ended = True
        if not self._transport.can_write_eof():
            return False
        if self._is_closing:
            self._outgoing.close(linger=False)
        self._settle()
        return True

    def pause_writing(self) -> None:
        self._outgoing.pause(self.context.clock)

    def resume_writing(self) -> None:
        self._since = self.context.clock
        self._outgoing.resume()
        if self._exchange is not None:
            self._exchange.resume()
        self._await_next()

    def retire(self, within: float = 0) -> None:
        """The drain has begun, so its next reply is its last."""
        self._is_retired = True

    def shutdown(self) -> None:
        """The port has closed. `check_time` gives it a moment for a request that is on its way."""
        self.retire()

    # What the listener calls.

    def check_time(self) -> None:
        """Called twice a second, which costs less than a timer a request."""
        context, settings, is_in_request = self.context, self.context.settings, self._exchange is not None
        waited_s, stopped_s = context.clock - self._since, context.clock - context.stopped_at
        if self not in context.connections:  # It is a WebSocket now.
            return
        if (blocked_since := self._outgoing.blocked_since) is not None:
            blocked_s = context.clock - blocked_since
            if blocked_s > settings.body_timeout_s or min(blocked_s, stopped_s) > _LINGER_S:
                context.service.metrics.worker.record_drop("slow_reader")
                self._transport.abort()
        elif self._is_closing:
            if waited_s > (_LAST_REQUEST_S if stopped_s > 0 else _LINGER_S):
                self._transport.abort()
        elif is_in_request and self._is_whole:
            if self._has_ended and self._outgoing.is_client_gone(may_write=not self._status):
                self._transport.abort()
        elif self._has_turn:
            return
        elif is_in_request or self._parser.is_in_head:
            part, most_s = ("body", settings.body_timeout_s) if is_in_request else ("header", settings.header_timeout_s)
            if waited_s > most_s or stopped_s > _LINGER_S:
                self._fail(SlowClientError(f"the {part} is not whole after {waited_s:.1f} s (--{part}-timeout-s)"))
        else:
            most_s = settings.idle_timeout_s if self._is_used else settings.header_timeout_s
            if waited_s > (_LAST_REQUEST_S if stopped_s > 0 else most_s):
                self.close()

    @property
    def is_probing(self) -> bool:
        """Whether it waits for an answer about health or metrics."""
        return (self._has_turn or self._exchange is not None) and self._queue() in PROBE_QUEUES

    def evict(self) -> None:
        """It is past the limit on connections, and its place is needed."""
        if self._is_closing:
            self._transport.abort()
        else:
            self._fail(self.context.limiter.refusal())
            self._transport.close()

    # What an exchange calls.

    @property
    def is_blocked(self) -> bool:
        return self._outgoing.blocked_since is not None

    def scope(self) -> dict[str, Any]:
        """The connection's part of an ASGI scope."""
        if self._scope is None:
            transport, scheme = self._transport, "https" if is_ssl(self._transport) else "http"
            self._scope = {"server": get_local_addr(transport), "client": get_remote_addr(transport), "scheme": scheme}
        return {**self._scope, "state": self._app_state.copy()}

    def reply(self, status: int, headers: Headers, body: Body, reservation: Reservation | None = None) -> None:
        """A whole reply of our own."""
        lines = b"content-length: %d\r\n" % len(body)
        for header in headers:
            lines += b"%b: %b\r\n" % header
        if request_id := self._head.request_id:
            lines += b"x-request-id: %b\r\n" % request_id
        self.write(self.begin_reply(status, lines), b"" if self._head.method == b"HEAD" else body, reservation)
        self.end_reply()

    def refuse(self, reply: Reply, body_bytes: int) -> None:
        """Unlike any other reply, it may come before the request is whole."""
        # The rest of the body is read and dropped, unless it is too large or may never come.
        if not self._is_whole and ((self._upload is None and self._head.expects_continue) or reply.status == 413):
            self._keep_alive = False
        self._drop_upload()
        send = partial(self._send_refusal, reply)
        if self.hold_back(reply.status, send, body_bytes):
            self._held_refusal = send
        else:
            send()

    def hold_back(self, status: int, release: Callable[[], None], body_bytes: int) -> bool:
        """Whether this reply must wait for `release` to be called, since its client may retry at once."""
        may_retry = status == UnavailableError.status and self._head.route is not None and self._keep_alive
        return may_retry and self.context.throttle.hold(release, body_bytes, monotonic())

    def begin_reply(self, status: int, header_lines: bytes, must_close: bool = False) -> bytes:
        """Returns all that comes before the body, for `write`."""
        self._status = status
        if must_close or self._is_retired or not self._keep_alive:
            self._keep_alive = False
            header_lines += b"connection: close\r\n"
        elif self._head.version == "1.0":
            header_lines += b"connection: keep-alive\r\n"
        phrase = _PHRASES.get(status, b"")
        return b"HTTP/1.1 %d %b\r\ndate: %b\r\n%b\r\n" % (status, phrase, self.context.date, header_lines)

    def write(self, start: bytes, body: Body, reservation: Reservation | None = None) -> None:
        """A large body counts against the budget for replies until the client has taken it."""
        if reservation is None and len(body) <= SMALL_BYTES:
            self._outgoing.write(start + body)
        else:
            self._outgoing.write_large(
                start, body, reservation or Reservation(self.context.service.replies, self._queue())
            )

    def end_reply(self) -> None:
        if self.context.settings.access_log:
            head = self._head
            path = head.raw_path[:256].decode(errors="backslashreplace")
            log_request(head.method.decode(), path, self._status, monotonic() - self._began, head.request_id)
        if self._is_whole:
            self._end_request()
        if not self._keep_alive:
            self.close(linger=not self._is_whole or bool(self._parser.unread))
        elif self._parser.unread or self._has_ended:
            self._await_next()

    def close(self, linger: bool = False) -> None:
        """Closing on unread bytes resets the connection, and the client may lose the reply. Lingering drops them."""
        if not self._is_closing:
            self._stop()
            self._pause(False)
            self._outgoing.close(linger and not self._has_ended)

    # Reading.

    def _may_read(self) -> bool:
        if self._has_turn or self._is_closing:
            return False
        return self._outgoing.blocked_since is None if self._exchange is None else not self._is_whole

    def _read(self) -> None:
        """As much of one request as has arrived."""
        self._has_turn = True
        try:
            if self._is_closing:
                return
            if self._exchange is None:
                self._read_head()
            else:
                self._pass_body(self._exchange, *self._parser.read_body())
        except Exception as error:
            self._fail(error)
        self._has_turn = False
        self._settle()

    def _read_head(self) -> None:
        parser, context = self._parser, self.context
        if not parser.is_in_head:
            self._began = self._arrived
            if (head := parser.read_head()) is None:
                self._since = context.clock if parser.is_in_head else self._since
                return
        elif (head := parser.read_head()) is None:
            return
        self._head, self._status, self._keep_alive, self._is_whole = head, 0, head.keep_alive, False
        kind = DirectExchange if context.is_direct and head.route is not None else AppExchange
        self._exchange = exchange = kind(self, head, self._began)
        parser.expect_body(length := head.body_length())
        piece, self._is_whole = parser.read_body()
        try:
            self._check(head)
            if not self._is_whole:
                self._open_upload(exchange, length or 0).add(piece)
            elif kind is AppExchange and self._config.ws_protocol_class and wants_websocket(head):
                exchange.admit(0)
                self._become_websocket(head)
            else:
                exchange.start(piece, self._arrived)
        except Exception as error:
            exchange.refuse(error)

    def _check(self, head: Head) -> None:
        """The limit on connections, and the API key. The app checks that too, but only once the body has come."""
        context = self.context
        if not context.limiter.add(self):
            self._keep_alive = False
            if context.queue_of(head.path) not in PROBE_QUEUES:
                raise context.limiter.refusal()
        self._is_used, keys = True, context.service.keys
        if keys.required and not is_public(head.method.decode(), head.path):
            keys.check(head.headers.get(AUTHORIZATION, b""))

    def _open_upload(self, exchange: Exchange, length: int) -> Upload:
        """A body that has begun is read to its end even if the queue fills, since that may have room again by then."""
        service, self._since = self.context.service, self.context.clock
        exchange.admit(length)
        self._upload = Upload(service.uploads, self._queue(), service.max_body_bytes, length)
        if self._head.expects_continue:
            self._outgoing.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        return self._upload

    def _pass_body(self, exchange: Exchange, piece: bytes, is_last: bool) -> None:
        self._is_whole = is_last
        if self._upload is None:  # It was refused.
            if is_last and self._held_refusal is None:
                self._end_request()
            return
        try:
            if is_last:
                body = self._upload.finish(piece)
                self._drop_upload()
                exchange.start(body, self._arrived)
            else:
                self._upload.add(piece)
        except Exception as error:
            exchange.refuse(error)

    def _become_websocket(self, head: Head) -> None:
        """It keeps its place in the limit on connections."""
        early, self._exchange = self._parser.unread, None
        self._stop()
        self._pause(False)
        self.context.connections.discard(self)
        on_lost = partial(self.context.limiter.remove, self)
        hand_over(self._transport, head, early, self._config, self.context, self._app_state, on_lost)

    def _queue(self) -> str:
        if self._exchange is not None:
            return self.context.queue_of(self._head.path)
        target = self._parser.unread[:_FIRST_LINE_BYTES].partition(b" ")[2].partition(b" ")[0]
        return self.context.queue_of(split_target(target)[1])

    # What comes next.

    def _end_request(self) -> None:
        self._exchange, self._head, self._since = None, UNREADABLE, self.context.clock

    def _await_next(self) -> None:
        """A request that waited behind a reply counts as arriving now."""
        self._arrived = monotonic()
        self._settle()

    def _settle(self) -> None:
        """Waits for a turn if there is something to read, ends with the client, and reads no more than can be held."""
        unread = self._parser.unread
        if self._is_closing or not (unread or self._has_ended or self._is_paused or self._unread_room):
            return
        if self._may_read():
            if unread:
                self._has_turn = True
                self.context.scheduler.wait(self._queue(), self._read)
            elif self._has_ended:
                self.close()
                return
        try:
            self._hold_unread(len(unread))
        except UnavailableError as error:
            self._fail(error)
        else:
            self._pause(len(unread) > SMALL_BYTES)

    def _hold_unread(self, size: int) -> None:
        """Counts it as an upload, and raises if there is no room."""
        if size > SMALL_BYTES:
            self._unread_room = self._unread_room or Reservation(self.context.service.uploads, self._queue())
            self._unread_room.acquire(size)
        elif self._unread_room is not None:
            self._unread_room.release()
            self._unread_room = None

    def _pause(self, is_paused: bool) -> None:
        if is_paused != self._is_paused and not self._has_ended and not self._transport.is_closing():
            self._is_paused = is_paused
            (self._transport.pause_reading if is_paused else self._transport.resume_reading)()

    def _send_refusal(self, reply: Reply) -> None:
        self._held_refusal = None
        if not self._is_closing:
            self.reply(*reply)

    def _fail(self, error: Exception) -> None:
        """The stream cannot be read further, so the request at hand gets this error and is the last."""
        if self._exchange is None:
            self._began, self._is_whole = monotonic(), False
            self._exchange = AppExchange(self, UNREADABLE, self._began)
        self._keep_alive = False
        (self._held_refusal or partial(self._exchange.refuse, error))()
        self.close(linger=True)

    def _drop_upload(self) -> None:
        if self._upload is not None:
            self._upload.release()
            self._upload = None

    def _stop(self) -> None:
        exchange, self._is_closing = self._exchange, True
        self._end_request()
        self._parser.close()
        self._hold_unread(0)
        self._drop_upload()
        if exchange is not None:
            exchange.abandon()
