"""Where metric values are kept: plain numbers that the hot path adds to, read only when Prometheus scrapes.

prometheus-client's `observe` takes 1.4 µs, or 4.9 µs across processes, and a request makes six of them. The core adds
a whole batch's to the cells in one call. Each worker writes its own region of shared memory and reads all of them, so
every scrape is exact. A worker's replacement carries on in its region, so counters never fall.
"""

import mmap
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

import msgspec

REGION_BYTES = 64 * 2**20
"""Address space only: a page takes memory once it is written."""

Cells: TypeAlias = "memoryview[float]"
"""Doubles. One thread writes to each."""


class Series(NamedTuple):
    metric: str
    labels: tuple[str, ...]
    width: int = 1


Block = tuple[Series, ...]


class Region:
    """One worker's metric cells, laid out so that other processes can read them.

    In 8-byte words: the number in use, then for each block its JSON's length in words, that JSON, and its cells.
    """

    def __init__(self, descriptor: int = -1) -> None:
        access = mmap.ACCESS_COPY if descriptor < 0 else mmap.ACCESS_WRITE  # A fork must not share a lone region.
        self._bytes = memoryview(mmap.mmap(descriptor, REGION_BYTES, access=access))
        self._words = self._bytes.cast("d")
        self._blocks: dict[Block, Cells] = {}
        self._seen = 0

    def cells(self, block: Block) -> Cells:
        """For the region's one writer."""
        if block not in self._index():
            text = msgspec.json.encode(block)
            words = -(-len(text) // 8)
            start = self._seen + 2
            self._words[start - 1] = words
            self._bytes[8 * start : 8 * (start + words)] = text.ljust(8 * words)
            # Last, so that a reader never sees half a block.
            self._words[0] = self._seen + 1 + words + sum(series.width for series in block)
        return self._index()[block]

    def __iter__(self) -> Iterator[tuple[Series, Cells]]:
        """A series comes once for each block that holds it."""
        for block, cells in self._index().items():
            start = 0
            for series in block:
                yield series, cells[start : start + series.width]
                start += series.width

    def _index(self) -> dict[Block, Cells]:
        while self._seen < self._words[0]:
            start = self._seen + 2
            first_cell = start + int(self._words[start - 1])
            block = msgspec.json.decode(self._bytes[8 * start : 8 * first_cell], type=Block)
            end = first_cell + sum(series.width for series in block)
            self._blocks[block] = self._words[first_cell:end]
            self._seen = end - 1
        return self._blocks


class CellStore:
    """Every worker's region. `descriptors` are the workers' shared files, of which this process writes number `own`."""

    def __init__(self, descriptors: Sequence[int] = (-1,), own: int = 0) -> None:
        self.regions = [Region(descriptor) for descriptor in descriptors]
        self.own = self.regions[own]

    def cells(self, *series: Series) -> Cells:
        """The cells of these series, side by side. Asking again gives the same cells."""
        return self.own.cells(series)
