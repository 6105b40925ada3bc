"""A version's distributions: the rows in each bin of its baseline, counted for a sample of the batches under load.

A distribution's cells hold its edges beside its counts, and a scrape makes the bins' labels of them. Labels in the
store would make it grow with every new version.
"""

from collections.abc import Container, Iterable, Iterator
from time import monotonic
from weakref import WeakSet

import numpy as np
from numpy.typing import NDArray

from rawserve.artifact.drift import BinCounter, Counts, bin_titles
from rawserve.artifact.manifest import MOST_BINS
from rawserve.artifact.predictions import Arrays
from rawserve.serving.metrics.store import CellStore, Series
from rawserve.serving.metrics.version_slots import VersionSlot
from rawserve.signature.batch import Batch

_METRIC = "distribution_total"
# A distribution's cells. The counts and the shares each end with that of the missing values.
_BINS = 0
_EDGES = slice(1, MOST_BINS)
_SHARES = slice(_EDGES.stop, _EDGES.stop + MOST_BINS + 1)
_COUNTS = slice(_SHARES.stop, _SHARES.stop + MOST_BINS + 1)

_WORKER_SHARE = 0.01
"""Of a worker's time, for all its versions together."""
_BURST_S = 0.01


class SamplingBudget:
    """A token bucket of seconds. `peers` are the worker's budgets, which fill from one share of its time."""

    def __init__(self, peers: "WeakSet[SamplingBudget]", now: float) -> None:
        self._peers = peers
        self._credit_s, self._spent_at, self.next_at = _BURST_S, now, now
        peers.add(self)

    def spend(self, seconds: float, now: float) -> None:
        """Moves `next_at` to the time at which the bucket is no longer empty."""
        rate = _WORKER_SHARE / len(self._peers)
        self._credit_s = min(self._credit_s + (now - self._spent_at) * rate, _BURST_S)
        self._credit_s -= min(seconds, _BURST_S)  # Longer is a process that was paused, which is no cost of ours.
        self._spent_at, self.next_at = now, now - self._credit_s / rate


class DistributionMetrics:
    """For a version that has a baseline."""

    def __init__(self, store: CellStore, slot: VersionSlot, counter: BinCounter, budget: SamplingBudget) -> None:
        self.counter = counter
        self._budget = budget
        self._batches = store.cells(slot.series("distribution_batches_total"))
        self._squared_rows = store.cells(slot.series("distribution_squared_rows_total"))
        store.cells(slot.series("distribution_baseline_rows"))[0] = counter.baseline.rows
        self._counts = []
        for name, distribution in counter.baseline.distributions.items():
            cells = np.asarray(store.cells(slot.series(_METRIC, name)._replace(width=_COUNTS.stop)))
            stored, bins = np.zeros(_COUNTS.start), len(distribution.shares)
            stored[_BINS], stored[_EDGES][: bins - 1] = bins, distribution.edges
            stored[_SHARES][:bins] = np.multiply(distribution.shares, 1 - distribution.missing)
            stored[_SHARES][-1] = distribution.missing
            # A replaced worker's counts carry on, but not those of another file under the same version.
            if not np.array_equal(cells[: len(stored)], stored):
                cells[:] = 0
                cells[1 : len(stored)] = stored[1:]
                cells[_BINS] = bins  # Last, since a scrape shows nothing of it until then.
            self._counts.append(cells[_COUNTS])

    def sample(self, batch: Batch, arrays: Arrays) -> None:
        if (now := monotonic()) >= self._budget.next_at:
            self.add(self.counter.count(batch, arrays))
            self._budget.spend(monotonic() - now, now)

    def add(self, counts: Counts) -> None:
        self._batches[0] += 1
        self._squared_rows[0] += int(counts[0].sum()) ** 2
        for cells, own in zip(self._counts, counts.astype(np.float64), strict=True):
            cells += own


def hide_others(store: CellStore, slot: VersionSlot, names: Container[str]) -> None:
    """Another file under the same version may have left distributions that this one lacks."""
    key = slot.series(_METRIC).labels
    for series, cells in store.own:
        if series.metric == _METRIC and series.labels[:-1] == key and series.labels[-1] not in names:
            cells[_BINS] = 0


def by_bin(stored: Iterable[tuple[Series, list[float]]]) -> Iterator[tuple[Series, list[float]]]:
    """The same series, but with each distribution as a count and a baseline for each bin.

    The workers' counts are added up first, so that a scrape spells each bin once.
    """
    totals: dict[tuple[Series, tuple[float, ...]], NDArray[np.float64]] = {}
    for series, cells in stored:
        if series.metric != _METRIC:
            yield series, cells
        elif cells[_BINS]:
            key = series, tuple(cells[: _COUNTS.start])
            totals[key] = np.add(totals.get(key, 0.0), cells[_COUNTS])
    for (series, baseline), counts in totals.items():
        edges = baseline[_EDGES][: int(baseline[_BINS]) - 1]
        titles = {at: f"{at:02}: {title}" for at, title in enumerate(bin_titles(edges))} | {-1: "missing"}
        for metric, values in ((_METRIC, counts.tolist()), ("distribution_baseline", baseline[_SHARES])):
            for at, title in titles.items():
                yield Series(metric, (*series.labels, title)), [values[at]]
