"""One client's HTTP/1.1 connection, as the protocol class that uvicorn runs.

uvicorn's own class bounds neither headers nor pipelining nor a client's slowness, and loses the body of a request
that offers an upgrade. This one also takes predictions straight to the request path, with no task or future: under
overload a refusal must cost far less than an answer.
"""

import asyncio
import math
from collections import deque
from time import monotonic
from typing import Any, cast

import httptools
from uvicorn import Config
from uvicorn.server import ServerState

from rawserve._core import LARGE_BYTES
from rawserve.http.asgi import ask_app
from rawserve.http.context import HttpContext, log_reply
from rawserve.http.errors import SlowClientError
from rawserve.http.exchange import Exchange
from rawserve.http.framing import CONTINUE, reply_start
from rawserve.http.head import Fields, Head
from rawserve.http.routes import HEALTH_PATHS
from rawserve.serving.errors import UnauthorisedError
from rawserve.serving.jobs import Body, Headers
from rawserve.signature.errors import InputError

_SPARE_CONNECTIONS = 256
"""Past the limit, this many more may each ask for health or metrics, so that a flood does not cause a restart."""
_SPARE_PATHS = {path.encode() for path in (*HEALTH_PATHS, "/metrics")}
_LINGER_S = 5.0
_LAST_REQUEST_S = 1.0
_MOST_LENGTH_DIGITS = 20
_MOST_REMEMBERED_FIELDS = 64
_NO_HEAD = Head()


def _keeps_alive(parser: httptools.HttpRequestParser, head: Head) -> bool:
    """HTTP/1.0 may ask for it too, but would expect the reply to agree."""
    return parser.should_keep_alive() and (b"connection" not in head.headers or parser.get_http_version() == "1.1")


