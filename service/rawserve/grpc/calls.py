"""One gRPC call, from its metadata to its status."""

import asyncio
from collections.abc import Callable
from functools import partial
from time import monotonic
from typing import Any

import grpc

from rawserve._core import LARGE_BYTES
from rawserve.grpc.infer_messages import route_of
from rawserve.grpc.messages import SERVICE
from rawserve.serving.access_log import log_request
from rawserve.serving.admission import Admission, Decoded
from rawserve.serving.errors import SlowClientError, UnavailableError
from rawserve.serving.jobs import REQUEST_ID, ROUTING_KEY, Body, Decoder, Job, RequestHeaders, Sent, request_id_of
from rawserve.serving.served import Route, Served
from rawserve.serving.statuses import CLIENT_LEFT, status_of
from rawserve.signature.errors import InputError

Context = Any
"""A `grpc.aio.ServicerContext`."""

_CODES = {
    400: grpc.StatusCode.INVALID_ARGUMENT,
    401: grpc.StatusCode.UNAUTHENTICATED,
    404: grpc.StatusCode.NOT_FOUND,
    408: grpc.StatusCode.DEADLINE_EXCEEDED,
    413: grpc.StatusCode.RESOURCE_EXHAUSTED,
    500: grpc.StatusCode.INTERNAL,
    503: grpc.StatusCode.UNAVAILABLE,
    504: grpc.StatusCode.DEADLINE_EXCEEDED,
}
_KEPT_METADATA = {name.decode(): name for name in (b"authorization", REQUEST_ID, ROUTING_KEY)}
_MOST_MESSAGE_BYTES = 2000
"""A status travels in a header, where a byte may take three, and clients refuse headers of over 8 KB."""
_CLOCK_SLACK_S = 0.02
"""A client whose deadline passes cancels the call, and by our clock it may do so a little early."""


class Call(Job):
    """`outcome` gets the reply, or the error."""

    __slots__ = ("headers", "outcome", "route", "served")

    def __init__(self, context: Context) -> None:
        sent = context.invocation_metadata()
        self.headers: RequestHeaders = {
            _KEPT_METADATA[at]: value.encode() for at, value in sent if at in _KEPT_METADATA
        }
        self.began, self.routing_key = monotonic(), self.headers.get(ROUTING_KEY)
        left_s = context.time_remaining()
        self.deadline = self.began + (float("inf") if left_s is None else left_s)
        self.finished, self.body_bytes = False, 0
        self.reply_room = self.metrics = self.sent = None
        self.outcome: asyncio.Future[Body | Exception] = asyncio.get_running_loop().create_future()
        self.route: Route | None = None
        self.served: Served | None = None

    def answer(self, body: Body | Exception) -> None:
        if not self.outcome.done():
            self.outcome.set_result(body)

    def refuse(self, error: Exception) -> None:
        self.answer(error)


class Calls:
    """The handlers of a worker's calls. `unfinished` counts the predictions, until their replies have left.

    Each takes its message as a stream of one. The key and the limit on calls are then checked before it is read.
    """

    def __init__(self, admission: Admission, most: int, body_timeout_s: float, logs_access: bool) -> None:
        self.unfinished = 0
        self._admission = admission
        self._most = most
        self._body_timeout_s = body_timeout_s
        self._logs_access = logs_access

    async def infer(self, _: object, context: Context) -> bytes:
        call, admission = Call(context), self._admission
        try:
            admission.keys.check(call.headers.get(b"authorization", b""))
            if self.unfinished >= self._most:
                raise UnavailableError(f"overloaded: {self._most} calls are unfinished (--max-grpc-calls); retry later")
            self.unfinished += 1
            context.add_done_callback(partial(self._release, call))
            self._submit(call, await self._read(context))
            outcome = await call.outcome
        except asyncio.CancelledError:
            self._end_unanswered(call, 504 if monotonic() >= call.deadline - _CLOCK_SLACK_S else CLIENT_LEFT)
            raise
        except Exception as error:
            outcome = error.with_traceback(None)
        if isinstance(outcome, Exception):
            return self._refuse("ModelInfer", call, context, outcome)
        self._finish("ModelInfer", call, context, 200)
        return bytes(outcome)

    async def ask(
        self, method: str, needs_key: bool, answer: Callable[[bytes], bytes], _: object, context: Context
    ) -> bytes:
        """Any other method. It is counted only if it is refused for a fault of its own."""
        call = Call(context)
        try:
            if needs_key:
                self._admission.keys.check(call.headers.get(b"authorization", b""))
            reply = answer(await self._read(context))
        except Exception as error:
            return self._refuse(method, call, context, error)
        self._finish(method, call, context, 200)
        return reply

    async def _read(self, context: Context) -> bytes:
        try:
            async with asyncio.timeout(self._body_timeout_s):
                body = await context.read()
        except TimeoutError:
            raise SlowClientError(f"no whole message after {self._body_timeout_s:g} s (--body-timeout-s)") from None
        if not isinstance(body, bytes):
            raise InputError("the call has no message, or one that is over the limit (--max-body-bytes)")
        return body

    def _submit(self, call: Call, body: bytes) -> None:
        admission, size = self._admission, len(body)
        call.received, call.body_bytes, call.route = monotonic(), size, route_of(body)
        call.deadline = min(call.deadline, call.received + admission.timeout_s)
        call.served, decoder, observers = admission.admit(call, call.route, size)
        call.sent = Sent(body, call.headers, observers) if observers else None
        if size < LARGE_BYTES:
            admission.submit(call, call.served, *decoder.decode(body, call.headers))
        else:
            admission.submit_large(call, call.served, partial(_decode, decoder, body, call.headers), size)

    def _release(self, call: Call, _: Context) -> None:
        self.unfinished -= 1
        if call.reply_room is not None:
            call.reply_room.set(0)

    def _refuse(self, method: str, call: Call, context: Context, error: Exception) -> bytes:
        status, message = status_of(error)
        if method == "ModelInfer" or status != 503:
            self._end_unanswered(call, status)
        context.set_code(_CODES[status])
        context.set_details(message.encode()[:_MOST_MESSAGE_BYTES].decode(errors="ignore"))
        self._finish(method, call, context, status)
        return b""

    def _end_unanswered(self, call: Call, status: int) -> None:
        if call.served is not None:
            call.served.batcher.cancel(call)
        was_answered = call.outcome.done() and not call.outcome.cancelled()
        if not was_answered or isinstance(call.outcome.result(), Exception):
            self._admission.count_refusal(call, call.route, status)

    def _finish(self, method: str, call: Call, context: Context, status: int) -> None:
        if request_id := request_id_of(call.headers):
            context.set_trailing_metadata(((REQUEST_ID.decode(), request_id.decode()),))
        if self._logs_access:
            log_request("POST", f"/{SERVICE}/{method}", status, monotonic() - call.began, request_id)


def _decode(decoder: Decoder, body: bytes, headers: RequestHeaders) -> Decoded:
    return *decoder.decode(body, headers), len(body)
