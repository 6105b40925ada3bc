"""One of several serving processes. Its channel brings its assignment, takes its report, and closes with its parent."""

import logging
import os
import signal
import socket
import sys
from contextlib import suppress
from typing import Any, NoReturn

import msgspec

from rawserve.artifact.errors import ModelError
from rawserve.server.logs import start_logging
from rawserve.server.process import Server
from rawserve.server.settings import Settings, SettingsError
from rawserve.serving.metric_store import CellStore

WARM = b"warm\n"


class Assignment(msgspec.Struct):
    """What a worker is to be. `listener` and `regions` are inherited descriptors."""

    settings: dict[str, Any]
    number: int
    listener: int
    regions: list[int]


def leave(status: int) -> NoReturn:
    """Exit without waiting for a load or a run, which may never return."""
    logging.shutdown()
    sys.stderr.flush()
    os._exit(status)


def _report(channel: socket.socket, report: bytes) -> None:
    with suppress(ConnectionError):  # The parent has gone.
        channel.sendall(report)


def work(channel: socket.socket) -> NoReturn:
    assignment = msgspec.json.decode(channel.makefile("rb").readline(), type=Assignment)
    settings = Settings(**assignment.settings)
    start_logging(settings.log_format, assignment.number)
    try:
        server = Server(settings, CellStore(assignment.regions, assignment.number), assignment.number)

        def orphaned() -> None:
            server.loop.remove_reader(channel)
            server.stop(signal.SIGINT)

        server.loop.add_reader(channel, orphaned)
        server.run(socket.socket(fileno=assignment.listener), on_warm=lambda: _report(channel, WARM))
    except (ModelError, SettingsError) as error:
        _report(channel, str(error).encode(errors="backslashreplace"))
        leave(1)
    leave(0)


if __name__ == "__main__":
    work(socket.socket(fileno=int(sys.argv[1])))
