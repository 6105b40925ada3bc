"""One serving process: its event loop, its models, and how it stops."""

import asyncio
import gc
import logging
import math
import signal
import socket
import sys
from functools import partial
from time import monotonic
from types import FrameType
from typing import Protocol

from rawserve._core import release_free_memory
from rawserve.artifact.devices import choose_device
from rawserve.artifact.errors import ModelError
from rawserve.http.app import create_app
from rawserve.http.context import ConnectionLimits, HttpContext
from rawserve.server.assembly import make_admission, open_prediction_log, serving_policy
from rawserve.server.background import BackgroundPolls
from rawserve.server.credentials import Certificate, FileWatcher, read_certificate, read_keys
from rawserve.server.grpc_port import GrpcServer, import_grpc, open_grpc
from rawserve.server.listener import Listener
from rawserve.server.logs import count_lost_lines
from rawserve.server.settings import Settings
from rawserve.serving.journal import Journal
from rawserve.serving.keys import ApiKeys
from rawserve.serving.memory import limit_kept_memory
from rawserve.serving.metric_store import CellStore
from rawserve.serving.metrics import Metrics
from rawserve.serving.registry import Registry
from rawserve.serving.reloading import Reloader

if sys.platform == "win32":
    from asyncio import SelectorEventLoop as new_event_loop
else:
    from uvloop import new_event_loop

log = logging.getLogger("rawserve")

_TICK_S, _RELEASE_MEMORY_S = 0.1, 2
_LAST_REPLIES_S, _LAST_LINES_S = 10, 3


class SupervisorLink(Protocol):
    """The supervisor, to one of several workers."""

    def beat(self) -> None: ...
    def report_warm(self) -> None: ...


