"""The warnings for features and scores that have moved from the model's baseline."""

from collections.abc import Iterator

import numpy as np

from rawserve.artifact.drift import (
    LEAST_VALUES,
    BinCounter,
    bin_titles,
    has_drifted,
    missing_has_jumped,
    stability_terms,
)
from rawserve.artifact.manifest import MOST_BINS, Manifest
from rawserve.artifact.predictions import Arrays
from rawserve.signature.batch import Batch
from rawserve.signature.errors import show


class Drift:
    """Counts every scored row into the baseline's bins."""

    def __init__(self, manifest: Manifest) -> None:
        self._counter = BinCounter(manifest)
        self._baseline = self._counter.baseline
        self._counts = np.zeros((len(self._baseline.distributions), MOST_BINS + 1), np.int64)

    def add(self, batch: Batch, arrays: Arrays) -> None:
        self._counts += self._counter.count(batch, arrays)

    def warnings(self) -> Iterator[str]:
        """A feature with no value at all has its own warning."""
        for (name, baseline), counts in zip(self._baseline.distributions.items(), self._counts, strict=True):
            values, rows = int(counts[:-1].sum()), int(counts.sum())
            gaps, usual = 1 - values / max(rows, 1), baseline.missing
            if values and rows >= LEAST_VALUES and missing_has_jumped(gaps, rows, usual, self._baseline.rows):
                yield f"{show(name)} is missing in {gaps:.0%} of the rows, against {usual:.0%} in the baseline"
            if values < LEAST_VALUES:
                continue
            shares = counts[: len(baseline.shares)] / values
            if has_drifted(shares, baseline.shares, values):
                terms = stability_terms(shares, baseline.shares)
                index, at = terms.sum(), int(terms.argmax())
                yield (
                    f"{show(name)} has drifted (PSI {index:.2f}): {shares[at]:.0%} of its values are "
                    f"{list(bin_titles(baseline.edges))[at]}, against {baseline.shares[at]:.0%} in the baseline"
                )
