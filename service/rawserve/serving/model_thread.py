"""The thread that runs a model, so that a slow one never holds the event loop."""

import asyncio
import threading
from collections.abc import Callable
from queue import Empty, SimpleQueue

from rawserve.serving.jobs import Part
from rawserve.serving.runs import Collated, Run, Runner


class ModelThread:
    """Batches finish in order. `on_ready` is called on the loop when one has, even if `take` got it first."""

    def __init__(self, runner: Runner, on_ready: Callable[[], None]) -> None:
        self._loop = asyncio.get_running_loop()
        self._inbox: SimpleQueue[tuple[list[Part], Collated | None] | None] = SimpleQueue()
        self._outbox: SimpleQueue[list[Run]] = SimpleQueue()
        # A daemon, so that a run which never returns cannot keep the process from exiting.
        threading.Thread(target=self._work, args=(runner, on_ready), name="rawserve-model", daemon=True).start()

    def start(self, parts: list[Part], collated: Collated | None) -> None:
        self._inbox.put((parts, collated))

    def stop(self) -> None:
        self._inbox.put(None)

    def take(self, wait_s: float) -> list[Run] | None:
        try:
            return self._outbox.get(timeout=wait_s)
        except Empty:
            return None

    def _work(self, runner: Runner, on_ready: Callable[[], None]) -> None:
        while (order := self._inbox.get()) is not None:
            self._outbox.put(runner.run(*order))
            del order
            try:
                self._loop.call_soon_threadsafe(on_ready)
            except RuntimeError:  # The loop has closed.
                return
