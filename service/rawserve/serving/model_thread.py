"""The thread that runs a model, so that a slow one never holds the event loop."""

import asyncio
import threading
from collections.abc import Callable
from queue import SimpleQueue

from rawserve.serving.jobs import Job
from rawserve.serving.runs import Collated, Run, Runner


class ModelThread:
    """Runs batches in order, and calls `on_done` on the event loop with the runs of each."""

    def __init__(self, runner: Runner, on_done: Callable[[list[Run]], None]) -> None:
        self._loop = asyncio.get_running_loop()
        self._inbox: SimpleQueue[tuple[list[Job], Collated | None] | None] = SimpleQueue()
        # A daemon, so that a run which never returns cannot keep the process from exiting.
        threading.Thread(target=self._work, args=(runner, on_done), name="rawserve-model", daemon=True).start()

    def start(self, jobs: list[Job], collated: Collated | None) -> None:
        self._inbox.put((jobs, collated))

    def stop(self) -> None:
        self._inbox.put(None)

    def _work(self, runner: Runner, on_done: Callable[[list[Run]], None]) -> None:
        while (batch := self._inbox.get()) is not None:
            try:
                self._loop.call_soon_threadsafe(on_done, runner.run(*batch))
            except RuntimeError:  # The loop has closed.
                return
            del batch
