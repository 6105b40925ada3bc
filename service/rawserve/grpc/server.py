"""A worker's gRPC server: its port, its methods, its limits and its certificate."""

import asyncio
import math
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from operator import methodcaller
from typing import Any

import grpc

from rawserve.grpc.calls import InferCalls
from rawserve.grpc.context import Context, set_refusal
from rawserve.grpc.messages import SERVICE
from rawserve.grpc.metadata_methods import METADATA_METHODS, NEED_NO_KEY, answer_metadata
from rawserve.grpc.small_calls import SmallCalls
from rawserve.grpc.standard_services import StandardServices
from rawserve.serving.errors import UnavailableError
from rawserve.serving.service import TICK_S, Service
from rawserve.settings import Settings

_MOST_OPTION = 2**31 - 1
_PING_MS = 1000
_IDLE_TIMEOUTS_A_LIFE = 4


class GrpcServer:
    """One worker's gRPC server.

    Workers share the port, and the kernel deals out its connections. `pem` is a private key and its chain.
    """

    def __init__(self, service: Service, pem: tuple[bytes, bytes] | None) -> None:
        self._pem = self._pem_in_use = pem
        self._calls = InferCalls(service)
        self._standard = StandardServices(service.registry)
        with _threads_that_wait_their_turn():
            self._server = grpc.aio.server(options=_options(service.settings))
        self._methods = _Methods(self._handlers(service, SmallCalls(service)))
        self._server.add_generic_rpc_handlers([self._methods])

    async def open(self, address: str) -> None:
        """Raises `RuntimeError` if it cannot listen there."""
        if self._pem is None:
            self._server.add_insecure_port(address)
        else:
            first = grpc.ssl_server_certificate_configuration([self._pem])
            self._server.add_secure_port(address, grpc.dynamic_ssl_server_credentials(first, self._renewed))
        self.update_health()
        await self._server.start()

    def update_health(self) -> None:
        self._standard.update_health()

    def use_certificate(self, pem: tuple[bytes, bytes] | None) -> None:
        self._pem = pem

    def close(self) -> None:
        """A client stays on its connection until the process ends, so it is answered for as long as that must wait."""

    async def wait_closed(self) -> None:
        """Refuses new calls, and waits for those under way. The port closes with the process.

        grpcio's own `stop` gives `CANCELLED` to the calls that arrive as it stops, and clients do not retry that.
        """
        self._methods.close()
        while self._calls.unfinished:
            await asyncio.sleep(TICK_S)
        await asyncio.sleep(TICK_S)  # For the last replies to leave.

    def _renewed(self) -> object:
        """gRPC asks before each handshake, on a thread of its own. None means that nothing has changed."""
        if (pem := self._pem) is self._pem_in_use:
            return None
        self._pem_in_use = pem
        return grpc.ssl_server_certificate_configuration([pem])

    def _handlers(self, service: Service, small: SmallCalls) -> dict[str, object]:
        handlers = self._standard.handlers(small)
        for method in METADATA_METHODS:
            path = f"/{SERVICE}/{method}"
            serve = partial(answer_metadata, service.registry, method)
            handlers[path] = small.request(path, method not in NEED_NO_KEY, serve)
        encode = methodcaller("SerializeToString")
        methods = {path: grpc.stream_stream_rpc_method_handler(each, None, encode) for path, each in handlers.items()}
        methods[f"/{SERVICE}/ModelInfer"] = grpc.stream_unary_rpc_method_handler(self._calls.infer)
        return methods


class _Methods(grpc.GenericRpcHandler):  # type: ignore[misc]
    def __init__(self, by_path: dict[str, object]) -> None:
        self._by_path = by_path

    def service(self, details: Any) -> object:
        return self._by_path.get(details.method)

    def close(self) -> None:
        self._by_path = dict.fromkeys(self._by_path, grpc.stream_stream_rpc_method_handler(_refuse))


async def _refuse(_: object, context: Context) -> None:
    set_refusal(context, UnavailableError("the service is stopping; retry"))


@contextmanager
def _threads_that_wait_their_turn() -> Iterator[None]:
    """Threads that start meanwhile do not interrupt the loop when they wake, which on a shared core saves a fifth."""
    if sys.platform != "linux" or os.sched_getscheduler(0) != os.SCHED_OTHER:
        yield
        return
    with suppress(OSError):  # A sandbox may forbid it.
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    try:
        yield
    finally:
        with suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))


def _options(settings: Settings) -> list[tuple[str, int]]:
    options = {
        "grpc.so_reuseport": 1,
        "grpc.enable_channelz": 0,
        "grpc.max_receive_message_length": settings.max_body_bytes,
        "grpc.max_metadata_size": settings.max_header_bytes,
        "grpc.absolute_max_metadata_size": settings.max_header_bytes,
        "grpc.max_allowed_incoming_connections": settings.max_connections,
        "grpc.server_handshake_timeout_ms": settings.header_timeout_s * 1000,
        "grpc.max_connection_idle_ms": settings.idle_timeout_s * 1000,
        # Nothing else ends a call whose reply is never read. Reconnecting also spreads clients over new workers.
        "grpc.max_connection_age_ms": _IDLE_TIMEOUTS_A_LIFE * settings.idle_timeout_s * 1000,
        "grpc.max_connection_age_grace_ms": 2 * settings.body_timeout_s * 1000 + settings.timeout_ms,
        # By default, a client that pings more often than every five minutes is cut off.
        "grpc.keepalive_permit_without_calls": 1,
        "grpc.http2.min_ping_interval_without_data_ms": _PING_MS,
    }
    return [(name, min(math.ceil(value), _MOST_OPTION)) for name, value in options.items()]