class Server:
    """Serves models on one event loop.

    Making one checks the settings, the device and the path, so that a mistake shows before the port opens.
    """

    _listener: Listener

    def __init__(self, settings: Settings, store: CellStore, worker: int = 0, journal: Journal | None = None) -> None:
        limit_kept_memory()
        self._settings = settings
        self._prediction_log = open_prediction_log(settings)
        self._registry = Registry(serving_policy(settings), Metrics(store), self._prediction_log)
        self._metrics = self._registry.metrics.worker
        count_lost_lines(self._metrics.record_lost_line)
        threads = settings.threads or settings.cores()
        device = choose_device(settings.device, worker, settings.embeddings, settings.cpu_fallback)
        path = settings.model_path()
        self._reloader = Reloader(path, device, threads, self._registry, settings.kernels, settings.model_name, journal)
        self._keys_watcher = FileWatcher("keys", [settings.api_key_file], partial(read_keys, settings, is_renewal=True))
        files = [settings.tls_cert_file, settings.tls_key_file]
        self._certificate_watcher = FileWatcher("certificate", files, partial(read_certificate, settings))
        admission = make_admission(settings, self._registry, ApiKeys(read_keys(settings)))
        limits = settings.group(ConnectionLimits)
        self._http = HttpContext(admission, create_app(admission), limits, settings.access_log)
        self._certificate = read_certificate(settings)
        self._grpc: GrpcServer | None = None
        if settings.grpc_port is not None:
            import_grpc()
        self._close_port_at = self._exit_at = math.inf
        self._is_asked_to_reload = False
        self._release_memory_at = 0.0
        self.loop = new_event_loop()

    def run(self, listening: socket.socket, parent: SupervisorLink | None = None) -> None:
        """A lone process loads behind its open port, so that /healthz answers meanwhile.

        One of several takes connections only once it is warm, and ends when it is past help.
        """
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self.stop)
        if sys.platform != "win32":
            signal.signal(signal.SIGHUP, self._ask_to_reload)
        try:
            self.loop.run_until_complete(self._run(listening, parent))
        finally:
            if self._prediction_log is not None:
                self._prediction_log.close(_LAST_LINES_S)
        log.info("stopped")

    def stop(self, number: int, frame: FrameType | None = None) -> None:
        """SIGTERM drains; anything else stops at once."""
        settings, now = self._settings, monotonic()
        self._registry.draining = True
        self._close_port_at = min(self._close_port_at, now + settings.drain_s)
        self._exit_at = min(self._exit_at, self._close_port_at + settings.timeout_ms / 1000 + _LAST_REPLIES_S)
        if number != signal.SIGTERM or not self._registry.started:
            self._exit_at = now

    def _ask_to_reload(self, number: int, frame: FrameType | None) -> None:
        self._is_asked_to_reload = True

    async def _run(self, listening: socket.socket, parent: SupervisorLink | None) -> None:
        background = BackgroundPolls(self._metrics, self._settings.poll_s, self._settings.stuck_s)
        self._listener = Listener(listening, self._http, self._certificate and self._certificate.context)
        if parent is None:
            await self._open_ports()
        loading: asyncio.Task[None] | None = asyncio.create_task(self._reloader.start())
        while monotonic() < self._exit_at and (self._http.stopped_at == math.inf or self._has_clients()):
            await self._tick(loading)
            if parent is not None:
                parent.beat()
                if problem := self._registry.liveness_problem():
                    raise ModelError(problem)
            if loading is not None and loading.done() and self._http.stopped_at == math.inf:
                loading.result()
                loading = None
                await self._begin_serving(background, parent)
            if self._is_asked_to_reload and loading is None:
                self._is_asked_to_reload = False
                log.info("SIGHUP: reading the models, the keys and the certificate again")
                background.ask()
        if self._grpc is not None:
            await asyncio.sleep(_TICK_S)  # For its last replies to leave.

    async def _open_ports(self) -> None:
        self._grpc = await open_grpc(self._settings, self._http.admission, self._certificate)
        self._listener.open()

    def _has_clients(self) -> bool:
        return bool(self._http.seats) or (self._grpc is not None and self._grpc.is_busy)

    async def _begin_serving(self, background: BackgroundPolls, parent: SupervisorLink | None) -> None:
        gc.freeze()
        # Requests rarely leave cycles, and each collection would walk all that are queued.
        gc.set_threshold(50_000)
        background.repeat("models", self._reloader.poll)
        if self._keys_watcher.files:
            background.repeat("keys", partial(self._keys_watcher.poll, self._use_keys))
        if self._certificate_watcher.files:
            background.repeat("certificate", partial(self._certificate_watcher.poll, self._use_certificate))
        log.info("ready" if (problem := self._registry.readiness_problem()) is None else f"not ready: {problem}")
        if parent is not None:
            await self._open_ports()
            parent.report_warm()

    async def _tick(self, loading: "asyncio.Task[None] | None") -> None:
        """Sleeps, and then does what goes by the clock. An error here ends the process, with its cause."""
        before, http = monotonic(), self._http
        await (asyncio.sleep(_TICK_S) if loading is None else asyncio.wait([loading], timeout=_TICK_S))
        now, admission = monotonic(), http.admission
        http.tick(min(now - before, 2 * _TICK_S))
        lag_s = max(now - before - _TICK_S, 0)
        self._metrics.record_tick(lag_s, len(http.seats), admission.uploads.total, admission.replies.total)
        if now >= self._close_port_at and http.stopped_at == math.inf:
            http.stopped_at = http.clock
            self._listener.close()
        # A gRPC client stays on its connection until the process ends, so it is answered for as long as that must wait.
        if self._grpc is not None and http.stopped_at < math.inf and not http.seats:
            self._grpc.refuse_new_calls()
        http.backoff.release(math.inf if self._registry.draining else now)
        self._listener.check_time()
        self._registry.tick(now)
        if now >= self._release_memory_at:
            self._release_memory_at = now + _RELEASE_MEMORY_S
            release_free_memory()
        if self._grpc is not None:
            self._grpc.update_health()

    def _use_keys(self, keys: list[str]) -> None:
        self._http.admission.keys.replace(keys)
        for connection in self._listener.connections():
            connection.forget_checked_head()

    def _use_certificate(self, certificate: Certificate | None) -> None:
        assert certificate is not None
        self._listener.tls = certificate.context
        if self._grpc is not None:
            self._grpc.pem = certificate.pem
