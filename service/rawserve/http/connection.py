"""One client's HTTP/1.1 connection: when it is read, when it is answered, and when it ends.

It takes predictions straight to the request path, with no task or future: under overload a refusal must cost far less
than an answer.
"""

import asyncio
from collections.abc import Callable
from functools import partial
from time import monotonic
from typing import cast

from rawserve.http.context import CONTROL_LANES, HttpContext, log_reply
from rawserve.http.exchange import Exchange
from rawserve.http.framing import CONTINUE
from rawserve.http.head import Head, origin_form
from rawserve.http.incoming import Incoming
from rawserve.http.outgoing import Outgoing
from rawserve.http.replies import Reply
from rawserve.protocols.json_replies import JSON
from rawserve.serving.budget import SMALL_BYTES, Claim
from rawserve.serving.errors import SlowClientError, UnauthorisedError, UnavailableError
from rawserve.serving.jobs import Body, Headers

_LINGER_S = 5.0
_LAST_REQUEST_S = 1.0
_FIRST_LINE_BYTES = 512


class Connection(asyncio.Protocol):
    """Reads a client's requests, and writes their replies.

    Has one exchange at a time, so replies keep their order. What follows it stays unread until it is answered.

    Whatever changes its state ends with `_settle`, which decides what comes next. Times are on the context's clock.
    """

    __slots__ = (
        "_arrived", "_began", "_exchange", "_has_ended", "_has_turn", "_held_refusal", "_incoming", "_is_caught_up",
        "_is_closing", "_is_paused", "_is_used", "_outgoing", "_since", "_transport", "_turns", "_unread_room",
        "context",
    )  # fmt: skip
    _transport: asyncio.Transport
    _outgoing: Outgoing

    def __init__(self, context: HttpContext) -> None:
        self.context = context
        self._turns = context.turns
        self._incoming = Incoming(context.limits.max_header_bytes)
        self._exchange: Exchange | None = None
        self._since = context.clock
        self._arrived = self._began = 0.0
        self._unread_room: Claim | None = None
        self._held_refusal: Callable[[], None] | None = None
        self._has_turn = False  # `_read` is running, or waits in a lane.
        self._is_paused = self._has_ended = self._is_closing = self._is_used = False
        self._is_caught_up = False  # Nothing is unread, half read or held up, so a request needs no `_settle`.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._outgoing = Outgoing(self._transport)

    def connection_lost(self, error: Exception | None) -> None:
        self.context.seats.leave(self)
        self._stop()
        self._outgoing.drop()

    def data_received(self, data: bytes) -> None:
        now, incoming = monotonic(), self._incoming
        if self._is_caught_up and self._exchange is None:
            head = incoming.checked_head
            body = head.pattern.whole_body(data)
            if body is None and (found := incoming.known_head_in(data)):
                head, start, length = found
                body = data[start:] if start + length == len(data) else None
            if body is not None:
                self._exchange = exchange = Exchange(self, head, now)
                if now < self._turns.ends or self._turns.renew(now):
                    exchange.finish(body, now)
                else:
                    exchange.finish_in_turn(body, now)
                return
        if self._is_closing:
            return
        if not incoming.unread:
            self._arrived = now
        incoming.unread += data
        if self._may_read() and self._turns.allows(self._lane()):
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
        self._is_caught_up = False
        self._outgoing.pause(self.context.clock)

    def resume_writing(self) -> None:
        self._since = self.context.clock
        self._outgoing.resume()
        self._await_next()

    def respond(self, exchange: Exchange, reply: Reply) -> None:
        """Send a refusal or the app's reply. Unlike a prediction, it may come before the request is whole."""
        # The rest of a refused body is read and dropped, unless it is too large or may never come.
        if not exchange.complete and (exchange.awaits_continue or reply.status == 413):
            exchange.keep_alive = False
        send = partial(self._send_reply, exchange, reply)
        may_retry = reply.status == 503 and exchange.head.route is not None and exchange.keep_alive
        if may_retry and self.context.backoff.hold(send, exchange.body_bytes, monotonic()):
            exchange.answered, self._held_refusal = True, send
        else:
            send()

    def send(self, exchange: Exchange, status: int, headers: Headers, body: Body, length: int) -> None:
        """A reply to HEAD has a `length` but no body."""
        exchange.answered, context = True, self.context
        is_last, head = context.admission.registry.draining or not exchange.keep_alive, exchange.head
        start = context.reply_starts.json_200s.get(length) if status == 200 and headers is JSON else None
        if start is None:
            start = context.reply_starts.make(status, headers, length)
        start += head.closing_lines if is_last else head.reply_lines
        if exchange.reply_room is None and length <= SMALL_BYTES:
            self._outgoing.write(start + body)
        else:
            self._outgoing.write_large(
                start, body, exchange.reply_room or Claim(context.admission.replies, self._lane())
            )
        if context.logs_access:
            log_reply(head, status, monotonic() - exchange.began)
        if exchange.complete:
            self._exchange, self._since = None, context.clock
        if is_last:
            self._close(linger=not exchange.complete or bool(self._incoming.unread))
        elif not self._is_caught_up:
            self._await_next()

    def send_continue(self) -> None:
        self._outgoing.write(CONTINUE)

    def check_time(self) -> None:
        """Called twice a second, which costs less than a timer a request."""
        context, exchange, limits = self.context, self._exchange, self.context.limits
        waited_s, stopped_s = context.clock - self._since, context.clock - context.stopped_at
        if (blocked_since := self._outgoing.blocked_since) is not None:
            blocked_s = context.clock - blocked_since
            if blocked_s > limits.body_timeout_s or min(blocked_s, stopped_s) > _LINGER_S:
                context.metrics.record_drop("slow_reader")
                self.abort()
        elif self._is_closing:
            if waited_s > (_LAST_REQUEST_S if stopped_s > 0 else _LINGER_S):
                self.abort()
        elif exchange is not None and exchange.complete:
            if self._has_ended and self._outgoing.is_client_gone():
                self.abort()
        elif self._has_turn:
            return
        elif exchange is not None or self._incoming.is_in_head:
            part, most_s = ("body", limits.body_timeout_s) if exchange else ("header", limits.header_timeout_s)
            if waited_s > most_s or stopped_s > _LINGER_S:
                self._refuse(SlowClientError(f"the {part} is not whole after {waited_s:.1f} s (--{part}-timeout-s)"))
        else:
            most_s = limits.idle_timeout_s if self._is_used else limits.header_timeout_s
            if waited_s > (_LAST_REQUEST_S if stopped_s > 0 else most_s):
                self._close()

    @property
    def is_probing(self) -> bool:
        """Whether it waits for an answer about health or metrics."""
        return (self._has_turn or self._exchange is not None) and self._lane() in CONTROL_LANES

    def forget_checked_head(self) -> None:
        """The keys or its seat have changed, so its next request is checked even if it repeats the last."""
        self._incoming.forget_head()

    def evict(self) -> None:
        """Give up a spare seat."""
        if self._is_closing:
            self.abort()
        else:
            self._refuse(self.context.seats.refusal())
            self._transport.close()

    def abort(self) -> None:
        self._transport.abort()

    def _send_reply(self, exchange: Exchange, reply: Reply) -> None:
        (status, headers, body), self._held_refusal = reply, None
        if not self._is_closing:
            self.send(exchange, status, headers, b"" if exchange.head.method == b"HEAD" else body, len(body))

    def _lane(self) -> str:
        if self._exchange is not None:
            return self.context.lane_of(self._exchange.head.url)
        target = self._incoming.unread[:_FIRST_LINE_BYTES].partition(b" ")[2].partition(b" ")[0]
        return self.context.lane_of(origin_form(target))

    def _may_read(self) -> bool:
        is_held = self._has_turn or self._is_closing
        if self._exchange is None:
            return not is_held and self._outgoing.blocked_since is None
        return not is_held and not self._exchange.complete

    def _read(self) -> None:
        """As much of one request as has arrived."""
        self._has_turn, self._is_caught_up = True, False
        try:
            if self._is_closing:
                return
            if self._exchange is None:
                self._read_head()
            else:
                self._pass_body(self._exchange, *self._incoming.read_body())
        except Exception as error:
            self._refuse(error)
        self._has_turn = False
        self._settle()

    def _read_head(self) -> None:
        incoming, was_in_head = self._incoming, self._incoming.is_in_head
        if not was_in_head:
            self._began = self._arrived
        head, length = incoming.read_head()
        if head is not None or (incoming.is_in_head and not was_in_head):
            self._since = self.context.clock
        if head is None:
            return
        self._exchange = exchange = Exchange(self, head, self._began)
        refusal = None
        if length is None:
            length = head.body_length()
            refusal = self._check(exchange)
        incoming.expect_body(length)
        piece, is_whole = incoming.read_body()
        if refusal is not None:
            exchange.complete = is_whole
            exchange.refuse(refusal)
        else:
            if not is_whole:
                exchange.open(length or 0)
            self._pass_body(exchange, piece, is_whole)

    def _check(self, exchange: Exchange) -> Exception | None:
        """The limit on connections, and the API key. A head that passes is not checked again."""
        head, context = exchange.head, self.context
        if not context.seats.take(self):
            exchange.keep_alive = False
            return None if context.lane_of(head.url) in CONTROL_LANES else context.seats.refusal()
        self._is_used = True
        try:
            if head.route is not None:  # Before a 404, which lists the models.
                context.admission.keys.check(head.headers.get(b"authorization", b""))
        except UnauthorisedError as error:
            return error.with_traceback(None)
        self._incoming.checked_head = head.shared()
        return None

    def _pass_body(self, exchange: Exchange, piece: bytes, is_last: bool) -> None:
        if not is_last:
            exchange.add(piece)
            return
        if exchange.answered and self._held_refusal is None:
            self._exchange, self._since = None, self.context.clock
        exchange.finish(piece, self._arrived)

    def _await_next(self) -> None:
        """A request that waited behind a reply counts as arriving now."""
        self._arrived = monotonic()
        self._settle()

    def _settle(self) -> None:
        """Wait for a turn if there is something to read, end with the client, and read no more than can be held."""
        if self._is_closing:
            return
        incoming = self._incoming
        if self._may_read():
            if incoming.unread:
                self._has_turn = True
                self._turns.wait(self._lane(), self._read)
            elif self._has_ended:
                self._close()
                return
        if not self._hold_unread():
            return
        self._pause(len(incoming.unread) > SMALL_BYTES)
        is_held = self._has_turn or self._has_ended or self._outgoing.blocked_since is not None
        is_in_body = self._exchange is not None and not self._exchange.complete
        self._is_caught_up = not (is_held or is_in_body or incoming.unread or incoming.is_in_head)

    def _hold_unread(self) -> bool:
        """Counts it as an upload. Returns False if there is no room, and the connection ends for that."""
        size = len(self._incoming.unread)
        if size <= SMALL_BYTES:
            if self._unread_room is not None:
                self._unread_room.set(0)
                self._unread_room = None
            return True
        self._unread_room = self._unread_room or Claim(self.context.admission.uploads, self._lane())
        try:
            self._unread_room.ask(size)
        except UnavailableError as error:
            self._refuse(error)
            return False
        return True

    def _pause(self, is_paused: bool) -> None:
        if is_paused != self._is_paused and not self._has_ended and not self._transport.is_closing():
            self._is_paused = is_paused
            (self._transport.pause_reading if is_paused else self._transport.resume_reading)()

    def _refuse(self, error: Exception) -> None:
        """The stream cannot be read further, so the request at hand gets this error and is the last."""
        self._exchange = exchange = self._exchange or Exchange(self, Head(), monotonic())
        exchange.keep_alive = False
        (self._held_refusal or partial(exchange.refuse, error))()
        self._close(linger=True)

    def _close(self, linger: bool = False) -> None:
        """Closing on unread bytes resets the connection, and the client may lose the reply. Lingering drops them."""
        if self._is_closing:
            return
        self._stop()
        self._pause(False)
        self._outgoing.close(linger and not self._has_ended)

    def _stop(self) -> None:
        exchange, self._exchange = self._exchange, None
        self._is_closing, self._is_caught_up, self._since = True, False, self.context.clock
        self._incoming.clear()
        self._hold_unread()
        if exchange is not None:
            exchange.abandon()
