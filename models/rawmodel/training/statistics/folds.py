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

    Where rows are copies of each other, those that are equal in all `hashed_features` share a fold. Otherwise it is 0.
    """

    edges: Floats | None
    hashed_features: int
    seed: int

    @classmethod
    def fit(cls, split: Split, sample: Block, features: int, seed: int) -> "Folds":
        times = np.sort(sample.times[~np.isnan(sample.times)])
        edges = times[np.arange(1, _FOLDS) * len(times) // _FOLDS] if split.cut and len(times) else None
        return cls(edges, features if split.has_copies else 0, seed)

    @property
    def sees(self) -> Floats:
        """1 where the fold of that row sees the fold of that column."""
        return 1 - np.eye(_FOLDS) if self.edges is None else np.tri(_FOLDS, k=-1)

    def of(self, block: Block) -> NDArray[np.int64]:
        """The same each time for one block, whole and in the same order.

        Rows with no time come last. A time that spans several periods, as a date may, is shared out between them.
        """
        if self.hashed_features:
            draws = (mix(fingerprint(block.rows, self.hashed_features)) >> np.uint64(32)).astype(np.int64)
        else:
            draws = np.random.default_rng([self.seed, len(block.rows), *b"folds"]).integers(2**32, size=len(block.rows))
        if self.edges is None:
            return draws % _FOLDS
        first, last = (
            np.searchsorted(self.edges, block.times, "left"),
            np.searchsorted(self.edges, block.times, "right"),
        )
        return first + draws % (last - first + 1)
