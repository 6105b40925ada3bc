"""Attempts to load a model: how long one may take, and when one that failed is made again."""

import asyncio
import logging
import math
import threading
from collections.abc import Callable, Container, Hashable, Iterable
from concurrent.futures import Future
from time import monotonic
from typing import Generic, NamedTuple, TypeVar

from rawserve.artifact.errors import ModelError
from rawserve.artifact.session import RunStopper
from rawserve.serving.repository.scanning import Candidate

log = logging.getLogger("rawserve")

Result = TypeVar("Result")

_BYTES_A_LIMIT = 10**9
_LIMITS_TO_GIVE_UP = 10
_LIKELY_CAUSES = "its graph may loop for ever on made-up values, or its disk may hang"


class _Load(Generic[Result]):
    """One load, on a daemon thread outside the loop's pool, which loads that never end would fill."""

    def __init__(self, work: Callable[[], Result], limit_s: float) -> None:
        self.limit_s = limit_s
        self.give_up_at = monotonic() + _LIMITS_TO_GIVE_UP * limit_s
        self.outcome: Future[Result] = Future()
        self.stopper = RunStopper()
        self.was_seen_to_end = False
        threading.Thread(target=self._settle, args=(work,), name="rawserve-load", daemon=True).start()

    @property
    def is_running(self) -> bool:
        return not (self.outcome.done() or self.stopper.is_stopped)

    def watch(self) -> "asyncio.Future[Result]":
        watched = asyncio.wrap_future(self.outcome)
        watched.add_done_callback(asyncio.Future.exception)  # Or the loop would report it as lost.
        return watched

    def _settle(self, work: Callable[[], Result]) -> None:
        self.stopper.cover_this_thread()
        try:
            result = work()
            if self.stopper.is_stopped:  # Its checks were cut short.
                raise ModelError("it was stopped")
            self.outcome.set_result(result)
        except Exception as error:
            self.outcome.set_exception(error)


class TimedLoads(Generic[Result]):
    """Waits `limit_s` for each load, and as long again for each GB of its files.

    A load that is overdue may only be slow, so it goes on, and its result is kept for the next try. After ten times
    its limit it is stopped, and that file is not tried again.
    """

    def __init__(self, limit_s: float) -> None:
        self._limit_s = limit_s
        self._overdue: dict[tuple[str, Candidate], _Load[Result]] = {}

    async def run(self, name: str, candidate: Candidate, work: Callable[[], Result]) -> Result:
        if (load := self._overdue.get((name, candidate))) is None:
            load = _Load(work, self._limit_s * (1 + candidate.size / _BYTES_A_LIMIT))
            await asyncio.wait([load.watch()], timeout=load.limit_s)
        if load.stopper.is_stopped:
            most_s = _LIMITS_TO_GIVE_UP * load.limit_s
            raise ModelError(f"{candidate.path}: its load was stopped after {most_s:.4g} s; {_LIKELY_CAUSES}")
        if not load.outcome.done():
            self._overdue[name, candidate] = load
            cause = f"its load has taken over {load.limit_s:.3g} s (--stuck-s), and goes on in the background"
            raise ModelError(f"{candidate.path}: {cause}; {_LIKELY_CAUSES}")
        if load.outcome.exception() is not None:
            self._overdue.pop((name, candidate), None)
        return load.outcome.result()

    async def wait_longer(self) -> bool:
        """Until an overdue load ends, or all have had their time. Returns whether there was one to wait for."""
        loads = {key: load for key, load in self._overdue.items() if not load.was_seen_to_end}
        if loads:
            most_s = max(load.give_up_at for load in loads.values()) - monotonic()
            log.warning("waiting up to %.0f s more for %s", most_s, ", ".join(str(each.path) for _, each in loads))
            watched = [load.watch() for load in loads.values()]
            await asyncio.wait(watched, timeout=most_s, return_when=asyncio.FIRST_COMPLETED)
        return bool(loads)

    def sweep(self, present: Container[object], now: float) -> bool:
        """Stops the loads that are out of time or whose files are gone. Returns whether one has ended since last time.

        A result is freed a round after the last of its model's, since a rollout may need them all at once.
        """
        has_news, busy = False, {name for (name, _), load in self._overdue.items() if not load.was_seen_to_end}
        for (name, candidate), load in list(self._overdue.items()):
            if load.is_running and (candidate not in present or now >= load.give_up_at):
                load.stopper.stop()
            if candidate not in present or not (name in busy or load.stopper.is_stopped):
                del self._overdue[name, candidate]
            elif not (load.is_running or load.was_seen_to_end):
                has_news = load.was_seen_to_end = True
        return has_news


_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 1, 600


class _Failure(NamedTuple):
    cause: str
    at: float
    pause_s: float


class LoadRetries:
    """Remembers failed loads.

    The pause doubles with each failure. A file that changes is a new candidate, and starts afresh.
    """

    def __init__(self) -> None:
        self._failures: dict[Hashable, _Failure] = {}

    def is_due(self, candidate: Hashable, now: float) -> bool:
        failure = self._failures.get(candidate)
        return failure is None or now >= failure.at + failure.pause_s

    def note(self, candidate: Hashable, cause: str, now: float) -> bool:
        """Returns whether the cause is news."""
        last = self._failures.get(candidate)
        pause_s = _FIRST_PAUSE_S if last is None else min(2 * last.pause_s, _LONGEST_PAUSE_S)
        self._failures[candidate] = _Failure(cause, now, pause_s)
        return last is None or last.cause != cause

    def failed(self) -> frozenset[Hashable]:
        return frozenset(self._failures)

    def make_due(self) -> None:
        self._failures = {each: failure._replace(at=-math.inf) for each, failure in self._failures.items()}

    def keep_only(self, candidates: Iterable[Hashable]) -> None:
        self._failures = {each: self._failures[each] for each in candidates if each in self._failures}
