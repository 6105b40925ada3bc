"""The sums behind target statistics, and the numbers that the network gets from them."""

from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from rawmodel.training.splitting.blocks import Block, Floats
from rawmodel.training.statistics.sketch import RowSketch
from rawmodel.training.tasks import Task

Cross = tuple[str, ...]
"""The name of one feature, or the names of two or three whose values are taken together."""

_MOST_CLASSES = 8
_PRIOR_ROWS = 5
_LEAST_MEAN = 1e-6
# These bring each number to about the size of a trained embedding's.
_ODDS_SCALE, _COUNT_SCALE, _SHARE_SCALE, _KNOWN_SCALE = 0.4, 0.15, 1.0, 1.5


class Outcomes(msgspec.Struct, frozen=True):
    """What is counted of a label: one or more outcomes from 0 to 1. The first run settles it, for all later ones.

    They are the `classes` that a row may have, or with none, a regression's value. `means` are theirs over all rows,
    and `unit` is the weight that counts as one row.
    """

    classes: tuple[int, ...]
    means: tuple[float, ...]
    unit: float

    @classmethod
    def fit(cls, task: Task, sample: Block) -> "Outcomes":
        unit, shares = float(sample.weights.mean()) or 1.0, task.shares.numpy()
        if task.target.label.task == "regression":
            classes = list[int]()
            means = np.array([_squash(sample.targets, task) @ sample.weights / unit / len(sample.rows)])
        else:
            classes = [1] if len(shares) == 2 else np.argsort(-shares, kind="stable")[:_MOST_CLASSES].tolist()
            means = shares[classes]
        return cls(tuple(classes), tuple(np.clip(means, _LEAST_MEAN, 1 - _LEAST_MEAN).tolist()), unit)

    @property
    def width(self) -> int:
        """Of `encode`'s result."""
        return 4 if len(self.means) == 1 else 1 + len(self.means)

    def amounts(self, block: Block, task: Task) -> Floats:
        """What each row adds to its key's sums: its weight, and then that times each outcome."""
        targets = block.targets[:, None]
        outcomes = targets == self.classes if self.classes else _squash(targets, task)
        return np.hstack([np.ones_like(targets), outcomes]) * (block.weights[:, None] / self.unit)

    def log_odds(self, sums: Floats) -> Floats:
        """Of each outcome, against those of all rows. Few rows move them little."""
        means, rows, hits = np.array(self.means), sums[:, :1], sums[:, 1:]
        misses = np.maximum(rows - hits, 0)
        return np.asarray(np.log1p(hits / (_PRIOR_ROWS * means)) - np.log1p(misses / (_PRIOR_ROWS * (1 - means))))

    def encode(self, sums: Floats) -> NDArray[np.float32]:
        """The network's inputs for each key. They are zeros for a key with no rows, and so for an unknown one."""
        rows, hits = sums[:, :1], sums[:, 1:]
        parts = [_ODDS_SCALE * self.log_odds(sums), _COUNT_SCALE * np.log1p(rows)]
        if len(self.means) == 1:
            [mean] = self.means
            excess = (hits - mean * rows) / np.sqrt(mean * (1 - mean))
            parts += [_SHARE_SCALE * excess / (rows + 1), _KNOWN_SCALE * rows / (rows + 1)]
        return np.hstack(parts, dtype=np.float32)


class Counts(NamedTuple):
    """The `sums` of the rows' amounts for each of the `keys`, which are sorted, and tell their cross and its values.

    `sketch` is of the rows that were counted.
    """

    crosses: tuple[Cross, ...]
    outcomes: Outcomes
    keys: NDArray[np.int64]
    sums: Floats
    sketch: RowSketch

    @classmethod
    def empty(cls, crosses: tuple[Cross, ...], outcomes: Outcomes) -> "Counts":
        return cls(crosses, outcomes, np.zeros(0, np.int64), np.zeros((0, 1 + len(outcomes.means))), RowSketch())

    def for_keys(self, keys: NDArray[np.int64]) -> "Counts":
        """With zeros for the keys that are new."""
        sums = np.zeros((len(keys), self.sums.shape[1]))
        _, theirs, own = np.intersect1d(keys, self.keys, assume_unique=True, return_indices=True)
        sums[theirs] = self.sums[own]
        return self._replace(keys=keys, sums=sums)

    def halfway_to(self, other: "Counts") -> "Counts":
        return self._replace(sums=(self.sums + other.for_keys(self.keys).sums) / 2)


def _squash(values: Floats, task: Task) -> Floats:
    """Into the range from 0 to 1, so that one extreme row cannot decide its key's mean."""
    target = task.target
    if target.skewed:
        return np.asarray(1 - 1 / (1 + np.maximum(values / target.mean, 0)))
    return np.asarray(0.5 + np.tanh((values - target.mean) / target.deviation / 2) / 2)
