"""Several workers on one socket, kept alive."""

import asyncio
import logging
import os
import signal
import socket
import sys
import tempfile
from contextlib import suppress

import msgspec

from rawserve.artifact.errors import ModelError
from rawserve.server.settings import Settings
from rawserve.server.worker import WARM, Assignment
from rawserve.serving.metric_store import REGION_BYTES, Region
from rawserve.serving.metrics import clear_gauges

log = logging.getLogger("rawserve")

_LONGEST_PAUSE_S = 30


class Supervisor:
    def __init__(self, settings: Settings, listener: socket.socket) -> None:
        self._settings = settings
        self._listener = listener
        self._regions = [_shared_file() for _ in range(settings.workers)]
        self._processes: dict[int, asyncio.subprocess.Process] = {}
        self._warm: set[int] = set()
        self._stopping = asyncio.Event()

    async def run(self) -> None:
        """Raises if a worker cannot start and no other is serving. Workers end when this process does."""
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, self._stop, number)
        await asyncio.gather(*map(self._keep_alive, range(self._settings.workers)))

    def _stop(self, number: int) -> None:
        self._stopping.set()
        self._listener.close()
        for process in self._processes.values():
            with suppress(ProcessLookupError):
                process.send_signal(number)

    async def _keep_alive(self, number: int) -> None:
        pause_s = 0
        while not self._stopping.is_set():
            was_warm, cause = await self._run_worker(number)
            clear_gauges(Region(self._regions[number]))
            if self._stopping.is_set():
                return
            if not was_warm and not self._warm:
                raise ModelError(cause)
            pause_s = 0 if was_warm else min(2 * pause_s + 1, _LONGEST_PAUSE_S)
            log.error("worker %d ended, and is replaced in %d s: %s", number, pause_s, cause)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._stopping.wait(), pause_s)

    async def _run_worker(self, number: int) -> tuple[bool, str]:
        ours, theirs = socket.socketpair()
        # The settings go over the channel, because they may hold a key and a command line is public.
        assignment = Assignment(self._settings.model_dump(mode="json"), number, self._listener.fileno(), self._regions)
        with theirs:
            command = [sys.executable, "-m", "rawserve.server.worker", str(theirs.fileno())]
            descriptors = [theirs.fileno(), assignment.listener, *assignment.regions]
            self._processes[number] = process = await asyncio.create_subprocess_exec(*command, pass_fds=descriptors)
        if self._stopping.is_set():
            process.terminate()
        reader, writer = await asyncio.open_connection(sock=ours)
        writer.write(msgspec.json.encode(assignment) + b"\n")
        report, was_warm = b"", False
        with suppress(ConnectionError):
            report = await reader.readline()
            if was_warm := report == WARM:
                self._warm.add(number)
                log.info("worker %d (pid %d) takes connections", number, process.pid)
                report = b""
            report += await reader.read()
        self._warm.discard(number)
        status = await process.wait()
        writer.close()
        return was_warm, report.decode() or f"a worker's exit status was {status}"


def _shared_file() -> int:
    """A file with no name, so that nothing is left behind and the root file system may be read-only."""
    if hasattr(os, "memfd_create"):
        descriptor = os.memfd_create("rawserve-metrics")
    else:
        descriptor, name = tempfile.mkstemp()
        os.unlink(name)
    os.ftruncate(descriptor, REGION_BYTES)
    return descriptor
