"""Counts and samples the values that fitting reads. Memory grows with the distinct values, never with the rows."""

from collections import Counter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rawmodel.features.vocabulary import BooleanVocabulary, IdVocabulary, StringVocabulary
from rawmodel.readers.booleans import are_booleans, boolean_aliases
from rawmodel.readers.cells import HIVE_NULL

_LEAST_MERGE_VALUES = 1 << 16
_SAMPLE_VALUES = 1 << 16
_LEAST_SCALE = 1e-9


class IdTally:
    """Sorted distinct ids and their counts: 16 bytes an id, where a Counter takes about 100."""

    def __init__(self) -> None:
        self._keys = np.zeros(0, np.int64)
        self._counts = np.zeros(0, np.int64)
        self._pending: list[NDArray[np.int64]] = []
        self._pending_values = 0

    def add(self, ids: NDArray[Any]) -> None:
        if len(ids):
            self._pending.append(ids)
            self._pending_values += len(ids)
        # A merge copies every key, so it waits for a share of that many new values.
        if self._pending_values >= max(_LEAST_MERGE_VALUES, len(self._keys) // 2):
            self._merge()

    def vocabulary(self, min_count: int, max_size: int | None) -> IdVocabulary:
        self._merge()
        order = np.argsort(-self._counts, kind="stable")[: np.count_nonzero(self._counts >= min_count)]
        return IdVocabulary(self._keys[order[:max_size]])

    def _merge(self) -> None:
        if not self._pending:
            return
        keys, counts = np.unique(np.concatenate(self._pending), return_counts=True)
        self._pending, self._pending_values = [], 0
        at = np.searchsorted(self._keys, keys)
        known = at < len(self._keys)
        known[known] = self._keys[at[known]] == keys[known]
        self._counts[at[known]] += counts[known]
        self._keys = np.insert(self._keys, at[~known], keys[~known])
        self._counts = np.insert(self._counts, at[~known], counts[~known])


class StringTally:
    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()

    def add(self, strings: NDArray[Any]) -> None:
        self._counts.update(strings.tolist())

    def vocabulary(self, min_count: int, max_size: int | None) -> StringVocabulary:
        """A database's mark for NULL is never a key, so it gets the embedding that a request's null gets."""
        counts, is_boolean = self._counts, are_booleans(self._counts)
        if is_boolean:
            counts, aliases = Counter(), boolean_aliases(_by_frequency(self._counts, 1))
            for key, count in self._counts.items():
                counts[aliases.get(key, key)] += count
        return (BooleanVocabulary if is_boolean else StringVocabulary).of(_by_frequency(counts, min_count)[:max_size])


def _by_frequency(counts: Counter[str], min_count: int) -> list[str]:
    keys = sorted(key for key, count in counts.items() if count >= min_count and key != HIVE_NULL)
    keys.sort(key=counts.__getitem__, reverse=True)
    return keys


class Statistics(NamedTuple):
    """How a number is standardised and binned.

    `centre` and `scale` are of the signed log1p. A value's bin is the number of raw `edges` below it.
    """

    centre: float
    scale: float
    edges: tuple[float, ...]


def signed_log(numbers: NDArray[Any]) -> NDArray[Any]:
    logs: NDArray[Any] = np.sign(numbers) * np.log1p(np.abs(numbers))
    return logs


class NumberTally:
    """A uniform sample that does not depend on how the stream was cut: the values with the least random draws."""

    def __init__(self) -> None:
        self._random = np.random.default_rng(0)
        self._values = np.zeros(0, np.float32)
        self._draws = np.zeros(0)

    def add(self, numbers: NDArray[Any]) -> None:
        self._values = np.concatenate([self._values, numbers])
        self._draws = np.concatenate([self._draws, self._random.random(len(numbers))])
        if len(self._values) > 2 * _SAMPLE_VALUES:
            self._trim()

    def statistics(self, bins: int) -> Statistics:
        self._trim()
        sample = np.sort(self._values).astype(np.float64)
        if not len(sample):
            return Statistics(0.0, 1.0, ())
        logs = signed_log(sample)
        edges = np.unique(sample)[:-1]
        if len(edges) >= bins:
            edges = np.unique(sample[np.arange(1, bins) * (len(sample) - 1) // max(bins, 1)])
        scale = float(logs.std())
        return Statistics(float(logs.mean()), scale if scale > _LEAST_SCALE else 1.0, tuple(edges.tolist()))

    def _trim(self) -> None:
        if len(self._values) > _SAMPLE_VALUES:
            kept = np.argpartition(self._draws, _SAMPLE_VALUES)[:_SAMPLE_VALUES]
            self._values, self._draws = self._values[kept], self._draws[kept]
