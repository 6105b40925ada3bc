"""When a file that failed to load is tried again. Any cause may pass, as a lack of memory or of permission does."""

import math
from collections.abc import Hashable, Iterable
from typing import NamedTuple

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
