"""Which batches may run on the event loop itself, which saves a trip to the model's thread and back."""

from operator import le

from rawserve.artifact.model import Model
from rawserve.signature.batch import Size

QUICK_S = 0.006
_MOST_GROWTH = 2
_FREE_TEXT_BYTES = 4096
_JSON_VALUE_S = 5e-8


def _work(size: Size) -> tuple[float, ...]:
    """The measures that a graph's time may grow with. A plain file does not say whether it pads its lists."""
    longest = size.longest_list + 1
    padded = max(size.rows * longest, size.padded) if size.paddings else size.rows * longest
    return size.values, longest, padded, size.text_bytes + _FREE_TEXT_BYTES


class InlinePolicy:
    """Learns which sizes of batch are quick enough for the event loop.

    A slow run must never hold the loop, so a batch goes inline only if one of its size is known to be quick.

    That takes a graph on the CPU whose time follows from the size. With cores to spare, only a lone row goes inline: a
    larger batch gains more from running while the loop reads the next requests.
    """

    def __init__(self, model: Model, cores: int) -> None:
        self._is_possible = model.device.card is None and model.size_decides_time
        self._shares_a_core = cores <= 1
        self._quick: tuple[float, ...] = (0, 0, 0, 0)
        self._allowed: Size | None = None

    def allows(self, size: Size) -> bool:
        is_quick = (self._shares_a_core or size.rows == 1) and all(map(le, _work(size), self._quick))
        self._allowed = size if is_quick else None
        return is_quick

    def note(self, size: Size, model_s: float, encode_s: float = 0.0, output_values: int = 0) -> None:
        """A run that was not known to be quick vouches for a somewhat larger batch. A slow one takes that back."""
        # The next reply may be JSON, even if this one was bytes or is yet to be encoded.
        seconds = model_s + max(encode_s, output_values * _JSON_VALUE_S)
        if not self._is_possible or (size is self._allowed and seconds <= QUICK_S):
            return
        work, scale = _work(size), QUICK_S / max(seconds, QUICK_S / _MOST_GROWTH)
        vouched = [scale * amount for amount in work]
        if seconds <= QUICK_S:
            self._quick = tuple(map(max, self._quick, vouched))
        elif all(map(le, work, self._quick)):
            self._quick = tuple(vouched)
