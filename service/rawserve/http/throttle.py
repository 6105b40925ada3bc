"""Holding back clients that retry a 503 at once, whose flood of refusals would starve the model of its core."""

import math
from collections import deque
from collections.abc import Callable

# Each of these rates takes about a twentieth of a core, since a refused body must still be read.
_REFUSALS_A_SECOND = 2000
_BYTES_A_SECOND = 100e6
_BURST_S = 0.1
_LONGEST_HOLD_S = 3.0


class RejectionThrottle:
    """Paces the 503s of a worker.

    Refusals leave at once until they come too fast. Then they are spaced out, and their clients wait for them.

    Only the refused request is slow, so a proxy's next one on that connection, perhaps for another model, is not.
    """

    def __init__(self) -> None:
        self._next_turn = -math.inf
        self._held: deque[tuple[float, Callable[[], None]]] = deque()

    def hold(self, send: Callable[[], None], body_bytes: int, now: float) -> bool:
        """Returns False if the caller may send the refusal now. Otherwise `release` will call `send`."""
        cost_s = 1 / _REFUSALS_A_SECOND + body_bytes / _BYTES_A_SECOND
        turn = max(self._next_turn, now - _BURST_S)
        self._next_turn = min(turn + min(cost_s, _BURST_S), now + _LONGEST_HOLD_S)
        if turn > now:
            self._held.append((turn, send))
        return turn > now

    def release(self, now: float) -> None:
        while self._held and self._held[0][0] <= now:
            self._held.popleft()[1]()
