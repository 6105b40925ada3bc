"""Keeping each turn of the event loop short, however many clients have sent something.

The loop would read every socket that is ready before it did anything else, and a probe needs several turns.
"""

import asyncio
import math
from collections.abc import Callable
from time import monotonic, thread_time

from rawserve.serving.batching.round_robin import RoundRobinQueue

_TURN_S, _LONGEST_TURN_S = 0.004, 0.02
_LEAST_TASK_S, _TASK_DECAY = 0.0002, 0.8


class FairScheduler:
    """Shares out the event loop's time.

    Until a turn `ends`, anyone may work. After that, work waits in its queue, and the queues share the next turns.
    """

    def __init__(self) -> None:
        self.ends = -math.inf
        self._waiting: RoundRobinQueue[Callable[[], None]] = RoundRobinQueue()
        self._busy_queues: set[str] = set()
        self._is_scheduled = False
        self._tasks, self._task_s, self._charged_s, self._cpu_s = 0, _LEAST_TASK_S, 0.0, thread_time()

    def renew(self, now: float) -> bool:
        """Once the time is up, grants more if the loop has turned since it last did."""
        if self._is_scheduled:
            return False
        self.ends = now + _TURN_S
        self._schedule()
        return True

    def allows(self, queue: str) -> bool:
        """An idle queue's first request runs at once, so a quiet model does not wait for a flooded one."""
        if (now := monotonic()) < self.ends or self.renew(now):
            return True
        is_first = queue not in self._busy_queues
        self._busy_queues.add(queue)
        return is_first

    def wait(self, queue: str, work: Callable[[], None]) -> None:
        """`work` is called from the top of the loop."""
        self._waiting.add(queue, work)
        self._busy_queues.add(queue)
        self._schedule()

    def charge_for_task(self) -> None:
        """A task that starts now does its work in later turns, so this one pays what recent tasks have cost."""
        self._tasks += 1
        self._charged_s += self._task_s
        self.ends -= self._task_s

    def _schedule(self) -> None:
        if not self._is_scheduled:
            self._is_scheduled = True
            asyncio.get_running_loop().call_soon(self._take_turn)

    def _take_turn(self) -> None:
        """It lasts twice as long as the loop has read past the last one, or unread bodies would pile up in memory."""
        now = monotonic()
        self.ends = now + min(max(2 * (now - self.ends - self._charged_s), _TURN_S), _LONGEST_TURN_S)
        if self._tasks:
            before, self._cpu_s = self._cpu_s, thread_time()
            measured_s = min((self._cpu_s - before) / self._tasks, _TURN_S)
            self._task_s = max(measured_s, _TASK_DECAY * self._task_s, _LEAST_TASK_S)
            self._tasks, self._charged_s = 0, 0.0
        try:
            while self._waiting and monotonic() < self.ends:
                self._waiting.take()()
        finally:
            self._is_scheduled, self._busy_queues = False, set(self._waiting)
            if self._waiting:
                self._schedule()
