"""One serving process: its event loop, its models, and how it stops."""

import asyncio
import contextlib
import gc
import logging
import math
import signal
import socket
from collections.abc import Callable
from functools import partial
from time import monotonic
from types import FrameType
from typing import Any, cast

import uvicorn

from rawserve.artifact.devices import choose_device
from rawserve.artifact.errors import ModelError
from rawserve.http.app import create_app
from rawserve.http.connection import Connection
from rawserve.http.context import HttpContext
from rawserve.server.settings import Settings
from rawserve.server.sockets import BACKLOG, tls_context
from rawserve.serving.metric_store import CellStore
from rawserve.serving.metrics import Metrics
from rawserve.serving.registry import Registry
from rawserve.serving.reloading import Reloader

log = logging.getLogger("rawserve")

_TICK_S = 0.1


class _Uvicorn(uvicorn.Server):
    def capture_signals(self) -> Any:
        """`Server` has its own handlers: uvicorn's would end the process by the signal, and not with status 0."""
        return contextlib.nullcontext()


class Server:
    """Making one checks the settings, the device and the path, so that a mistake shows before the port opens."""

    def __init__(self, settings: Settings, store: CellStore, worker: int = 0) -> None:
        self._settings = settings
        self._registry = Registry(settings.policy(), Metrics(store))
        threads = settings.threads or settings.cores()
        device = choose_device(settings.device, worker)
        self._reloader = Reloader(settings.model_path(), device, threads, self._registry, settings.kernels)
        admission = settings.admission(self._registry)
        self._http = HttpContext(admission, settings.connection_limits(), settings.access_log)
        config = uvicorn.Config(
            create_app(admission),
            http=cast(Any, partial(Connection, self._http)),
            ws="none",
            lifespan="off",
            log_config=None,
            log_level="error",
            proxy_headers=False,
            backlog=BACKLOG,
            timeout_graceful_shutdown=math.ceil(settings.timeout_ms / 1000) + 10,
        )
        config.load()
        config.ssl = tls_context(settings)
        self._uvicorn = _Uvicorn(config)
        self._stop_at = math.inf
        self.loop = (config.get_loop_factory() or asyncio.new_event_loop)()

    def run(self, listener: socket.socket, on_warm: Callable[[], None] | None = None) -> None:
        """A lone process loads behind its open port, so that /healthz answers meanwhile.

        One of several, which has `on_warm`, takes connections only once it is warm, and ends when it is past help.
        """
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self.stop)
        self.loop.run_until_complete(self._run(listener, on_warm))

    def stop(self, number: int, frame: FrameType | None = None) -> None:
        """SIGTERM drains; anything else stops at once."""
        drains = number == signal.SIGTERM and self._registry.started
        self._registry.draining = True
        self._stop_at = min(self._stop_at, monotonic() + self._settings.drain_s * drains)
        self._uvicorn.force_exit |= not drains

    async def _run(self, listener: socket.socket, on_warm: Callable[[], None] | None) -> None:
        serving = None if on_warm else asyncio.create_task(self._uvicorn.serve([listener]))
        loading = asyncio.create_task(self._reloader.start())
        while not loading.done():
            if self._registry.draining:
                return
            self._tick()
            await asyncio.wait([loading], timeout=_TICK_S)
        loading.result()
        gc.freeze()
        # Requests rarely leave cycles, and each collection would walk all that are queued.
        gc.set_threshold(50_000)
        log.info("ready")
        if on_warm:
            on_warm()
        serving = serving or asyncio.create_task(self._uvicorn.serve([listener]))
        watching = asyncio.create_task(self._reloader.watch(self._settings.poll_s)) if self._settings.poll_s else None
        while not serving.done():
            self._tick()
            if on_warm and (problem := self._registry.liveness_problem()):
                raise ModelError(problem)
            await asyncio.wait([serving], timeout=_TICK_S)
        if watching:
            watching.cancel()
        serving.result()
        log.info("stopped")

    def _tick(self) -> None:
        now = monotonic()
        if now >= self._stop_at and not self._uvicorn.should_exit:
            self._uvicorn.should_exit, self._http.stopped_at = True, now
            if self._uvicorn.force_exit:
                for connection in self._connections():
                    connection.abort()
        self._http.tick()
        for connection in self._connections():
            connection.check_time(now)

    def _connections(self) -> list[Connection]:
        return cast(list[Connection], list(self._uvicorn.server_state.connections))
