"""How the event loop should treat the next run, from how long earlier ones took."""

from enum import Enum, auto

from rawserve.artifact.model import Model

WAIT_S = 0.01
_INLINE_S = 0.003
_UNBOUNDED_OPERATORS = {"Loop", "Scan", "If"}


class Way(Enum):
    INLINE = auto()
    """On the loop itself. A trip to the model's thread and back costs a fifth of a one-row request."""
    AWAITED = auto()
    """On the thread, with the loop waiting up to `WAIT_S`, so that the two do not struggle for the GIL."""
    BESIDE = auto()
    """On the thread, while the loop reads the next requests."""


class Pace:
    """A slow run must never hold the loop, so one goes inline only if its size decides its time, and was quick.

    Size decides it for a graph of ours on the CPU with no control flow and no padding. Any other graph may take as
    long as its input's values say.
    """

    def __init__(self, model: Model, cores: int) -> None:
        on_cpu = model.device.card is None
        self._shares_a_core = on_cpu and cores <= 1
        self._size_decides = (
            on_cpu
            and model.has_manifest
            and _UNBOUNDED_OPERATORS.isdisjoint(node.operator for node in model.nodes)
            and not any(getattr(feature, "padded", False) for feature in model.signature.features)
        )
        self._quick_values = 0
        self._last_s = 0.0

    def choose(self, rows: int, values: int) -> Way:
        if self._last_s > WAIT_S or not (self._shares_a_core or rows == 1):
            return Way.BESIDE
        return Way.INLINE if self._size_decides and values <= self._quick_values else Way.AWAITED

    def note(self, values: int, seconds: float) -> None:
        self._last_s = seconds
        if seconds <= _INLINE_S:
            self._quick_values = max(self._quick_values, values)
        else:
            self._quick_values = min(self._quick_values, values // 2)
