"""How far a shadow's outputs are from those that clients got."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rawserve.artifact.manifest import Output
from rawserve.artifact.predictions import Arrays

Pairs = tuple[tuple[int, int], ...]
"""For each output that two versions share, its position in the shadow and in the live one."""
Differences = dict[int, tuple[int, float]]
"""By the position of the shadow's output: the rows that were compared, and the sum of their differences."""


class LiveAnswer(NamedTuple):
    """What one request got, with an array for each pair."""

    rows: int
    pairs: Pairs
    arrays: Arrays


def pair_outputs(shadow: Sequence[Output], live: Sequence[Output]) -> Pairs:
    """By name, but a reply does not name a model's only output."""
    return tuple(
        (own, other)
        for own, mine in enumerate(shadow)
        for other, theirs in enumerate(live)
        if (mine.name == theirs.name or len(shadow) == len(live) == 1) and mine.classes == theirs.classes
    )


def add_differences(totals: Differences, arrays: Arrays, answers: Sequence[LiveAnswer]) -> None:
    """`arrays` are the shadow's outputs for these requests, in order."""
    alike: dict[Pairs, tuple[list[int], list[Arrays]]] = {}
    first = 0
    for answer in answers:
        rows, live = alike.setdefault(answer.pairs, ([], []))
        rows += range(first, first := first + answer.rows)
        live.append(answer.arrays)
    for pairs, (rows, live) in alike.items():
        for (position, _), parts in zip(pairs, zip(*live, strict=True), strict=True):
            with suppress(ValueError):  # Their shapes differ, so there is nothing to compare.
                total = _total_difference(arrays[position][rows], np.concatenate(parts))
                count, before = totals.get(position, (0, 0.0))
                totals[position] = count + len(rows), before + total


def _total_difference(own: NDArray[Any], live: NDArray[Any]) -> float:
    """A row counts the mean absolute difference of its numbers. A string that differs counts 1."""
    if own.size != live.size or not own.size:
        raise ValueError
    rows, own, live = len(own), own.ravel(), live.ravel()
    has_strings = "O" in (own.dtype.kind, live.dtype.kind)
    return rows * float((own != live if has_strings else np.abs(own.astype(np.float64) - live)).mean())
