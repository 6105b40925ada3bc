"""Tells whether rows have been counted before, in which case their own labels would reach their statistics."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rawmodel.training.splitting.blocks import Block
from rawmodel.training.splitting.duplicates import Hashes, fingerprint, mix

_SIZE = 4096
_LEAST_EXCESS, _TO_PROVE = 0.1, 3
"""A share of the rows, and standard errors."""


class RowSketch(NamedTuple):
    """The smallest `hashes` of rows with their labels, which are a fair sample, and how many `rows` had each."""

    hashes: Hashes = np.zeros(0, np.uint64)
    rows: NDArray[np.int64] = np.zeros(0, np.int64)

    def add(self, block: Block, features: int) -> "RowSketch":
        fresh = mix(mix(fingerprint(block.rows, features)) ^ block.targets.view(np.uint64))
        hashes, places = np.unique(np.concatenate([self.hashes, fresh]), return_inverse=True)
        rows = np.bincount(places, np.concatenate([self.rows, np.ones(len(fresh))])).astype(np.int64)
        return RowSketch(hashes[:_SIZE], rows[:_SIZE])

    def repeated_share(self, blocks: Iterable[Block], features: int) -> float:
        """Of these rows, about how many it has had. It is 0 unless that is clearly more than chance explains.

        Rows can be alike by nature. A new row matches none about as often as an old one did (Good and Turing).
        """
        new = RowSketch()
        for block in blocks:
            new = new.add(block, features)
        limit = min((each.hashes[-1] for each in (self, new) if len(each.hashes) == _SIZE), default=2**64 - 1)
        old_rows, new_rows = (each.rows * (each.hashes <= limit) for each in (self, new))
        if not old_rows.any() or not new_rows.any():
            return 0
        expected = (old_rows == 1).sum() / old_rows.sum()
        unmatched = new_rows[~np.isin(new.hashes, self.hashes)].sum() / new_rows.sum()
        error = np.sqrt(1 / (4 * np.count_nonzero(old_rows)) + 1 / (4 * np.count_nonzero(new_rows)))
        return float(1 - unmatched / expected) if expected - unmatched > _LEAST_EXCESS + _TO_PROVE * error else 0
