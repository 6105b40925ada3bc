"""Where metric values are kept: plain numbers that the hot path adds to, read only when Prometheus scrapes.

prometheus-client's own `observe` takes 1.4 µs, and a request makes six of them. Adding to a cell takes a tenth of that.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

Cells: TypeAlias = "memoryview[float]"
"""Doubles. One thread writes to each."""


class Series(NamedTuple):
    metric: str
    labels: tuple[str, ...]
    width: int = 1


class CellStore:
    """Holds one process's cells."""

    def __init__(self) -> None:
        self._blocks: dict[tuple[Series, ...], Cells] = {}

    def cells(self, *series: Series) -> Cells:
        """The cells of these series, side by side. Asking again gives the same cells."""
        if series not in self._blocks:
            self._blocks[series] = memoryview(bytearray(8 * sum(one.width for one in series))).cast("d")
        return self._blocks[series]

    def read(self) -> Iterator[tuple[Series, Sequence[float]]]:
        """A series comes once for each block that holds it."""
        for block, cells in list(self._blocks.items()):
            yield from split_block(block, cells.tolist())


def split_block(block: Sequence[Series], values: Sequence[float]) -> Iterator[tuple[Series, Sequence[float]]]:
    start = 0
    for series in block:
        yield series, values[start : start + series.width]
        start += series.width
