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
from rawserve.artifact.shared_memory import Lender
from rawserve.server.worker import BEAT, WARM, Assignment
from rawserve.serving.metrics.collector import WorkerMetrics, clear_gauges
from rawserve.serving.metrics.store import REGION_BYTES, CellStore
from rawserve.settings import Settings

if sys.platform != "win32":
    import fcntl

log = logging.getLogger("rawserve")

_LONGEST_PAUSE_S = 30
_LISTEN_S = 0.25
"""Silence is counted in such steps, so that a pause of the whole container is not held against a worker."""
_LONGEST_SILENCE_S, _LONGEST_SILENT_START_S = 20, 600


class Supervisor:
    """Replaces a worker that ends, or whose event loop sends no heartbeat, and passes signals on."""

    def __init__(self, settings: Settings, listener: socket.socket) -> None:
        self._settings = settings
        self._listener = listener
        self._regions = [_shared_file("metrics", REGION_BYTES) for _ in range(settings.workers)]
        self._journal = _shared_file("journal", 0)
        fcntl.fcntl(self._journal, fcntl.F_SETFL, os.O_APPEND)
        self._lender = Lender() if hasattr(os, "memfd_create") else None
        self._processes: dict[int, asyncio.subprocess.Process] = {}
        self._warm: set[int] = set()
        self._stopping = asyncio.Event()

    async def run(self) -> None:
        """Raises if a worker cannot start and no other is serving. Workers end when this process does."""
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, self._stop, number)
        asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, self._pass_on, signal.SIGHUP)
        if self._lender is not None:
            self._lender.start()
        await asyncio.gather(*map(self._keep_alive, range(self._settings.workers)))

    def _stop(self, number: int) -> None:
        self._stopping.set()
        self._listener.close()
        self._pass_on(number)

    def _pass_on(self, number: int) -> None:
        for process in self._processes.values():
            with suppress(ProcessLookupError):
                process.send_signal(number)

    async def _keep_alive(self, number: int) -> None:
        pause_s = 0
        while not self._stopping.is_set():
            has_peers = bool(self._warm)
            try:
                was_warm, cause = await self._run_worker(number, has_peers)
            except OSError as error:
                was_warm, cause = False, f"a worker could not be started: {error.strerror}"
            store = CellStore([self._regions[number]])
            clear_gauges(store.regions[0])
            if self._stopping.is_set():
                return
            # One that gave way to its peers gets another try, in which it has none to keep up with.
            if not (was_warm or has_peers or self._warm):
                raise ModelError(cause)
            WorkerMetrics(store).record_restart()
            pause_s = 0 if was_warm else min(2 * pause_s + 1, _LONGEST_PAUSE_S)
            log.error("worker %d ended, and is replaced in %d s: %s", number, pause_s, cause)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._stopping.wait(), pause_s)

    async def _run_worker(self, number: int, has_peers: bool) -> tuple[bool, str]:
        """Returns whether it became warm, and why it ended."""
        ours, theirs = socket.socketpair()
        # The settings go over the channel, because they may hold a key and a command line is public.
        settings, listener = self._settings.model_dump(mode="json"), self._listener.fileno()
        lender = self._lender.channel.fileno() if self._lender else None
        assignment = Assignment(settings, number, listener, self._regions, self._journal, lender, has_peers)
        with ours:
            with theirs:
                command = [sys.executable, "-m", "rawserve.server.worker", str(theirs.fileno())]
                inherited = [theirs.fileno(), listener, self._journal, *self._regions, *filter(None, [lender])]
                process = await asyncio.create_subprocess_exec(*command, pass_fds=inherited, preexec_fn=_ignore_sighup)
            self._processes[number] = process
            if self._stopping.is_set():
                process.terminate()
            reader, writer = await asyncio.open_connection(sock=ours)
            writer.write(msgspec.json.encode(assignment) + b"\n")
            cause = await self._listen(number, reader)
            was_warm = number in self._warm
            self._warm.discard(number)
            status = await process.wait()
            writer.close()
        return was_warm, cause or f"a worker's exit status was {status}"

    async def _listen(self, number: int, reader: asyncio.StreamReader) -> str:
        """Until the worker ends, or is killed for its silence. Returns the cause, if it is known."""
        process, exit_reason, silent_s = self._processes[number], b"", 0.0
        while not reader.at_eof():
            try:
                heard, silent_s = await asyncio.wait_for(reader.read(2**16), _LISTEN_S), 0.0
            except TimeoutError:
                heard, silent_s = b"", silent_s + _LISTEN_S
            except ConnectionError:
                break
            if WARM in heard:
                self._warm.add(number)
                log.info("worker %d (pid %d) takes connections", number, process.pid)
            exit_reason += heard.translate(None, BEAT + WARM)
            most_s = (
                min(self._settings.stuck_s, _LONGEST_SILENCE_S) if number in self._warm else _LONGEST_SILENT_START_S
            )
            if silent_s > most_s:
                with suppress(ProcessLookupError):
                    process.kill()
                return f"its event loop was frozen for {most_s:g} s (--stuck-s)"
        return exit_reason.decode(errors="replace")


def _ignore_sighup() -> None:
    """Until a worker has its own handler. By then it has yet to load its models."""
    signal.signal(signal.SIGHUP, signal.SIG_IGN)


def _shared_file(use: str, size: int) -> int:
    """A file with no name, so that nothing is left behind and the root file system may be read-only."""
    if hasattr(os, "memfd_create"):
        descriptor = os.memfd_create(f"rawserve-{use}")
    else:
        descriptor, name = tempfile.mkstemp()
        os.unlink(name)
    os.ftruncate(descriptor, size)
    return descriptor
