"""Counting rows into the bins of a model's baseline, and measuring how far they lie from it.

`deploy/prometheus/alerts.yml` has the same measure and limits, in PromQL.
"""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rawserve.artifact.manifest import MOST_BINS, Baseline, Manifest
from rawserve.artifact.predictions import Arrays
from rawserve.signature.batch import Batch
from rawserve.signature.features import Number

OUTPUT_PREFIX = "outputs."
LEAST_VALUES = 200
"""Fewer say nothing of a distribution."""
_LEAST_SHARE = 0.001
"""An empty bin counts as this share, since its logarithm would be infinite."""
_DRIFTED, _CHANCE = 0.25, 50
_STUCK, _STUCK_CHANCE = 0.02, 25
_MISSING_RISE, _MISSING_CHANCE = 0.1, 2

Counts = NDArray[np.int64]


class NumberColumns:
    """Finds, in a batch and its answers, the columns that can have a distribution.

    They are the number features, and the outputs of numbers. Where a row has several, such as the probabilities of two
    classes, the last one counts.
    """

    def __init__(self, manifest: Manifest) -> None:
        self.outputs = {
            OUTPUT_PREFIX + output.name: position
            for position, output in enumerate(manifest.outputs)
            if output.dtype not in ("string", "bool")
        }
        numbers = (each for each in manifest.features if isinstance(each, Number) and each.element.dtype.kind in "fiu")
        self.features = {each.name: each.tensor for each in numbers if each.name not in self.outputs}
        self._context = manifest.context or None

    def __contains__(self, name: str) -> bool:
        return name in self.features or name in self.outputs

    def values(self, name: str, batch: Batch, arrays: Arrays) -> NDArray[Any]:
        """One for each row, and NaN where it is missing."""
        if name in self.outputs:
            rows = arrays[self.outputs[name]].reshape(batch.rows, -1)
            return rows[:, -1] if rows.size else np.full(batch.rows, np.nan)
        values = batch.tensors[self.features[name]].ravel()
        if self._context and len(values) < batch.rows:
            return values[batch.tensors[self._context.tensor]]
        return values


def baseline_of(manifest: Manifest) -> Baseline:
    """Only the distributions whose columns the model has. Without a baseline, there are none."""
    stored, columns = manifest.baseline or Baseline(0, {}), NumberColumns(manifest)
    return Baseline(stored.rows, {name: each for name, each in stored.distributions.items() if name in columns})


class BinCounter:
    """Counts a batch into all the distributions of a model's `baseline` at once."""

    def __init__(self, manifest: Manifest) -> None:
        self._columns = NumberColumns(manifest)
        self.baseline = baseline_of(manifest)
        distributions = self.baseline.distributions
        # Each bin's lower end. No value reaches the NaN of a bin that a distribution does not have.
        self._starts = np.full((len(distributions), MOST_BINS + 1, 1), np.nan)
        for starts, distribution in zip(self._starts, distributions.values(), strict=True):
            starts[: len(distribution.shares), 0] = -np.inf, *distribution.edges

    def count(self, batch: Batch, arrays: Arrays) -> Counts:
        """For each distribution, the rows in `MOST_BINS` bins, and last those with no value. Safe on any thread."""
        columns = [self._columns.values(name, batch, arrays) for name in self.baseline.distributions]
        counts: Counts = (np.array(columns, np.float64).reshape(-1, 1, batch.rows) >= self._starts).sum(2)
        missing = batch.rows - counts[:, 0]
        counts[:, :-1] -= counts[:, 1:]
        counts[:, -1] = missing
        return counts


def bin_shares(values: ArrayLike, edges: ArrayLike) -> NDArray[np.float64]:
    """The share of these values in each bin."""
    ends = np.asarray(edges, np.float64)
    counts = np.bincount(np.searchsorted(ends, values, "right"), minlength=len(ends) + 1)
    return np.asarray(counts / counts.sum())


def bin_titles(edges: tuple[float, ...]) -> Iterator[str]:
    spelt = [repr(float(edge)).removesuffix(".0") for edge in edges]
    yield f"below {spelt[0]}"
    yield from (f"{low} to {high}" for low, high in pairwise(spelt))
    yield f"{spelt[-1]} or more"


def stability_terms(shares: ArrayLike, baseline: ArrayLike) -> NDArray[np.float64]:
    """What each bin adds to the population stability index (PSI)."""
    now, then = np.maximum(shares, _LEAST_SHARE), np.maximum(baseline, _LEAST_SHARE)
    return np.asarray((now - then) * np.log(now / then))


def stability_index(shares: ArrayLike, baseline: ArrayLike) -> float:
    return float(stability_terms(shares, baseline).sum())


def has_drifted(shares: NDArray[np.float64], baseline: tuple[float, ...], draws: int) -> bool:
    """Whether they differ by more than chance gives for so many independent draws.

    A rare flag that is stuck has a low PSI, so values that are all in one bin have a test of their own.
    """
    is_stuck = shares.max() == 1 and 1 - baseline[shares.argmax()] > _STUCK + _STUCK_CHANCE / draws
    return is_stuck or stability_index(shares, baseline) > _DRIFTED + _CHANCE / draws


def missing_has_jumped(share: float, rows: int, usual: float, usual_rows: int) -> bool:
    """Both shares are of samples, so each adds to the margin."""
    return share - usual > _MISSING_RISE + _MISSING_CHANCE * math.sqrt(1 / rows + 1 / usual_rows)