class Connection(asyncio.Protocol):
    """Parses requests into exchanges, which take turns so that replies keep their order.

    Reading pauses while one waits for its turn. A request that arrives whole is handled in one step, at its end.
    """

    _transport: asyncio.Transport

    def __init__(self, context: HttpContext, config: Config, server_state: ServerState, **_: Any) -> None:
        self.admission = context.admission
        self._context = context
        self._limits = context.limits
        self._app = config.loaded_app
        self._connections = cast(set[Connection], server_state.connections)
        self._tasks = server_state.tasks
        self._turns: deque[Exchange] = deque()
        self._since = monotonic()
        self._unread_since: float | None = None
        self._resting_until: float | None = None
        self._mid_request = self._paused = self._surplus = self._closing = self._used = False
        self._accepted = _NO_HEAD  # The last head that passed every check.
        # The request that is arriving. It has an exchange once its headers are whole.
        self._fields: Fields = []
        self._length = b""
        self._unparsed_bytes = 0
        self._reading: Exchange | None = None
        self._pieces: list[bytes] = []
        self.on_url, self.on_body = self._fields.append, self._pieces.append
        self._parser: httptools.HttpRequestParser | None = httptools.HttpRequestParser(self)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._connections.add(self)
        self._surplus = len(self._connections) > self._limits.max_connections
        if len(self._connections) > self._limits.max_connections + _SPARE_CONNECTIONS:
            self._refuse(self._limits.too_many())
            self._transport.close()

    def connection_lost(self, error: Exception | None) -> None:
        self._connections.discard(self)
        self._stop()

    def pause_writing(self) -> None:
        self._unread_since = monotonic()

    def resume_writing(self) -> None:
        self._unread_since = None
        self._next_turn()

    def data_received(self, data: bytes) -> None:
        # The parser keeps an unfinished header to itself, so its size is known only from here.
        self._unparsed_bytes += len(data)
        while data and self._parser is not None:
            try:
                self._parser.feed_data(data)
                break
            except httptools.HttpParserUpgrade as upgrade:
                data = self._ignore_upgrade(data[upgrade.args[0] :])
            except httptools.HttpParserError as error:
                self._refuse(InputError(f"not a valid HTTP/1.1 request: {error}"))
        if self._mid_request or self._unparsed_bytes:
            self._end_partial_read()

    def on_message_begin(self) -> None:
        self._since, self._length, self._mid_request = monotonic(), b"", True
        self._fields.clear()

    def on_header(self, name: bytes, value: bytes) -> None:
        if name.lower() == b"content-length":
            self._length = value
            if len(value) <= _MOST_LENGTH_DIGITS:  # A padded one counts towards the size of the head.
                return
        if self._reading is None:  # Otherwise it is a trailer.
            self._fields.append((name, value))

    def on_headers_complete(self) -> None:
        parser, head = self._parser, self._accepted
        if parser is None:
            return
        self._unparsed_bytes = 0
        if self._fields == head.fields and parser.get_method() == head.method and _keeps_alive(parser, head):
            self._reading = Exchange(self, head, self._length, self._since)
            self._turns.append(self._reading)
        else:
            self._check_new_head(parser)

    def on_message_complete(self) -> None:
        exchange, self._reading = self._reading, None
        self._mid_request, self._unparsed_bytes = False, 0
        if exchange is not None:
            exchange.complete = True
            if not exchange.keep_alive:
                self._parser = None
            self._hand_over_body(exchange)

    def respond(self, status: int, headers: Headers, body: Body) -> None:
        """Send a refusal or the app's reply. Unlike a prediction, it may come before the request is whole."""
        exchange = self._turns[0]
        # The rest of a refused body is read and dropped, unless it is too large or may never come.
        if not exchange.complete and (exchange.wants_continue or status == 413):
            exchange.keep_alive = False
        if status == 503 and (until := self._context.backoff.rest_until(now := monotonic())) > now:
            self._resting_until = until
        self.send(status, headers, b"" if exchange.head.method == b"HEAD" else body, len(body))
        if self._resting_until:
            asyncio.get_running_loop().call_soon(self._next_turn)

    def send(self, status: int, headers: Headers, body: Body, length: int) -> None:
        """Write the reply whose turn it is. A reply to HEAD has a `length` but no body."""
        exchange, context = self._turns.popleft(), self._context
        exchange.answered, head, more = True, exchange.head, context.date_header
        if is_last := self.admission.registry.draining or not exchange.keep_alive:
            more += b"connection: close\r\n"
        if head.request_id:
            more += b"x-request-id: %b\r\n" % head.request_id
        if not self._transport.is_closing():
            start = b"%b%bcontent-length: %d\r\n\r\n" % (reply_start(status, headers), more, length)
            if length < LARGE_BYTES:
                self._transport.write(start + body)
            else:
                self._transport.writelines((start, body))
        if context.logs_access:
            log_reply(head.method, head.path, status, monotonic() - exchange.began, head.request_id)
        if not self._mid_request:
            self._since = math.inf  # `check_time` starts the idle time.
        if is_last:
            self._close(linger=not exchange.complete or self._mid_request or bool(self._turns))
        elif self._turns or self._paused:
            asyncio.get_running_loop().call_soon(self._next_turn)

    def send_continue(self) -> None:
        if not self._transport.is_closing():
            self._transport.write(CONTINUE)

    def ask_app(self, exchange: Exchange) -> None:
        async def ask() -> None:
            reply = await ask_app(self._app, exchange.head.method, exchange.head.url, exchange.head.headers)
            if not exchange.answered:
                self.respond(*reply)

        task = asyncio.get_running_loop().create_task(ask())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def check_time(self, now: float) -> None:
        """Called a few times a second, which costs less than a timer a request."""
        self._since = min(self._since, now)
        limits, waited_s, stopped_s = self._limits, now - self._since, now - self._context.stopped_at
        if self._unread_since is not None:
            if now - self._unread_since > limits.body_timeout_s or stopped_s > _LINGER_S:
                self._transport.abort()
        elif self._closing:
            if waited_s > (_LAST_REQUEST_S if stopped_s > 0 else _LINGER_S):
                self._transport.abort()
        elif self._paused:
            self._since = now
            if self._resting_until is not None and now >= self._resting_until:
                self._resting_until = None
                self._next_turn()
        elif self._mid_request and self._parser is not None:
            part, most_s = ("body", limits.body_timeout_s) if self._reading else ("header", limits.header_timeout_s)
            if waited_s > most_s or stopped_s > _LINGER_S:
                self._refuse(SlowClientError(f"the {part} is not whole after {waited_s:.1f} s (--{part}-timeout-s)"))
        elif not self._turns:
            most_s = limits.idle_timeout_s if self._used else limits.header_timeout_s
            if waited_s > (_LAST_REQUEST_S if stopped_s > 0 else most_s):
                self._close()

    def abort(self) -> None:
        self._transport.abort()

    def shutdown(self) -> None:
        """uvicorn's call to stop. `check_time` does that, once a request that is on its way has had its chance."""

    def _check_new_head(self, parser: httptools.HttpRequestParser) -> None:
        """Its size, an offer to upgrade, the limit on connections, and its API key.

        A head that passes is remembered, and passes again unchecked, since a process never changes its keys.
        """
        head, limits = Head(parser.get_method(), self._fields), self._limits
        self._reading = exchange = Exchange(self, head, self._length, self._since)
        if head.size > limits.max_header_bytes:
            exchange.keep_alive, exchange.refusal = False, limits.headers_too_large()
        elif parser.should_upgrade():
            exchange.answered = True  # `_ignore_upgrade` reads it again.
            return
        elif self._surplus and len(self._connections) > limits.max_connections:
            exchange.keep_alive, exchange.refusal = False, None if head.path in _SPARE_PATHS else limits.too_many()
        else:
            self._surplus, self._used, exchange.keep_alive = False, True, _keeps_alive(parser, head)
            try:
                if head.route is not None:  # Before a 404, which lists the models.
                    self.admission.keys.check(head.headers.get(b"authorization", b""))
                if len(head.fields) <= _MOST_REMEMBERED_FIELDS:
                    self._accepted = head
            except UnauthorisedError as error:
                exchange.refusal = error.with_traceback(None)
        self._fields.clear()
        self._turns.append(exchange)

    def _end_partial_read(self) -> None:
        """A read has ended inside a request."""
        if (exchange := self._reading) is not None:
            if self._pieces:
                self._unparsed_bytes = 0
            if not exchange.started:
                self._since = monotonic()
            self._hand_over_body(exchange)
        if self._unparsed_bytes > self._limits.max_header_bytes and self._parser is not None:
            self._refuse(self._limits.headers_too_large())

    def _hand_over_body(self, exchange: Exchange) -> None:
        """Give it what has arrived of its body, and let it go on if it is its turn."""
        body = b"".join(self._pieces)
        self._pieces.clear()
        if exchange.answered:
            return
        if exchange.started or (self._turns[0] is exchange and self._unread_since is None):
            exchange.advance(exchange.early_body + body)
        else:
            exchange.early_body += body
            self._next_turn()

    def _next_turn(self) -> None:
        """Start the next request if the client keeps up with the replies, and read unless one waits or it rests."""
        turns = self._turns
        if turns and not turns[0].started and self._unread_since is None:
            turns[0].advance(turns[0].early_body)
        blocked = self._resting_until is not None or (bool(turns) and not turns[-1].started)
        if blocked != self._paused and not self._transport.is_closing():
            self._paused = blocked
            (self._transport.pause_reading if blocked else self._transport.resume_reading)()

    def _refuse(self, error: Exception) -> None:
        """The stream cannot be read further. Requests before this one are still answered."""
        self._parser = None
        exchange, self._reading = self._reading, None
        if exchange is None:
            exchange = Exchange(self, Head(fields=self._fields if self._mid_request else ()), b"", monotonic())
            self._turns.append(exchange)
        exchange.keep_alive = False
        if exchange.answered:
            self._close(linger=True)
        elif exchange.started:
            exchange.refuse(error)
        else:
            exchange.refusal = exchange.refusal or error
            self._next_turn()

    def _ignore_upgrade(self, rest: bytes) -> bytes:
        """The parser stops at an offer such as `curl --http2` makes, so read the request again without it."""
        if self._parser is None:
            return b""
        if (method := self._parser.get_method()) == b"CONNECT":
            self._refuse(InputError("this service speaks HTTP/1.1 only, and is no proxy"))
            return b""
        self._parser = httptools.HttpRequestParser(self)
        return Head(method, self._fields).without_upgrade(self._length) + rest

    def _close(self, linger: bool = False) -> None:
        """Closing on unread bytes resets the connection, and the client may lose the reply. Lingering drops them."""
        self._stop()
        self._closing, self._since, self._resting_until = True, monotonic(), None
        if not linger:
            self._transport.close()
        elif not self._transport.is_closing():
            self._next_turn()
            if self._transport.can_write_eof():
                self._transport.write_eof()

    def _stop(self) -> None:
        self._parser = None
        while self._turns:
            self._turns.pop().abandon()
