"""Polling for changes on disk. A poll that fails is logged, counted and tried again."""

import asyncio
import logging
import os
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Generic, TypeVar

from rawserve.artifact.errors import ModelError
from rawserve.serving.errors import place_of
from rawserve.serving.metrics.collector import WorkerMetrics
from rawserve.settings import SettingsError

log = logging.getLogger("rawserve")

Poll = Callable[[bool], Awaitable[None]]
"""It is told whether an operator asked for this round."""


Value = TypeVar("Value")


class BackgroundPolls:
    """Repeats polls every `poll_s`, or only when asked if that is 0. A failure is counted, and the poll goes on."""

    def __init__(self, metrics: WorkerMetrics, poll_s: float, stuck_s: float) -> None:
        self._metrics = metrics
        self._poll_s = poll_s or None
        self._stuck_s = stuck_s
        self._tasks: dict[asyncio.Task[None], asyncio.Event] = {}

    def repeat(self, name: str, poll: Poll) -> None:
        self._metrics.record_task_failures(name, 0)
        asked = asyncio.Event()
        self._tasks[asyncio.create_task(self._repeat(name, poll, asked))] = asked

    def ask(self) -> None:
        for asked in self._tasks.values():
            asked.set()

    def stop(self) -> None:
        for task in self._tasks:
            task.cancel()
        self._tasks.clear()

    @contextmanager
    def reporting(self, name: str) -> Iterator[None]:
        """For other work that repeats, and must go on after a failure."""
        try:
            yield
        except Exception as error:
            self._metrics.record_task_failures(name)
            log.error("internal error %s", place_of(error))

    async def _repeat(self, name: str, poll: Poll, asked: asyncio.Event) -> None:
        last_cause = None
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(asked.wait(), self._poll_s)
            is_asked = asked.is_set()
            asked.clear()
            alarm = asyncio.get_running_loop().call_later(self._stuck_s, self._report_slow_poll, name)
            try:
                await poll(is_asked)
                last_cause = None
            except Exception as error:
                self._metrics.record_task_failures(name)
                cause = str(error) if isinstance(error, ModelError | SettingsError) else place_of(error)
                if cause != last_cause or is_asked:
                    log.error("checking the %s failed, and is tried again; what is in use stays: %s", name, cause)
                last_cause = cause
            alarm.cancel()

    def _report_slow_poll(self, name: str) -> None:
        log.warning(
            "checking the %s has taken over %g s (--stuck-s); a large load, or a hung disk", name, self._stuck_s
        )


class FileWatcher(Generic[Value]):
    """Reads some files again once they have changed and then stood still for a poll. Make it before the first read."""

    def __init__(self, name: str, files: list[Path | None], read: Callable[[], Value]) -> None:
        self.name = name
        self.files = [file for file in files if file and os.path.isfile(file)]  # A pipe can be read only once.
        self._read = read
        self._seen = self._in_use = self._contents()

    async def poll(self, use: Callable[[Value], None], is_asked: bool) -> None:
        """If they cannot be used, it raises, and what was in use stays."""
        before, self._seen = self._seen, await asyncio.to_thread(self._contents)
        if self._seen != self._in_use and (is_asked or self._seen == before):
            use(await asyncio.to_thread(self._read))
            self._in_use = self._seen
            log.info("took up the new %s", self.name)

    def _contents(self) -> list[bytes] | None:
        try:
            return [file.read_bytes() for file in self.files]
        except OSError:
            return None
