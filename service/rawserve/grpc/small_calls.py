"""Every call but a prediction. Some need no key, so all are bounded in number, size and time."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from time import monotonic
from typing import Any

import grpc

from rawserve.grpc.context import Context, finish, headers_of, read_message, set_refusal
from rawserve.serving.errors import UnavailableError
from rawserve.serving.jobs import AUTHORIZATION
from rawserve.serving.service import Service
from rawserve.signature.errors import InputError, LimitError

_MOST_BYTES = 4096
_MOST_OPEN, _MOST_CONVERSATIONS = 1024, 8
_MOST_READING, _READ_S = 16, 2
"""A message's size is known only once it has come, so each one that is being read may be as large as a body."""

Handler = Callable[[object, Context], Awaitable[None]]
"""For a method with a stream each way, which is the same on the wire as any other kind."""


class SmallCalls:
    """Makes handlers. A call is counted in the metrics only if it is refused for a fault of its own."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._idle_s = service.settings.body_timeout_s
        self._logs_access = service.settings.access_log
        self._open: Counter[str] = Counter()
        self._reading = asyncio.Semaphore(_MOST_READING)

    def request(self, path: str, needs_key: bool, serve: Callable[[bytes, Context], Awaitable[None]]) -> Handler:
        """`serve` gets the call's one message, and writes any number."""

        async def read_and_serve(context: Context) -> None:
            async with self._reading:
                body = _small(await read_message(context, _READ_S))
            if body is None:
                raise InputError("the call has no message")
            await serve(body, context)

        return self._handler(path, needs_key, _MOST_OPEN, read_and_serve)

    def conversation(self, path: str, serve: Callable[[AsyncIterator[bytes]], AsyncIterator[Any]]) -> Handler:
        """`serve` turns the client's messages into ours."""

        async def messages(context: Context) -> AsyncIterator[bytes]:
            while (body := _small(await read_message(context, self._idle_s))) is not None:
                yield body

        async def talk(context: Context) -> None:
            async for reply in serve(messages(context)):
                await context.write(reply)

        return self._handler(path, False, _MOST_CONVERSATIONS, talk)

    def _handler(self, path: str, needs_key: bool, most: int, serve: Callable[[Context], Awaitable[None]]) -> Handler:
        async def handle(_: object, context: Context) -> None:
            began, headers, status = monotonic(), headers_of(context), 200
            self._open[path] += 1
            try:
                if needs_key:
                    self._service.keys.check(headers.get(AUTHORIZATION, b""))
                if self._open[path] > most:
                    raise UnavailableError(f"overloaded: {most} calls of this method are open; retry later")
                await serve(context)
            except Exception as error:
                if isinstance(error, grpc.aio.BaseError):  # A write to a client that has left.
                    return
                if (status := set_refusal(context, error)) != 503:
                    self._service.count_refusal(None, status, began)
            finally:
                self._open[path] -= 1
            finish(context, headers, status, began, path if self._logs_access else None)

        return handle


def _small(body: bytes | None) -> bytes | None:
    if body is not None and len(body) > _MOST_BYTES:
        raise LimitError(f"the message has {len(body)} bytes; this method takes at most {_MOST_BYTES}")
    return body
