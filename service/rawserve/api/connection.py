"""One client's HTTP/1.1 connection, as the protocol class that uvicorn runs.

uvicorn's own class bounds neither headers nor pipelining nor a client's slowness, and loses the body of a request
that offers an upgrade. This one also takes predictions straight to the request path, with no task or future: under
overload a refusal must cost far less than an answer.
"""

import asyncio
from collections import deque
from time import monotonic
from typing import Any, cast

import httptools
from uvicorn import Config
from uvicorn.server import ServerState

from rawserve.api.asgi_lane import AsgiLane
from rawserve.api.errors import HeadersTooLargeError, SlowClientError
from rawserve.api.exchange import Exchange
from rawserve.api.front import HEALTH_PATHS, Front, find_predict_route
from rawserve.api.replies import Reply, error_reply
from rawserve.api.wire import CONTINUE, Request, reply_bytes
from rawserve.serving.errors import UnavailableError
from rawserve.signature.errors import InputError

_SPARE_CONNECTIONS = 256
"""Past the limit, this many more may each ask for health or metrics, so that a flood does not cause a restart."""
_SPARE_PATHS = {path.encode() for path in (*HEALTH_PATHS, "/metrics")}
_LINGER_S = 5.0
_LAST_REQUEST_S = 1.0


class Connection(asyncio.Protocol):
    """Requests take turns in `_turns`, so replies keep their order. Reading pauses while one waits for its turn."""

    _transport: asyncio.Transport
    _reading: Request

    def __init__(self, front: Front, config: Config, server_state: ServerState, **_: Any) -> None:
        self._front = front
        self._limits = front.limits
        self._app = config.loaded_app
        self._connections = cast(set[Connection], server_state.connections)
        self._tasks = server_state.tasks
        self._parser: httptools.HttpRequestParser | None = httptools.HttpRequestParser(self)
        self._turns: deque[Request] = deque()
        self._since = monotonic()
        self._unparsed_bytes = 0
        self._unread_since: float | None = None
        self._mid_request = self._paused = self._surplus = self._closing = self._used = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._connections.add(self)
        self._surplus = len(self._connections) > self._limits.max_connections
        if len(self._connections) > self._limits.max_connections + _SPARE_CONNECTIONS:
            self._refuse(self._too_many())
            self._transport.close()

    def connection_lost(self, error: Exception | None) -> None:
        self._connections.discard(self)
        self._stop()

    def pause_writing(self) -> None:
        self._unread_since = monotonic()

    def resume_writing(self) -> None:
        self._unread_since = None
        self._advance()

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
        if self._unparsed_bytes > self._limits.max_header_bytes and self._parser is not None:
            self._refuse(self._headers_too_large())

    def on_message_begin(self) -> None:
        self._since = now = monotonic()
        self._reading = Request(now)
        self._mid_request = self._used = True

    def on_url(self, url: bytes) -> None:
        self._reading.url += url

    def on_header(self, name: bytes, value: bytes) -> None:
        request = self._reading
        request.head_bytes += len(name) + len(value) + 4
        if not request.method and request.head_bytes <= self._limits.max_header_bytes:
            request.headers[name.lower()] = value.rstrip()

    def on_headers_complete(self) -> None:
        request, parser = self._reading, self._parser
        if parser is None:
            return
        request.method = parser.get_method()
        self._since, self._unparsed_bytes = monotonic(), 0
        if request.head_bytes + len(request.url) > self._limits.max_header_bytes:
            request.refusal = self._headers_too_large()
        elif parser.should_upgrade():
            return
        elif self._surplus and len(self._connections) > self._limits.max_connections:
            request.refusal = None if request.path in _SPARE_PATHS else self._too_many()
        else:
            self._surplus = False
            request.keep_alive = parser.should_keep_alive() and parser.get_http_version() == "1.1"
        request.wants_continue = request.headers.get(b"expect", b"").lower() == b"100-continue"
        self._turns.append(request)
        self._advance()

    def on_body(self, piece: bytes) -> None:
        self._unparsed_bytes = 0
        request = self._reading
        if request.lane is not None:
            request.lane.add(piece)
        elif not request.answered:
            request.held.append(piece)

    def on_message_complete(self) -> None:
        request = self._reading
        request.complete = True
        self._mid_request, self._unparsed_bytes = False, 0
        if not request.keep_alive and (request.answered or request in self._turns):
            self._parser = None
        if request.lane is not None:
            request.lane.submit()

    def check_time(self, now: float) -> None:
        """Called a few times a second, which costs less than a timer a request."""
        limits, waited_s, stopped_s = self._limits, now - self._since, now - self._front.stopped_at
        if self._unread_since is not None:
            if now - self._unread_since > limits.body_timeout_s or stopped_s > _LINGER_S:
                self._transport.abort()
        elif self._closing:
            if waited_s > (_LAST_REQUEST_S if stopped_s > 0 else _LINGER_S):
                self._transport.abort()
        elif self._paused:
            self._since = now
        elif self._mid_request and self._parser is not None:
            part, most_s = (
                ("body", limits.body_timeout_s) if self._reading.method else ("header", limits.header_timeout_s)
            )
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

    def _advance(self) -> None:
        """Start the next request if it is its turn and the client keeps up with the replies."""
        turns = self._turns
        if turns and turns[0].lane is None and self._unread_since is None:
            self._start(turns[0])
        blocked = bool(turns) and turns[-1].lane is None
        if blocked != self._paused and not self._transport.is_closing():
            self._paused = blocked
            (self._transport.pause_reading if blocked else self._transport.resume_reading)()

    def _start(self, request: Request) -> None:
        route = find_predict_route(request.url) if self._front.fast_lane and request.method == b"POST" else None
        if request.refusal is not None:
            self._respond(error_reply(request.refusal))
            return
        lane: Exchange | AsgiLane
        if route is not None:
            request.lane = lane = Exchange(self._front.gate, route[0], request.headers, self._respond)
            lane.admit(route[1], route[2])
            if request.wants_continue and not lane.done:
                self._send_continue()
        else:
            request.lane = lane = AsgiLane(request, self._respond, self._send_continue)
            task = asyncio.get_running_loop().create_task(lane.run(self._app))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
        for piece in request.held:
            lane.add(piece)
        if request.complete:
            lane.submit()

    def _send_continue(self) -> None:
        if self._turns and (request := self._turns[0]).wants_continue and not request.answered:
            request.wants_continue = False
            self._write(CONTINUE)

    def _respond(self, reply: Reply) -> None:
        request, front = self._turns.popleft(), self._front
        request.answered, request.lane = True, None
        # The rest of a refused body is read and dropped, unless it is too large or may never come.
        if front.gate.registry.draining or (not request.complete and (request.wants_continue or reply.status == 413)):
            request.keep_alive = False
        self._write(reply_bytes(request, reply, front.date_header))
        if front.logs_access:
            front.log_reply(request, reply.status)
        if not self._mid_request:
            self._since = monotonic()
        if not request.keep_alive:
            self._close(linger=not request.complete or self._mid_request or bool(self._turns))
        elif self._turns or self._paused:
            asyncio.get_running_loop().call_soon(self._advance)

    def _write(self, data: bytes) -> None:
        if not self._transport.is_closing():
            self._transport.write(data)

    def _refuse(self, error: Exception) -> None:
        """The stream cannot be read further. Requests before this one are still answered."""
        self._parser = None
        request = self._reading if self._mid_request else Request(monotonic())
        request.keep_alive = False
        if request.answered:
            self._close(linger=True)
        elif request.lane is not None:
            request.lane.fail(error)
        else:
            request.refusal = request.refusal or error
            if request not in self._turns:
                self._turns.append(request)
            self._advance()

    def _ignore_upgrade(self, rest: bytes) -> bytes:
        """The parser stops at an offer such as `curl --http2` makes, so read the request again without it."""
        request = self._reading
        if self._parser is None or request.method == b"CONNECT":
            self._refuse(InputError("this service speaks HTTP/1.1 only, and is no proxy"))
            return b""
        self._parser = httptools.HttpRequestParser(self)
        return request.head_without_upgrade() + rest

    def _close(self, linger: bool = False) -> None:
        """Closing on unread bytes resets the connection, and the client may lose the reply. Lingering drops them."""
        self._stop()
        self._closing, self._since = True, monotonic()
        if not linger:
            self._transport.close()
        elif not self._transport.is_closing():
            self._advance()
            if self._transport.can_write_eof():
                self._transport.write_eof()

    def _stop(self) -> None:
        self._parser = None
        while self._turns:
            request = self._turns.pop()
            if request.lane is not None:
                request.lane.abandon()
                request.lane = None

    def _too_many(self) -> Exception:
        return UnavailableError(f"{self._limits.max_connections} connections are open (--max-connections); retry later")

    def _headers_too_large(self) -> Exception:
        return HeadersTooLargeError(f"the headers are over {self._limits.max_header_bytes} bytes (--max-header-bytes)")
