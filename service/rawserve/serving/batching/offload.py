"""Threads for work on one large body, which would otherwise hold up every other request."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TypeVar

from rawserve.serving.batching.round_robin import RoundRobinQueue

Result = TypeVar("Result")

_THREADS = 2
"""Few, because each may hold several times the largest body."""


class Offload:
    """A small pool of threads. Models take turns at the threads."""

    def __init__(self, name: str) -> None:
        self._threads = ThreadPoolExecutor(_THREADS, name)
        self._waiting: RoundRobinQueue[Callable[[], None]] = RoundRobinQueue()
        self._lock = threading.Lock()

    def run(self, model: str, work: Callable[[], Result], on_done: Callable[[Result | Exception], None]) -> None:
        """`on_done` is called on the event loop, with what `work` returned or raised."""
        loop = asyncio.get_running_loop()

        def task() -> None:
            outcome: Result | Exception
            try:
                outcome = work()
            except Exception as error:
                outcome = error
            with suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(on_done, outcome)
            del outcome  # An error's traceback holds this frame, and so the body, until the cycle is collected.

        with self._lock:
            self._waiting.add(model, task)
        self._threads.submit(self._run_next)

    def _run_next(self) -> None:
        with self._lock:
            task = self._waiting.take()
        task()


# Apart, so that no reply waits for a request.
DECODING = Offload("rawserve-decode")
ENCODING = Offload("rawserve-encode")
