"""Work that goes on beside the requests. None of it can end, or fail, in silence."""

import asyncio
import logging
import traceback
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from rawserve.artifact.errors import ModelError
from rawserve.server.settings import SettingsError
from rawserve.serving.metrics import WorkerMetrics

log = logging.getLogger("rawserve")

Poll = Callable[[bool], Awaitable[None]]
"""It is told whether an operator asked for this round."""


def _cause(error: BaseException) -> str:
    """Any other error's message is left out, because it may quote a feature's value."""
    if isinstance(error, ModelError | SettingsError):
        return str(error)
    return f"{type(error).__name__} at\n{''.join(traceback.format_tb(error.__traceback__))}"


class BackgroundPolls:
    """Repeats polls every `poll_s`, or only when asked if that is 0. A failure is counted, and the poll goes on."""

    def __init__(self, metrics: WorkerMetrics, poll_s: float, stuck_s: float) -> None:
        self._metrics = metrics
        self._poll_s = poll_s or None
        self._stuck_s = stuck_s
        self._tasks: dict[asyncio.Task[None], asyncio.Event] = {}
        asyncio.get_running_loop().set_exception_handler(self._report_stray_error)

    def repeat(self, name: str, poll: Poll) -> None:
        self._metrics.record_task_failures(name, 0)
        asked = asyncio.Event()
        self._tasks[asyncio.create_task(self._repeat(name, poll, asked))] = asked

    def ask(self) -> None:
        for asked in self._tasks.values():
            asked.set()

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
                if (cause := _cause(error)) != last_cause or is_asked:
                    log.error("checking the %s failed, and is tried again; what is in use stays: %s", name, cause)
                last_cause = cause
            alarm.cancel()

    def _report_slow_poll(self, name: str) -> None:
        log.warning(
            "checking the %s has taken over %g s (--stuck-s); a large load, or a hung disk", name, self._stuck_s
        )

    def _report_stray_error(self, loop: asyncio.AbstractEventLoop, details: dict[str, Any]) -> None:
        self._metrics.record_task_failures("loop")
        error = details.get("exception")
        log.error("internal error %s", details["message"] if error is None else _cause(error))
