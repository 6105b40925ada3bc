"""Which cells of a graph's inputs a tensor is made of. A cell is one position in the rows of one input."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from rawserve.artifact.dataflow.moves import Array

NO_CELL = -1


class Flow(NamedTuple):
    """The cells in one tensor.

    Each of the `shifts` is the constant that has been added to that cell's value, or NaN after any other change.
    If it `is_laid_out`, both arrays have the tensor's own shape for one row. Otherwise they only list what is in it.
    """

    cells: Array
    shifts: Array
    is_laid_out: bool

    @property
    def listed(self) -> list[int]:
        return list(np.unique(self.cells[self.cells != NO_CELL]).tolist())

    @property
    def intact(self) -> list[tuple[int, float]]:
        """The cells whose values are known up to their shifts."""
        kept = (self.cells != NO_CELL) & ~np.isnan(self.shifts)
        return list(zip(self.cells[kept].tolist(), self.shifts[kept].tolist(), strict=True))

    def changed(self) -> "Flow":
        return self._replace(shifts=np.full(self.cells.shape, np.nan))

    def picked(self) -> "Flow":
        """After some of its values were taken, and it is not known which."""
        whole = scattered([self])
        return whole if len(whole.cells) == 1 else whole.changed()


def filled(shape: tuple[int, ...], cell: int = NO_CELL, shift: float = 0.0) -> Flow:
    return Flow(np.full(shape, cell), np.full(shape, shift), is_laid_out=True)


def scattered(flows: Iterable[Flow]) -> Flow:
    """All their cells, in no known places. One that comes with two shifts counts as changed."""
    pairs = [(flow.cells.ravel(), flow.shifts.ravel()) for flow in flows] or [(np.empty(0, int), np.empty(0))]
    cells, shifts = (np.concatenate(each) for each in zip(*pairs, strict=True))
    cells, shifts = cells[cells != NO_CELL], shifts[cells != NO_CELL]
    unique, firsts, places = np.unique(cells, return_index=True, return_inverse=True)
    kept = shifts[firsts]
    kept[places[shifts != kept[places]]] = np.nan
    return Flow(unique, kept, is_laid_out=False)


def mixed(flows: Iterable[Flow]) -> Flow:
    """The result of any arithmetic on them."""
    return scattered(flows).changed()
