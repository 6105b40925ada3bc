"""Taking new connections, so that a probe gets in whatever else is going on.

The event loop's own server takes one a turn, counts none that is in a TLS handshake, and has no answer to the limit on
open files.
"""

import asyncio
import errno
import logging
import socket
import ssl
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from rawserve.http.connection import Connection
from rawserve.http.context import HttpContext
from rawserve.server.sockets import file_limit

log = logging.getLogger("rawserve")

_LARGEST_BURST = 256
_OWN_FILES = 64
"""Left for the process itself and for loading a model."""
_PAUSE_S = 0.005
_PAUSES_TO_ASK, _PAUSES_TO_SHAKE_HANDS, _PAUSES_TO_BE_ANSWERED = 4, 50, 400
"""How long a connection in the overflow is kept against a newcomer. Eviction slows down under load."""
_CHECK_S = 0.5
"""Looking at thousands of connections more often would take a good share of a core."""
_NEVER_S = 1e9
_MOST_IMBALANCE, _DEFERENCE_S = 1.25, 0.002


class _Opening(NamedTuple):
    """A connection that has no transport yet, as during its TLS handshake."""

    accepted: socket.socket
    since: float
    task: "asyncio.Task[None]"

    def end(self) -> None:
        with suppress(OSError):
            self.accepted.shutdown(socket.SHUT_RDWR)


class Listener:
    """Accepts connections, and keeps their number and their time within the limits. To uvicorn it is a server."""

    def __init__(
        self,
        listening: socket.socket,
        context: HttpContext,
        connect: Callable[[], Connection],
        tls: ssl.SSLContext | None,
    ) -> None:
        self._new_connection = connect
        self._tls = tls
        self._socket = listening
        self._context = context
        self._limiter = context.limiter
        self._loop = asyncio.get_running_loop()
        self._opening: dict[Connection, _Opening] = {}
        self._burst = 1
        self._checked_at = 0.0
        self._own_files = _OWN_FILES
        self._lowest_limit = self._limiter.limit
        self._is_open = False
        self._fit_to_files()

    def open(self) -> None:
        self._is_open = True
        self._socket.setblocking(False)
        self._watch()

    def close(self) -> None:
        if self._is_open:
            self._is_open = False
            self._loop.remove_reader(self._socket.fileno())
        self._socket.close()
        self._context.stop()

    async def wait_closed(self) -> None:
        while self._limiter:
            await asyncio.sleep(_PAUSE_S)

    def use_certificate(self, tls: ssl.SSLContext) -> None:
        """For the connections from now on."""
        self._tls = tls

    def check_time(self) -> None:
        self._fit_to_files()
        context = self._context
        for opening in self._opening.values():
            if (
                context.clock - opening.since > context.settings.header_timeout_s
                or context.clock > context.stopped_at + 1
            ):
                opening.end()
        if context.clock >= self._checked_at + _CHECK_S or context.clock >= context.stopped_at:
            self._checked_at = context.clock
            self._own_files = max(self._own_files - 1, _OWN_FILES)  # What took more files may have let them go.
            for connection in self._limiter:
                if connection not in self._opening:
                    connection.check_time()

    def _watch(self) -> None:
        if self._is_open:
            self._loop.add_reader(self._socket.fileno(), self._accept)

    def _accept(self) -> None:
        """Whichever worker wakes first would take a client's whole pool, so one that has more than another waits."""
        metrics = self._context.service.metrics.worker
        metrics.record_connections(count := len(self._limiter))
        if count <= _MOST_IMBALANCE * metrics.fewest_connections() + 1:
            self._accept_burst()
        else:
            self._loop.remove_reader(self._socket.fileno())
            self._loop.call_later(_DEFERENCE_S, self._accept_what_is_left)

    def _accept_what_is_left(self) -> None:
        if self._is_open:
            self._watch()
            self._accept_burst()

    def _accept_burst(self) -> None:
        """Bursts grow while a backlog lasts. They start at one, so that idle workers share what comes."""
        if self._limiter.free <= 0:
            self._make_room()
            return
        for _ in range(min(self._burst, self._limiter.free)):
            try:
                accepted, _ = self._socket.accept()
            except BlockingIOError:
                self._burst = 1
                return
            except OSError as error:
                if error.errno == errno.EMFILE:
                    self._own_files = file_limit() - len(self._limiter) + _OWN_FILES // 4
                    self._fit_to_files()
                self._make_room()
                return
            self._limiter.add(connection := self._new_connection())
            task = self._loop.create_task(self._connect(connection, accepted))
            self._opening[connection] = _Opening(accepted, self._context.clock, task)
        self._burst = min(2 * self._burst, _LARGEST_BURST)

    async def _connect(self, connection: Connection, accepted: socket.socket) -> None:
        try:
            # `check_time` limits the handshake, since its clock knows when the loop was held.
            timeout_s = _NEVER_S if self._tls else None
            await self._loop.connect_accepted_socket(
                lambda: connection, accepted, ssl=self._tls, ssl_handshake_timeout=timeout_s
            )
        except Exception as error:
            self._limiter.remove(connection)
            accepted.close()
            self._context.service.metrics.worker.record_drop("handshake")
            if not isinstance(error, OSError):
                raise
        finally:
            del self._opening[connection]

    def _make_room(self) -> None:
        """Ends the connections in the overflow that have had their chance, and pauses while they close."""
        self._loop.remove_reader(self._socket.fileno())
        self._loop.call_later(_PAUSE_S, self._watch)
        patience = _PAUSES_TO_SHAKE_HANDS if self._tls else _PAUSES_TO_ASK
        for connection, pauses in self._limiter.eviction_candidates():
            if pauses < patience:
                continue
            if opening := self._opening.get(connection):
                opening.end()
            elif pauses > _PAUSES_TO_BE_ANSWERED or not connection.is_probing:
                connection.evict()

    def _fit_to_files(self) -> None:
        files = file_limit()
        self._limiter.fit(max(files - self._own_files, files // 4))
        if self._limiter.limit < self._lowest_limit:
            self._lowest_limit = self._limiter.limit
            log.warning(
                "the limit of %d open files leaves room for %d connections, fewer than --max-connections; raise it "
                "with ulimit -n",
                files,
                self._limiter.limit,
            )
