"""One `ModelInfer` call, from its metadata to its status."""

import asyncio
import math
from collections import Counter
from functools import partial
from time import monotonic
from typing import cast

from rawserve.grpc.context import Context, finish, headers_of, read_message, set_refusal
from rawserve.grpc.gathering import Gathering
from rawserve.grpc.infer_messages import route_of
from rawserve.grpc.messages import SERVICE
from rawserve.serving.errors import CLIENT_LEFT, DeadlineError, UnavailableError
from rawserve.serving.jobs import AUTHORIZATION, AwaitedJob
from rawserve.serving.service import Service
from rawserve.signature.errors import InputError

_CLOCK_SLACK_S = 0.02
"""A client whose deadline passes cancels the call, and by our clock it may do so a little early."""
_ONE_MODELS_SHARE = 0.75
"""Of the calls, where there are several models, so that a slow one leaves room for the others."""


class InferCall(AwaitedJob):
    """One prediction over gRPC. Its message names its route, and `model` is set once it counts in that one's share."""

    __slots__ = ("model",)

    def __init__(self, context: Context) -> None:
        now, left_s = monotonic(), context.time_remaining()
        super().__init__(None, headers_of(context), now, now + (math.inf if left_s is None else left_s))
        self.model: str | None = None

    def status_if_cancelled(self) -> int:
        return DeadlineError.status if monotonic() >= self.deadline - _CLOCK_SLACK_S else CLIENT_LEFT


class InferCalls:
    """A worker's predictions, which count as `unfinished` until their replies have left.

    Each takes its message as a stream of one, so that the key and that count are checked before it is read.
    """

    def __init__(self, service: Service) -> None:
        self.unfinished = 0
        self._by_model: Counter[str] = Counter()
        self._service = service
        self._gathering = Gathering() if service.settings.cores() == 1 else None
        self._most = service.settings.max_grpc_calls
        self._body_timeout_s = service.settings.body_timeout_s
        self._logged_path = f"/{SERVICE}/ModelInfer" if service.settings.access_log else None

    async def infer(self, _: object, context: Context) -> bytes:
        call, status = InferCall(context), 200
        try:
            with self._service.counting_failure(call):
                self._service.keys.check(call.headers.get(AUTHORIZATION, b""))
                if self.unfinished >= self._most:
                    raise _overloaded(self.unfinished)
                self.unfinished += 1
                # This task also sends the reply. The context's own callback would form a cycle that keeps the rows.
                cast(asyncio.Task[None], asyncio.current_task()).add_done_callback(partial(self._release, call))
                self._submit(call, await self._receive(context))
                reply = await call.result()
        except Exception as error:
            status, reply = set_refusal(context, error), b""
        finish(context, call.headers, status, call.began, self._logged_path)
        return bytes(reply)

    async def _receive(self, context: Context) -> bytes | None:
        if self._gathering is None:
            return await read_message(context, self._body_timeout_s)
        self._gathering.note_call()
        body = await read_message(context, self._body_timeout_s)
        await self._gathering.wait()
        return body

    def _submit(self, call: InferCall, body: bytes | None) -> None:
        if body is None:
            raise InputError("the call has no message, or one that is over the limit (--max-body-bytes)")
        call.route = route_of(body)
        model = self._service.admit(call, len(body))
        if (own := self._by_model[model]) >= _ONE_MODELS_SHARE * self._most and len(self._service.registry.names) > 1:
            raise _overloaded(own)
        call.model, self._by_model[model] = model, own + 1
        self._service.submit(call, body, monotonic())

    def _release(self, call: InferCall, _: object) -> None:
        self.unfinished -= 1
        if call.model is not None:
            self._by_model[call.model] -= 1
        call.release()


def _overloaded(count: int) -> UnavailableError:
    return UnavailableError(f"overloaded: {count} calls are unfinished (--max-grpc-calls); retry later")
