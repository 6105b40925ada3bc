"""Stopping a graph that would never return, from another thread."""

from contextvars import ContextVar

import onnxruntime as ort

RUN_OPTIONS: ContextVar[ort.RunOptions | None] = ContextVar("run options", default=None)
"""Those of every run on this thread."""


class RunStopper:
    """Makes a thread's run, and all of its later ones, fail."""

    def __init__(self) -> None:
        self._options = ort.RunOptions()

    @property
    def is_stopped(self) -> bool:
        return bool(self._options.terminate)

    def cover_this_thread(self) -> None:
        RUN_OPTIONS.set(self._options)

    def stop(self) -> None:
        self._options.terminate = True
