"""Threads for work on one large body, which would otherwise hold up every other request."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar, cast

Result = TypeVar("Result")

LARGE_BODY_BYTES = 2**18
"""A smaller body takes a few milliseconds at most, and usually less than the trip to a thread and back."""

# Two, so that one body never waits for another's end. Each may hold several times the largest body.
_THREADS = ThreadPoolExecutor(2, "rawserve-body")


def offload(work: Callable[[], Result], on_done: Callable[[Result | Exception], None]) -> None:
    """`on_done` is called on the event loop, with what `work` returned or raised."""
    future = asyncio.get_running_loop().run_in_executor(_THREADS, work)
    future.add_done_callback(lambda done: on_done(cast(Exception, done.exception()) or done.result()))
