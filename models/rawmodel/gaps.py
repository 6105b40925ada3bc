"""Tells a feature that has gone missing from an input, as after a failed export, from one that often is missing."""

import math

import numpy as np
from numpy.typing import NDArray

from rawserve.signature.batch import Batch, Signature
from rawserve.signature.lists import ListFeature

_LEAST_ROWS = 10
_NOTABLE_RISE, _STANDARD_ERRORS = 0.3, 4


def count_gaps(signature: Signature, batch: Batch) -> NDArray[np.int64]:
    """Each feature's rows with no value. An empty list is one too, since that is what a failed join leaves."""
    gaps = np.array(batch.missing, np.int64)
    for position, feature in enumerate(signature.features):
        if isinstance(feature, ListFeature):
            gaps[position] = np.count_nonzero(np.diff(batch.tensors[feature.offsets_tensor]) == 0)
    return gaps


def describe_lack(missing: int, rows: int, usual: float | None, has_column: bool = True) -> str | None:
    """The words that follow a feature's name in a message if it is missing far too often; otherwise None.

    It has no value in `missing` of the `rows`. `usual` is that share in training, if it was recorded.
    """
    share = missing / rows
    if has_column and rows < _LEAST_ROWS:
        return None
    if usual is None:
        is_lacking = share == 1
    else:
        is_chance = share - usual <= _STANDARD_ERRORS * math.sqrt(usual * (1 - usual) / rows)
        is_lacking = not is_chance and (share == 1 or share > max(0.5, usual + _NOTABLE_RISE))
    if not is_lacking:
        return None
    found = "is in no row" if not has_column else f"is empty in {share:.0%} of the rows"
    return found if usual is None else f"{found}, though {1 - usual:.0%} of the rows in training had it"
