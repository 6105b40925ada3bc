"""The ways to choose the validation rows. Each is called with one block after another, and marks its rows."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rawmodel.training.splitting.blocks import Block, Floats
from rawmodel.training.splitting.duplicates import fingerprint, mix
from rawserve.signature.errors import InputError

VALIDATION_SHARE = 0.15

Marks = NDArray[np.bool_]


class HoldOut(NamedTuple):
    """A rule that marks the validation rows of each block.

    `share` is about how many of the rows it takes, and `first_time` the earliest, if it takes the latest.
    """

    takes: Callable[[Block], Marks]
    share: float
    first_time: float | None = None


NOTHING = HoldOut(lambda block: np.zeros(len(block.rows), bool), 0)


def at_random(share: float, random: np.random.Generator) -> HoldOut:
    return HoldOut(lambda block: random.random(len(block.rows)) < share, share)


def by_class(counts: tuple[int, ...], share: float, random: np.random.Generator) -> HoldOut:
    """Draws exactly each class's share in one pass. A class always keeps a row for training."""
    left, wanted = list(counts), [min(max(round(count * share), 1), count - 1) for count in counts]

    def takes_row(group: int, draw: float) -> bool:
        taken = draw * left[group] < wanted[group]
        left[group] -= 1
        wanted[group] -= taken
        return taken

    def takes(block: Block) -> Marks:
        groups = block.targets.astype(np.int64).tolist() if len(counts) > 1 else [0] * len(block.rows)
        return np.fromiter(map(takes_row, groups, random.random(len(groups)).tolist()), bool)

    return HoldOut(takes, sum(max(each, 0) for each in wanted) / sum(counts))


def by_content(features: int, share: float, random: np.random.Generator) -> HoldOut:
    """Rows with equal features go to the same side."""
    salt = random.integers(2**64, dtype=np.uint64)
    return HoldOut(lambda block: mix(fingerprint(block.rows, features) ^ salt) < share * 2.0**64, share)


def latest(sample: Floats, place: str) -> HoldOut:
    """The cut is between two values, so rows of one time stay together. A row with no time is trained on."""
    times, counts = np.unique(sample[~np.isnan(sample)], return_counts=True)
    if len(times) < 2:
        raise InputError(f"has {'one value' if len(times) else 'no values'}, so no rows are later than others", place)
    shares = counts[::-1].cumsum()[::-1] / len(sample)
    first = 1 + int(np.abs(shares[1:] - VALIDATION_SHARE).argmin())
    return HoldOut(lambda block: block.times >= times[first], float(shares[first]), float(times[first]))
