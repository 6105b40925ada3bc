"""Which cells of a graph's inputs a tensor is made of. A cell is one position in the rows of one input."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from rawserve.artifact.dataflow.moves import Array

NO_CELL = -1
SAFE, TRUE, FALSE, NAN, GARBAGE = range(5)
"""What a value is when its cell is NaN: one that the graph meant, a mask's true or false, NaN, or any number at all."""


class Flow(NamedTuple):
    """The cells in one tensor.

    Each of the `shifts` is the constant that has been added to that cell's value, or NaN after any other change.
    `if_nan` says what each value is when its cell is NaN.
    If it `is_laid_out`, the arrays have the tensor's own shape for one row. Otherwise they only list what is in it.
    """

    cells: Array
    shifts: Array
    if_nan: Array
    is_laid_out: bool

    @property
    def listed(self) -> list[int]:
        return list(np.unique(self.cells[self.cells != NO_CELL]).tolist())

    @property
    def intact(self) -> list[tuple[int, float]]:
        """The cells whose values are known up to their shifts."""
        kept = (self.cells != NO_CELL) & ~np.isnan(self.shifts)
        return list(zip(self.cells[kept].tolist(), self.shifts[kept].tolist(), strict=True))

    def cells_that_are(self, *states: int) -> Array:
        return np.asarray(self.cells[np.isin(self.if_nan, states) & (self.cells != NO_CELL)])

    def changed(self) -> "Flow":
        return self._replace(shifts=np.full(self.cells.shape, np.nan))

    def turned(self, changes: dict[int, int]) -> "Flow":
        """With other states in `if_nan` in place of these."""
        return self._replace(if_nan=np.array([changes.get(state, state) for state in range(GARBAGE + 1)])[self.if_nan])

    def with_state(self, state: int, cells: Array) -> "Flow":
        return self._replace(if_nan=np.where(np.isin(self.cells, cells), state, self.if_nan))

    def at(self, index: int, axis: int) -> "Flow":
        cells, shifts, if_nan = (array.take(index, axis) for array in self[:3])
        return Flow(cells, shifts, if_nan, self.is_laid_out)

    def picked(self) -> "Flow":
        """After some of its values were taken, and it is not known which."""
        whole = scattered([self])
        return whole if len(whole.cells) == 1 else whole.changed()


def filled(shape: tuple[int, ...], cell: int = NO_CELL, shift: float = 0.0, if_nan: int = SAFE) -> Flow:
    return Flow(np.full(shape, cell), np.full(shape, shift), np.full(shape, if_nan), is_laid_out=True)


def scattered(flows: Iterable[Flow]) -> Flow:
    """All their cells, in no known places. One with two shifts counts as changed, and each has its worst state."""
    arrays = [[array.ravel() for array in flow[:3]] for flow in (*flows, filled((0,)))]
    cells, shifts, if_nan = (np.concatenate(each) for each in zip(*arrays, strict=True))
    cells, shifts, if_nan = (array[cells != NO_CELL] for array in (cells, shifts, if_nan))
    unique, firsts, places = np.unique(cells, return_index=True, return_inverse=True)
    kept, worst = shifts[firsts], if_nan[firsts]
    kept[places[shifts != kept[places]]] = np.nan
    np.maximum.at(worst, places, if_nan)
    worst[places[(if_nan != worst[places]) & (worst[places] < NAN)]] = SAFE
    return Flow(unique, kept, worst, is_laid_out=False)


def mixed(flows: Iterable[Flow]) -> Flow:
    """The result of any arithmetic on them."""
    return scattered(flows).changed().turned({TRUE: SAFE, FALSE: SAFE, NAN: GARBAGE})
