"""Holding back clients that retry a 503 at once, whose flood of refusals would starve the model of its core."""

import math

_REFUSALS_A_SECOND = 2000
_BURST_S = 0.1
_LONGEST_REST_S = 1.0
"""What `Retry-After` asks of the client anyway."""


class Backoff:
    """Refusals cost a client nothing until they come too fast. Then each refused connection rests, unread."""

    def __init__(self) -> None:
        self._next_turn = -math.inf

    def rest_until(self, now: float) -> float:
        """When a connection that is refused now may be read again. That may be in the past."""
        self._next_turn = min(max(self._next_turn, now - _BURST_S) + 1 / _REFUSALS_A_SECOND, now + _LONGEST_REST_S)
        return self._next_turn
