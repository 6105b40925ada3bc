"""What the readers doubted, gathered over a source's chunks."""

from collections.abc import Iterator
from itertools import islice

from rawmodel.readers.chunks import Chunk

_MOST_SHOWN = 4


class Doubts:
    """Each one once. Every part of a folder may have the same fault, so only the first few are shown."""

    def __init__(self) -> None:
        self._all: dict[str, None] = {}

    def add(self, chunk: Chunk) -> None:
        self._all |= dict.fromkeys(chunk.doubts)

    def __iter__(self) -> Iterator[str]:
        yield from islice(self._all, _MOST_SHOWN)
        if (more := len(self._all) - _MOST_SHOWN) > 0:
            yield f"other files have {more:,} more such line(s)"
