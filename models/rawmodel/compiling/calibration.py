"""The range that 8 bits must cover at each layer's input, from the user's rows."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from rawmodel.compiling.draft import Draft
from rawmodel.compiling.trials import PartRunner
from rawserve.signature.features import Tensors

_UNEVEN = 8
"""Columns that differ by less than this factor gain too little to pay for a multiplication."""


class Range(NamedTuple):
    """`ends` has two rows: each column's least and largest finite number, or 0. They are times `factors`, if any."""

    ends: NDArray[np.float32]
    factors: NDArray[np.float32] | None = None

    def evened(self) -> "Range":
        """One scale serves all the columns, so a sum over a long history would leave the others few steps.

        A large column shrinks by the square root of its excess over the median, and its weights grow to match. That
        shares the loss between the two.
        """
        sizes = np.abs(self.ends).max(axis=0)
        excess = np.maximum(sizes / np.median(sizes[sizes > 0]), 1)
        return self if excess.max() < _UNEVEN else Range(self.ends * (factors := excess**-0.5), factors)


def find_ranges(draft: Draft, inputs: Sequence[tuple[ir.Value, int]], batches: Iterable[Tensors]) -> list[Range]:
    """`inputs` are values, each with the size of its last axis."""
    runner = PartRunner(draft, [value for value, _ in inputs])
    ranges = [Range(np.zeros((2, width), np.float32)) for _, width in inputs]
    for found in map(runner.run, batches):
        for (value, width), (ends, _) in zip(inputs, ranges, strict=True):
            rows = np.vstack([ends, np.nan_to_num(found[value].reshape(-1, width), posinf=0, neginf=0)])
            ends[:] = rows.min(axis=0), rows.max(axis=0)
    return ranges
