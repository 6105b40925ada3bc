"""Threads for work on one large body, which would otherwise hold up every other request."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar, cast

Result = TypeVar("Result")

# Few, because each thread may hold several times the largest body. Apart, so that no reply waits for a request.
DECODING = ThreadPoolExecutor(2, "rawserve-decode")
ENCODING = ThreadPoolExecutor(2, "rawserve-encode")


def offload(
    threads: ThreadPoolExecutor, work: Callable[[], Result], on_done: Callable[[Result | Exception], None]
) -> None:
    """`on_done` is called on the event loop, with what `work` returned or raised."""
    future = asyncio.get_running_loop().run_in_executor(threads, work)
    future.add_done_callback(lambda done: on_done(cast(Exception, done.exception()) or done.result()))
