"""Which rows' labels each training row's statistics may come from. They never include its own."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rawmodel.training.splitting.blocks import Block, Floats
from rawmodel.training.splitting.duplicates import fingerprint, mix
from rawmodel.training.splitting.split import Split

_FOLDS = 10


class Folds(NamedTuple):
    """Random folds that see each other, or with `edges`, periods of time that see only the earlier ones.

    `copies` is the number of features, if rows with equal ones must share a fold.
    """

    edges: Floats | None
    copies: int
    seed: int

    @classmethod
    def fit(cls, split: Split, sample: Block, features: int, seed: int) -> "Folds":
        times = np.sort(sample.times[~np.isnan(sample.times)])
        is_ordered = split.cut is not None and len(times) and times[0] < times[-1]
        edges = np.union1d(times[np.arange(1, _FOLDS) * len(times) // _FOLDS], []) if is_ordered else None
        return cls(edges, features * split.has_copies, seed)

    @property
    def sees(self) -> Floats:
        """1 where the fold of that row sees the fold of that column."""
        return 1 - np.eye(_FOLDS) if self.edges is None else np.tri(len(self.edges) + 1, k=-1)

    def of(self, block: Block) -> NDArray[np.int64]:
        """The same each time. Rows of one time stay together, and those with none come last."""
        if self.edges is not None:
            return np.searchsorted(self.edges, block.times, "right")
        if self.copies:
            hashes = mix(fingerprint(block.rows, self.copies)) >> np.uint64(32)
            return hashes.astype(np.int64) % _FOLDS
        return np.random.default_rng([self.seed, len(block.rows), *b"folds"]).integers(_FOLDS, size=len(block.rows))
