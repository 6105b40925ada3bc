"""One of several serving processes. Its channel brings its assignment, and takes its signs of life and last words."""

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
from rawserve.server.logs import start_logging
from rawserve.server.settings import Settings, SettingsError
from rawserve.serving.journal import Journal
from rawserve.serving.metric_store import CellStore

if TYPE_CHECKING:
    from rawserve.server.process import Server

BEAT, WARM = b"\0", b"\1"
"""Anything else that a worker sends is why it ends."""
_PR_SET_PDEATHSIG = 1


class Assignment(msgspec.Struct):
    """What a worker is to be. `listener`, `regions` and `journal` are inherited descriptors."""

    settings: dict[str, Any]
    number: int
    listener: int
    regions: list[int]
    journal: int
    has_peers: bool


def make_server(settings: Settings, store: CellStore, worker: int = 0, journal: Journal | None = None) -> "Server":
    """Imports the serving code only now, since a supervisor and the other commands need none of it."""
    # What the imports make lives as long as the process, so looking for garbage in it would only slow the start.
    gc.disable()
    try:
        from rawserve.server.process import Server
    finally:
        gc.freeze()
        gc.enable()
    return Server(settings, store, worker, journal)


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
        store = CellStore(assignment.regions, assignment.number)
        server = make_server(settings, store, assignment.number, Journal(assignment.journal, assignment.has_peers))

        def orphaned() -> None:
            server.loop.remove_reader(channel)
            server.stop(signal.SIGINT)

        server.loop.add_reader(channel, orphaned)
        server.run(socket.socket(fileno=assignment.listener), parent)
    except (ModelError, SettingsError) as error:
        parent.send(str(error).encode(errors="backslashreplace"))
        exit_now(1)
    exit_now(0)


if __name__ == "__main__":
    work(socket.socket(fileno=int(sys.argv[1])))
