"""Keeping each turn of the event loop short, however many clients have sent something.

The loop would read every socket that is ready before it did anything else, and a probe needs several turns.
"""

import asyncio
import math
from collections.abc import Callable
from time import monotonic

from rawserve.serving.lanes import Lanes

_TURN_S, _LONGEST_TURN_S = 0.004, 0.02


class Turns:
    """Shares out the event loop's time.

    Until a turn `ends`, anyone may work. After that, work waits in its lane, and the lanes share the next turns.
    """

    def __init__(self) -> None:
        self.ends = -math.inf
        self._waiting: Lanes[Callable[[], None]] = Lanes()
        self._busy_lanes: set[str] = set()
        self._is_scheduled = False

    def renew(self, now: float) -> bool:
        """Once the time is up, grants more if the loop has turned since it last did."""
        if self._is_scheduled:
            return False
        self.ends = now + _TURN_S
        self._schedule()
        return True

    def allows(self, lane: str) -> bool:
        """A lane's first request is never late, so a quiet model does not wait for a flooded one."""
        if (now := monotonic()) < self.ends or self.renew(now):
            return True
        is_first = lane not in self._busy_lanes
        self._busy_lanes.add(lane)
        return is_first

    def wait(self, lane: str, work: Callable[[], None]) -> None:
        """`work` is called from the top of the loop."""
        self._waiting.add(lane, work)
        self._busy_lanes.add(lane)
        self._schedule()

    def _schedule(self) -> None:
        if not self._is_scheduled:
            self._is_scheduled = True
            asyncio.get_running_loop().call_soon(self._take_turn)

    def _take_turn(self) -> None:
        """It lasts twice as long as the loop has read past the last one, or unread bodies would pile up in memory."""
        now = monotonic()
        self.ends = now + min(max(2 * (now - self.ends), _TURN_S), _LONGEST_TURN_S)
        try:
            while self._waiting and monotonic() < self.ends:
                self._waiting.take()()
        finally:
            self._is_scheduled, self._busy_lanes = False, set(self._waiting)
            if self._waiting:
                self._schedule()
