"""One of several serving processes. It gets its assignment over a channel, and sends heartbeats and its exit reason."""

import ctypes
import gc
import logging
import os
import signal
import socket
import sys
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NoReturn

import msgspec

from rawserve.artifact.errors import ModelError
from rawserve.artifact.shared_memory import SharedMemory
from rawserve.server.logs import start_logging
from rawserve.serving.metrics.store import CellStore
from rawserve.serving.repository.journal import Journal
from rawserve.settings import Settings, SettingsError

if TYPE_CHECKING:
    from rawserve.server.process import Server

BEAT, WARM = b"\0", b"\1"
"""Anything else that a worker sends is why it ends."""
_PR_SET_PDEATHSIG = 1


class Assignment(msgspec.Struct):
    """What a worker is to be. `listener`, `regions`, `journal` and `lender` are inherited descriptors."""

    settings: dict[str, Any]
    number: int
    listener: int
    regions: list[int]
    journal: int
    lender: int | None
    has_peers: bool


def make_server(settings: Settings, assignment: Assignment | None = None, parent: "_Channel | None" = None) -> "Server":
    """Imports the serving code only now, since a supervisor and the other commands need none of it."""
    # What the imports make lives as long as the process, so looking for garbage in it would only slow the start.
    gc.disable()
    try:
        from rawserve.server.process import Server
        from rawserve.serving.service import Worker
    finally:
        gc.freeze()
        gc.enable()
    if assignment is None:
        return Server(settings)
    store, journal = CellStore(assignment.regions, assignment.number), Journal(assignment.journal, assignment.has_peers)
    memory = None if assignment.lender is None else SharedMemory(socket.socket(fileno=assignment.lender))
    return Server(settings, Worker(assignment.number, store, journal, memory), parent)


def exit_now(status: int) -> NoReturn:
    """Exit without waiting for a load or a run, which may never return."""
    logging.shutdown()
    with suppress(OSError):
        sys.stderr.flush()
    os._exit(status)


class _Channel:
    """The worker's end. It never waits for the supervisor."""

    def __init__(self, channel: socket.socket) -> None:
        self._channel = channel
        channel.setblocking(False)

    def beat(self) -> None:
        self.send(BEAT)

    def report_warm(self) -> None:
        self.send(WARM)

    def send(self, report: bytes) -> None:
        with suppress(OSError):  # The supervisor has gone, or is stopped.
            self._channel.send(report)


def work(channel: socket.socket) -> NoReturn:
    if sys.platform == "linux":  # The kernel ends it even if it is frozen. Elsewhere, only `orphaned` does.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    assignment = msgspec.json.decode(channel.makefile("rb").readline(), type=Assignment)
    settings, parent = Settings(**assignment.settings), _Channel(channel)
    start_logging(settings.log_format, assignment.number)
    try:
        server = make_server(settings, assignment, parent)

        def orphaned() -> None:
            server.loop.remove_reader(channel)
            server.handle_exit(signal.SIGINT)

        server.loop.add_reader(channel, orphaned)
        server.serve_until_stopped(socket.socket(fileno=assignment.listener))
    except (ModelError, SettingsError) as error:
        parent.send(str(error).encode(errors="backslashreplace"))
        exit_now(1)
    exit_now(0)


if __name__ == "__main__":
    work(socket.socket(fileno=int(sys.argv[1])))
