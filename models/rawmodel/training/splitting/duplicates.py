"""Tells copies of a row from rows that are merely alike, in memory that does not follow the number of rows.

A copy on each side of a split rewards memorising. But where rows are alike by nature, as with a few users who come
back, keeping them on one side would validate on strangers alone, and stop training before it had learnt anyone.
"""

import numpy as np
from numpy.typing import NDArray

from rawmodel.training.splitting.blocks import Block
from rawserve._core import Columns
from rawserve.signature.batch import Signature
from rawserve.signature.lists import Text

Hashes = NDArray[np.uint64]

_SAMPLED_GROUPS, _SAMPLED_ROWS = 2**16, 2048
_LABEL_BITS = np.uint64(12)
_LEAST_SHARE, _LEAST_GROUPS, _MOST_COPIES = 0.05, 100, 20
_LEAST_CLASS_SHARE, _LEAST_CLASS_GROUPS = 0.25, 10
_MOST_DISAGREEMENT, _LEAST_EXCESS = 0.25, 1.5


def mix(hashes: Hashes) -> Hashes:
    """Mixes 64-bit hashes, so that every input bit affects the high bits."""
    return (hashes ^ (hashes >> np.uint64(32))) * np.uint64(0x9E37_79B9_7F4A_7C15)


def fingerprint(rows: Columns, features: int) -> Hashes:
    joined = np.zeros(len(rows), np.uint64)
    for position in range(features):
        joined = mix(joined) ^ rows.fingerprints(position)
    return joined


class RepeatCounts:
    """Counts a sample of the groups of rows with equal features, by label. `total` is the rows that will be added."""

    def __init__(self, signature: Signature, total: int) -> None:
        self._signature, self._total = signature, total
        self._keys, self._counts = np.zeros(0, np.uint64), np.zeros(0)
        self._halvings = np.uint64(0)
        self._random = np.random.default_rng(0)
        self._sample: list[Columns] = []

    def add(self, block: Block) -> None:
        labels = mix(block.targets.view(np.uint64)) >> (np.uint64(64) - _LABEL_BITS)
        keys = fingerprint(block.rows, len(self._signature.features)) >> _LABEL_BITS << _LABEL_BITS | labels
        keys = keys[self._is_sampled(keys)]
        self._keys, places = np.unique(np.concatenate([self._keys, keys]), return_inverse=True)
        self._counts = np.bincount(places, np.concatenate([self._counts, np.ones(len(keys))])).astype(np.float64)
        if len(self._keys) > _SAMPLED_GROUPS:
            self._halvings += np.uint64(1)
            kept = self._is_sampled(self._keys)
            self._keys, self._counts = self._keys[kept], self._counts[kept]
        draws = self._random.random(len(block.rows))
        self._sample.append(block.rows.take(np.flatnonzero(draws * self._total < _SAMPLED_ROWS)))

    @property
    def repeated_share(self) -> float:
        """Of the rows, those whose features another row has too."""
        sizes = self._sizes()
        return float(sizes[sizes > 1].sum() / max(sizes.sum(), 1))

    def finds_copies(self) -> bool:
        return self._has_oversampled_class() or self._has_copies_throughout()

    def _has_oversampled_class(self) -> bool:
        """Whether many rows of one label repeat, although those of the others hardly ever do."""
        labels, repeats = self._keys % (np.uint64(1) << _LABEL_BITS), self._counts > 1
        rows, groups = _sum_by(labels, self._counts), _sum_by(labels, repeats.astype(np.float64))
        repeated = _sum_by(labels, np.where(repeats, self._counts, 0))
        others_differ = repeated.sum() - repeated < _LEAST_SHARE * (rows.sum() - rows)
        return bool((others_differ & (repeated >= _LEAST_CLASS_SHARE * rows) & (groups >= _LEAST_CLASS_GROUPS)).any())

    def _has_copies_throughout(self) -> bool:
        """Whether many rows come a few times each, with one label, and more often than their values would by chance."""
        sizes = self._sizes()
        if self.repeated_share < _LEAST_SHARE or len(sizes) < _LEAST_GROUPS or sizes[sizes > 1].mean() > _MOST_COPIES:
            return False
        by_label = _sum_by(self._keys % (np.uint64(1) << _LABEL_BITS), self._counts)
        disagreement = 1 - _pairs(self._counts) / _pairs(sizes)
        by_chance = 1 - _pairs(by_label) / _pairs(by_label.sum(keepdims=True))
        equal = _pairs(sizes) * 2.0 ** int(self._halvings) / _pairs(np.array([self._total]))
        return disagreement <= _MOST_DISAGREEMENT * by_chance and equal > _LEAST_EXCESS * self._chance_of_equal_rows()

    def _is_sampled(self, keys: Hashes) -> NDArray[np.bool_]:
        return keys <= np.uint64(2**64 - 1) >> self._halvings

    def _sizes(self) -> NDArray[np.float64]:
        return _sum_by(self._keys >> _LABEL_BITS, self._counts)

    def _chance_of_equal_rows(self) -> float:
        """The chance that two rows are equal, if the features were independent. For prose it is 0."""
        rows, chance = self._signature.join(self._sample), 1.0
        for position, feature in enumerate(self._signature.features):
            counts = np.unique(rows.fingerprints(position), return_counts=True)[1]
            is_prose = isinstance(feature, Text) and len(counts) >= _LEAST_GROUPS
            chance *= 0 if is_prose else (_pairs(counts) + 1) / (_pairs(np.array([len(rows)])) + 1)
        return chance


def _sum_by(keys: Hashes, counts: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.bincount(np.unique(keys, return_inverse=True)[1], counts).astype(np.float64)


def _pairs(sizes: NDArray[np.float64] | NDArray[np.intp]) -> float:
    return float((sizes * (sizes - 1.0)).sum() / 2)
