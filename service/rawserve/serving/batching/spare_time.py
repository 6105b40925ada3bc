"""How much time a worker has for work that no client waits for, and how such work keeps out of the way."""

import time
from time import monotonic, thread_time

_MARGIN = 0.3
"""Of a worker's time, this much must be idle before any counts as spare. Work that fills it leaves none next time."""
_LEAST_SHARE = 0.02
"""So that even a saturated worker's shadow scores a sample."""
_LONGEST_STEP_S = 0.5
_STRETCH_S = 0.0003


class SpareTime:
    """Measures how long a worker has been idle.

    A worker is busy while any request waits for its answer, or while its event loop works. For the loop's thread.
    """

    def __init__(self, now: float) -> None:
        self._settled_at = self._busy_until = now
        self._busy_s, self._loop_s = 0.0, thread_time()

    def note_busy(self, since: float, until: float) -> None:
        self._busy_s += until - max(since, self._busy_until)
        self._busy_until = until

    def settle(self, now: float) -> float:
        """The spare seconds since the last call."""
        passed_s, loop_s = now - self._settled_at, thread_time()
        idle_s = passed_s - max(self._busy_s, loop_s - self._loop_s)
        self._settled_at, self._busy_s, self._loop_s = now, 0.0, loop_s
        return min(max(idle_s - _MARGIN * passed_s, 0) + _LEAST_SHARE * passed_s, _LONGEST_STEP_S)


class GilSharer:
    """For a thread that does many small things. Else the loop would wait 5 ms for the GIL after each socket call."""

    def __init__(self) -> None:
        self._due = monotonic() + _STRETCH_S

    def give_way(self) -> None:
        if monotonic() > self._due:
            time.sleep(0)
            self._due = monotonic() + _STRETCH_S
