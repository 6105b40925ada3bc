"""Each row's unknown and missing features, for a request that asks to `explain`.

A graph counts a whole batch's unknown values. The indices that it counts tell the rows apart: an unknown value's is 0.
"""

from typing import Any, TypedDict

import numpy as np
from numpy.typing import NDArray

from rawserve._core import Columns
from rawserve.artifact.manifest import Manifest
from rawserve.artifact.predictions import Arrays
from rawserve.signature.batch import Batch
from rawserve.signature.features import Feature, Scalar
from rawserve.signature.lists import ListFeature


class Explanation(TypedDict):
    """One row's number of unknown values by feature, where it has any, and the features that it lacks."""

    unknown: dict[str, int]
    missing: list[str]


def explain_rows(
    manifest: Manifest, columns: Columns, batch: Batch, unknown: list[int], indices: Arrays
) -> list[Explanation]:
    """For the batch of these columns alone, with each counted feature's total and indices. One row needs no indices."""
    explained: list[Explanation] = [{"unknown": {}, "missing": []} for _ in range(batch.rows)]
    slots = {name: slot for slot, name in enumerate(manifest.counted) if unknown[slot]}
    for position, (feature, present) in enumerate(zip(manifest.features, batch.present, strict=True)):
        name, missing = feature.name, columns.gaps(position)
        for row in missing.nonzero()[0].tolist():
            explained[row]["missing"].append(name)
        if (slot := slots.get(name)) is None:
            continue
        # A lone row has the whole count, and rows that share a context's values have equal parts of it.
        if batch.rows == 1 or indices[slot].size < present:
            counts = np.full(batch.rows, unknown[slot] // batch.rows)
        else:
            counts = _count_by_row(feature, batch, indices[slot].ravel() == 0, missing)
        rows = counts.nonzero()[0]
        for row, count in zip(rows.tolist(), counts[rows].tolist(), strict=True):
            explained[row]["unknown"][name] = count
    return explained


def _count_by_row(
    feature: Feature, batch: Batch, is_unknown: NDArray[np.bool_], missing: NDArray[np.bool_]
) -> NDArray[Any]:
    if isinstance(feature, ListFeature):
        before = is_unknown.nonzero()[0].searchsorted(batch.tensors[feature.offsets_tensor])
        return before[1:] - before[:-1]
    is_stand_in = missing & (isinstance(feature, Scalar) and not feature.missing_is_key)
    return (is_unknown & ~is_stand_in).astype(np.int64)
