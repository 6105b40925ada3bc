"""Adds a stream of rows to a network's target statistics, in memory that does not follow their number."""

from collections.abc import Iterable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rawmodel.features.batch import Batch
from rawmodel.nn.encoder import Encoder
from rawmodel.training.splitting.blocks import Block, Floats, temporary_spool
from rawmodel.training.statistics.folds import Folds
from rawmodel.training.statistics.layer import MOST_CROSSES, TargetStatistics
from rawmodel.training.tasks import Task

MOST_SUMS = 2**20
"""A key has one for its rows, and one for each outcome. Past this, the rarest keys are left out."""


class OutOfFold:
    """Counts the rows as it is made. `totals` is the layer for any other row, and `values` are for these rows.

    Both start from `earlier`, which the network has had so far.
    """

    def __init__(
        self, encoder: Encoder, task: Task, earlier: TargetStatistics, blocks: Iterable[Block], folds: Folds
    ) -> None:
        self._encoder, self._folds = encoder, folds
        outcomes, most = earlier.counts.outcomes, MOST_SUMS // earlier.counts.sums.shape[1]
        keys, rows = earlier.counts.keys, earlier.counts.sums[:, 0]
        sketch, features = earlier.counts.sketch, len(self._encoder.features.spec.kinds)
        with temporary_spool() as spool:
            offsets = []
            for block in blocks:
                indices = earlier.indices(self._encoder, self._encoder.features.collate_clean(block.rows))
                offsets.append(spool.put((indices.int(), folds.of(block), outcomes.amounts(block, task))))
                sketch = sketch.add(block, features)
                # These rows count once: a weight may tell the label, which must not decide whether a key is kept.
                keys, rows = _add(keys, rows, earlier.keys(indices)[earlier.are_known(indices)].numpy())
                if len(keys) > 2 * most:
                    keys, rows = _most_frequent(keys, rows, most)
            start = earlier.counts.for_keys(_most_frequent(keys, rows, most)[0])
            finder = TargetStatistics(start)
            # By amount, fold and key. The first place of each fold takes the keys that are not stored.
            sums = np.zeros((start.sums.shape[1], len(folds.sees), len(start.keys) + 1))
            for indices, own, amounts in map(spool.get, offsets):
                places = (finder.lookup(finder.keys(indices.long())).numpy() + own * sums.shape[2]).ravel()
                for total, amount in zip(sums, amounts.T, strict=True):
                    np.add.at(total.reshape(-1), places, np.tile(amount, len(start.crosses)))
        self.totals = TargetStatistics(start._replace(sums=start.sums + sums.sum(1)[:, 1:].T, sketch=sketch))
        self._tables = torch.zeros(*sums.shape[1:], outcomes.width, dtype=torch.float16)
        for table, seen in zip(self._tables, folds.sees, strict=True):
            table[1:] = torch.from_numpy(outcomes.encode(start.sums + (seen @ sums)[:, 1:].T))

    def values(self, block: Block, batch: Batch) -> Tensor:
        """[B, crosses, numbers], for one of the blocks that were counted. They wait on disk, so they are float16."""
        places = self.totals.lookup(self.totals.keys(self.totals.indices(self._encoder, batch)))
        return self._tables[torch.from_numpy(self._folds.of(block))[:, None], places.T]


def _add(keys: NDArray[np.int64], rows: Floats, found: NDArray[np.int64]) -> tuple[NDArray[np.int64], Floats]:
    """A stable sort merges two sorted runs in linear time."""
    fresh, counts = np.unique(found, return_counts=True)
    order = (joined := np.concatenate([keys, fresh])).argsort(kind="stable")
    starts = np.flatnonzero(np.diff(joined[order], prepend=joined[order[:1]] - 1))
    return joined[order[starts]], np.add.reduceat(np.concatenate([rows, counts])[order], starts)


def _most_frequent(keys: NDArray[np.int64], rows: Floats, count: int) -> tuple[NDArray[np.int64], Floats]:
    """Ties go to the earlier crosses, which are the more useful."""
    if len(keys) <= count:
        return keys, rows
    kept = np.sort(np.lexsort((keys % MOST_CROSSES, -rows))[:count])
    return keys[kept], rows[kept]
