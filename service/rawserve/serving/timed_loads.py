"""A time limit on the wait for a model to load, so that one which never does holds up no other."""

import asyncio
import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Generic, TypeVar

from rawserve.artifact.errors import ModelError
from rawserve.serving.repository import Candidate

log = logging.getLogger("rawserve")

Result = TypeVar("Result")

_BYTES_A_LIMIT = 10**9


class TimedLoads(Generic[Result]):
    """Runs each load on a thread, and waits `limit_s` for it, and as long again for each GB of its files.

    A thread cannot be stopped. So a load that is overdue goes on, is not started a second time, and if it does end,
    its result is kept for the next try.
    """

    def __init__(self, limit_s: float) -> None:
        self._limit_s = limit_s
        self._overdue: dict[str, dict[Candidate, Future[Result]]] = {}
        self._ended: set[Future[Result]] = set()

    async def run(self, name: str, candidate: Candidate, load: Callable[[], Result]) -> Result:
        limit_s = self._limit(candidate)
        if (outcome := self._overdue.get(name, {}).get(candidate)) is None:
            outcome = Future()
            # A daemon outside the loop's pool, which loads that never end would fill.
            threading.Thread(target=_settle, args=(outcome, load), name="rawserve-load", daemon=True).start()
            await _wait([outcome], limit_s)
        if not outcome.done():
            self._overdue.setdefault(name, {})[candidate] = outcome
            raise ModelError(
                f"{candidate.path}: its load has taken over {limit_s:.3g} s (--stuck-s), and goes on in the "
                "background; its graph may loop for ever on made-up values, or its disk may hang"
            )
        if outcome.exception() is not None:
            self._overdue.get(name, {}).pop(candidate, None)
        return outcome.result()

    async def wait_longer(self, times: float) -> bool:
        """Waits for any overdue load, for up to so many times its limit. Returns whether one has ended."""
        overdue = {each: outcome for loads in self._overdue.values() for each, outcome in loads.items()}
        if running := {each: outcome for each, outcome in overdue.items() if outcome not in self._ended}:
            most_s = times * max(map(self._limit, running))
            log.warning("waiting up to %.3g s more for %s", most_s, ", ".join(str(each.path) for each in running))
            await _wait(list(running.values()), most_s)
        return any(outcome.done() for outcome in running.values())

    def sweep(self) -> bool:
        """Returns whether an overdue load has ended since the last call, and frees the results that had by then.

        A model's are freed together, since a rollout may need them all at once.
        """
        self._overdue = {name: own for name, own in self._overdue.items() if not self._ended.issuperset(own.values())}
        before = self._ended
        self._ended = {outcome for own in self._overdue.values() for outcome in own.values() if outcome.done()}
        return not self._ended <= before

    def _limit(self, candidate: Candidate) -> float:
        return self._limit_s * (1 + candidate.size / _BYTES_A_LIMIT)


def _settle(outcome: Future[Result], load: Callable[[], Result]) -> None:
    try:
        outcome.set_result(load())
    except Exception as error:
        outcome.set_exception(error)


async def _wait(outcomes: list[Future[Result]], most_s: float) -> None:
    """For the first of them."""
    watched = [asyncio.wrap_future(outcome) for outcome in outcomes]
    for each in watched:
        each.add_done_callback(asyncio.Future.exception)  # Or the loop would report it as lost.
    await asyncio.wait(watched, timeout=most_s, return_when=asyncio.FIRST_COMPLETED)
