"""Lets gRPC calls that arrive together share a batch, on a worker with one core.

grpcio hands over one call each time the loop waits. Each would run alone before the queue could see the next one.
"""

import asyncio

_TURNS_TO_BEGIN = 5
"""Those of the loop, from grpcio's acceptance of a call to the start of its handler, with one to spare."""
_LONGEST_WAIT_S = 0.005


class Gathering:
    """A call that has its message waits while the next call reads its own. The last in such a chain frees them all."""

    def __init__(self) -> None:
        self._begun = 0
        self._chain: tuple[asyncio.Event, asyncio.TimerHandle] | None = None

    def note_call(self) -> None:
        self._begun += 1

    async def wait(self) -> None:
        before = self._begun
        for _ in range(_TURNS_TO_BEGIN):
            await asyncio.sleep(0)
        if self._begun == before:
            self._end_chain()
            return
        if self._chain is None:
            self._chain = asyncio.Event(), asyncio.get_running_loop().call_later(_LONGEST_WAIT_S, self._end_chain)
        await self._chain[0].wait()

    def _end_chain(self) -> None:
        if self._chain is not None:
            (ended, timer), self._chain = self._chain, None
            timer.cancel()
            ended.set()
