"""One serving process: uvicorn's server, with our listener, our protocol class and gRPC."""

import asyncio
import gc
import logging
import math
import signal
import socket
import sys
from contextlib import suppress
from functools import partial
from time import monotonic
from types import FrameType
from typing import Any, Protocol

import uvicorn

from rawserve.api.app import App
from rawserve.artifact.errors import ModelError
from rawserve.http.connection import Connection
from rawserve.http.context import HttpContext
from rawserve.server.extensions import GrpcServer, import_grpc, open_grpc, run_setup
from rawserve.server.listener import Listener
from rawserve.server.logs import count_lost_lines
from rawserve.server.tls import Certificate, read_certificate
from rawserve.serving.background import FileWatcher
from rawserve.serving.errors import place_of
from rawserve.serving.memory import limit_kept_memory
from rawserve.serving.service import TICK_S, Service, Worker
from rawserve.settings import Settings, SettingsError

if sys.platform == "win32":
    from asyncio import SelectorEventLoop as new_event_loop
else:
    from uvloop import new_event_loop

log = logging.getLogger("rawserve")

_LAST_REPLIES_S, _LAST_HANDLERS_S = 10, 3


class SupervisorLink(Protocol):
    """The supervisor, to one of several workers."""

    def beat(self) -> None: ...
    def report_warm(self) -> None: ...


class Server(uvicorn.Server):
    """Serves the app on one event loop. Making one checks the settings, so that a mistake shows before the port opens.

    A lone process loads behind its open port, so that /healthz answers meanwhile. One of several takes connections only
    once it is warm, and ends when it is past help.
    """

    _listener: Listener

    def __init__(self, settings: Settings, worker: Worker | None = None, parent: SupervisorLink | None = None) -> None:
        limit_kept_memory()
        self._settings, self._parent = settings, parent
        self._service = service = Service(settings, worker)
        count_lost_lines(service.metrics.worker.record_lost_line)
        files = [settings.tls_cert_file, settings.tls_key_file]
        self._certificate_files = FileWatcher("certificate", files, partial(read_certificate, settings))
        self._certificate = read_certificate(settings)
        self._grpc: GrpcServer | None = None
        if settings.grpc_port is not None:
            import_grpc(service)
        self.loop = new_event_loop()
        run_setup(settings, app := App(service))
        super().__init__(_config(app, settings))
        self.server_state = self._http = HttpContext(service)
        self._is_asked_to_reload = False

    def serve_until_stopped(self, listening: socket.socket) -> None:
        """The signals are ours. uvicorn's handlers would raise SIGTERM again at the end, for an exit status of -15."""
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self.handle_exit)
        if sys.platform != "win32":
            signal.signal(signal.SIGHUP, self._ask_to_reload)
        self.loop.set_exception_handler(self._report_stray_error)
        self.loop.run_until_complete(self._supervise(listening))
        log.info("stopped")

    def handle_exit(self, sig: int, frame: FrameType | None = None) -> None:
        """SIGTERM drains; anything else stops at once."""
        self._service.registry.drain()
        self.should_exit = True
        self.force_exit |= sig != signal.SIGTERM or not (self._service.registry.started and self._http.is_app_ready)

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        """The models load before the app's lifespan, so a failure is one line, and a user's handler can score."""
        assert sockets is not None
        connect = partial(Connection, self.config, self._http, self.lifespan.state)
        self._listener = Listener(sockets[0], self._http, connect, self._certificate and self._certificate.context)
        if self._parent is None:
            await self._open_ports()
        await self._service.start()
        try:
            await super().startup(sockets=[])
        except SystemExit:
            raise SettingsError(f"the app's lifespan failed to start (--setup {self._settings.setup})") from None
        self._http.open_app()
        if self._grpc is not None:
            self._grpc.update_health()
        gc.freeze()
        if self._http.is_direct:  # Such requests rarely leave cycles, and each collection would walk all that wait.
            gc.set_threshold(50_000)
        if self._certificate_files.files:
            self._service.polls.repeat("certificate", partial(self._certificate_files.poll, self._use_certificate))
        problem = self._service.registry.readiness_problem()
        log.info("ready" if problem is None else f"not ready: {problem}")
        if self._parent is not None and not self.should_exit:
            await self._open_ports()
            self._parent.report_warm()
        # uvicorn closes these after the drain, and waits for them once the HTTP connections have ended.
        self.servers = [self._listener, *filter(None, [self._grpc])]  # type: ignore[list-item]

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """uvicorn bounds the wait for requests, but not that for a user's shutdown handlers."""
        most_s = self.config.timeout_lame_duck + (self.config.timeout_graceful_shutdown or 0) + _LAST_HANDLERS_S
        try:
            await asyncio.wait_for(super().shutdown(sockets), most_s)
        except TimeoutError:
            log.error("the app's shutdown handlers are cut short, %g s after the signal", most_s)

    async def _open_ports(self) -> None:
        self._grpc = await open_grpc(self._service, self._certificate)
        self._listener.open()

    async def _supervise(self, listening: socket.socket) -> None:
        """Does what goes by the clock, through uvicorn's start and drain too. An error here ends the process."""
        serving = asyncio.create_task(self._serve([listening]))
        try:
            while not (serving.done() or self.force_exit):
                before = monotonic()
                await asyncio.wait([serving], timeout=TICK_S)
                if not serving.done():
                    self._tick(min(monotonic() - before, 2 * TICK_S))
            if serving.done():
                serving.result()
        finally:
            if self.started and not self.lifespan.shutdown_event.is_set():
                with suppress(TimeoutError):
                    await asyncio.wait_for(self.lifespan.shutdown(), _LAST_HANDLERS_S)
            self._service.close()

    def _tick(self, seconds: float) -> None:
        http, registry = self._http, self._service.registry
        http.tick(seconds)
        http.throttle.release(math.inf if registry.draining else monotonic())
        self._listener.check_time()
        self._service.metrics.worker.record_connections(len(http.limiter))
        if self._grpc is not None:
            self._grpc.update_health()
        if self._parent is not None:
            self._parent.beat()
            if problem := registry.liveness_problem():
                raise ModelError(problem)
        if self._is_asked_to_reload and self.started:
            self._is_asked_to_reload = False
            log.info("SIGHUP: reading the models, the keys and the certificate again")
            self._service.polls.ask()

    def _ask_to_reload(self, number: int, frame: FrameType | None) -> None:
        self._is_asked_to_reload = True

    def _use_certificate(self, certificate: Certificate | None) -> None:
        assert certificate is not None
        self._listener.use_certificate(certificate.context)
        if self._grpc is not None:
            self._grpc.use_certificate(certificate.pem)

    def _report_stray_error(self, loop: asyncio.AbstractEventLoop, details: dict[str, Any]) -> None:
        self._service.metrics.worker.record_task_failures("loop")
        error = details.get("exception")
        log.error("internal error %s", details["message"] if error is None else place_of(error))


def _config(app: App, settings: Settings) -> uvicorn.Config:
    return uvicorn.Config(
        app,
        http=Connection,
        ws="none" if settings.setup is None else "auto",
        ws_max_size=settings.max_body_bytes,
        lifespan="on",
        log_config=None,
        log_level="warning",
        server_header=False,
        # uvicorn takes fractions, though its annotations say otherwise.
        timeout_lame_duck=settings.drain_s,  # type: ignore[arg-type]
        timeout_graceful_shutdown=math.ceil(settings.timeout_ms / 1000) + _LAST_REPLIES_S,
    )
