"""One `ModelInfer` call, from its metadata to its status."""

import asyncio
import math
from collections import Counter
from functools import partial
from time import monotonic

from rawserve._core import LARGE_BYTES
from rawserve.grpc.context import Context, finish, headers_of, read_message, set_refusal
from rawserve.grpc.infer_messages import route_of
from rawserve.grpc.messages import SERVICE
from rawserve.serving.admission import Admission, Decoded
from rawserve.serving.errors import UnavailableError
from rawserve.serving.jobs import ROUTING_KEY, Body, Decoder, Job, RequestHeaders, SentRequest
from rawserve.serving.served import Route, Served
from rawserve.serving.statuses import CLIENT_LEFT
from rawserve.signature.errors import InputError

_CLOCK_SLACK_S = 0.02
"""A client whose deadline passes cancels the call, and by our clock it may do so a little early."""
_ONE_MODELS_SHARE = 0.75
"""Of the calls, where there are several models, so that a slow one leaves room for the others."""


class InferCall(Job):
    """One prediction over gRPC. `outcome` gets the reply, or the error."""

    __slots__ = ("headers", "outcome", "route", "served")

    def __init__(self, context: Context) -> None:
        self.headers, left_s = headers_of(context), context.time_remaining()
        self.began, self.routing_key = monotonic(), self.headers.get(ROUTING_KEY)
        self.deadline = self.began + (math.inf if left_s is None else left_s)
        self.finished, self.body_bytes = False, 0
        self.reply_room = self.metrics = self.sent = None
        self.outcome: asyncio.Future[Body | Exception] = asyncio.get_running_loop().create_future()
        self.route: Route | None = None
        self.served: Served | None = None

    @property
    def is_answered(self) -> bool:
        return self.outcome.done() and not self.outcome.cancelled() and not isinstance(self.outcome.result(), Exception)

    def answer(self, body: Body | Exception) -> None:
        if not self.outcome.done():
            self.outcome.set_result(body)

    def refuse(self, error: Exception) -> None:
        self.answer(error)


class InferCalls:
    """A worker's predictions, which count as `unfinished` until their replies have left.

    Each takes its message as a stream of one, so that the key and that count are checked before it is read.
    """

    def __init__(self, admission: Admission, most: int, body_timeout_s: float, logs_access: bool) -> None:
        self.unfinished = 0
        self._by_model: Counter[str] = Counter()
        self._admission = admission
        self._most = most
        self._body_timeout_s = body_timeout_s
        self._logged_path = f"/{SERVICE}/ModelInfer" if logs_access else None

    async def infer(self, _: object, context: Context) -> bytes:
        call, status = InferCall(context), 200
        try:
            self._admission.keys.check(call.headers.get(b"authorization", b""))
            if self.unfinished >= self._most:
                raise _overloaded(self.unfinished)
            self.unfinished += 1
            context.add_done_callback(partial(self._release, call))
            self._submit(call, await read_message(context, self._body_timeout_s))
            outcome = await call.outcome
        except asyncio.CancelledError:
            self._end_unanswered(call, 504 if monotonic() >= call.deadline - _CLOCK_SLACK_S else CLIENT_LEFT)
            raise
        except Exception as error:
            outcome = error
        if isinstance(outcome, Exception):
            self._end_unanswered(call, status := set_refusal(context, outcome))
            outcome = b""
        finish(context, call.headers, status, call.began, self._logged_path)
        return bytes(outcome)

    def _submit(self, call: InferCall, body: bytes | None) -> None:
        if body is None:
            raise InputError("the call has no message, or one that is over the limit (--max-body-bytes)")
        admission, size = self._admission, len(body)
        call.received, call.body_bytes, call.route = monotonic(), size, route_of(body)
        call.deadline = min(call.deadline, call.received + admission.timeout_s)
        served, decoder, observers = admission.admit(call, call.route, size)
        if (own := self._by_model[served.name]) >= _ONE_MODELS_SHARE * self._most and len(admission.registry.names) > 1:
            raise _overloaded(own)
        call.served, self._by_model[served.name] = served, own + 1
        call.sent = SentRequest(body, call.headers, observers) if observers else None
        if size < LARGE_BYTES:
            admission.submit(call, served, *decoder.decode(body, call.headers))
        else:
            admission.submit_large(call, served, partial(_decode, decoder, body, call.headers), size)

    def _release(self, call: InferCall, _: Context) -> None:
        self.unfinished -= 1
        if call.served is not None:
            self._by_model[call.served.name] -= 1
        if call.reply_room is not None:
            call.reply_room.set(0)

    def _end_unanswered(self, call: InferCall, status: int) -> None:
        if call.served is not None:
            call.served.batcher.cancel(call)
        if not call.is_answered:
            self._admission.count_refusal(call, call.route, status)


def _overloaded(count: int) -> UnavailableError:
    return UnavailableError(f"overloaded: {count} calls are unfinished (--max-grpc-calls); retry later")


def _decode(decoder: Decoder, body: bytes, headers: RequestHeaders) -> Decoded:
    return *decoder.decode(body, headers), len(body)
