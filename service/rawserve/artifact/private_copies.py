"""A data file in this process's own memory. A mapped one changes, or vanishes, under the model that is running."""

import mmap
import os
from pathlib import Path

from rawserve.artifact.errors import ModelError
from rawserve.artifact.resources import spare_memory

_CHUNK_BYTES = 2**26


def read_privately(path: Path) -> mmap.mmap:
    """It starts on a page, as the kernels need. Other workers may be loading too, so the room is checked all along."""
    with path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        remedy = "give the service more memory, or pass --map-data to read the file in place"
        cause = f"a copy of its data file {path.name} takes {size / 1e6:,.0f} MB, which are not free"
        no_room = ModelError(f"{cause}; {remedy}")
        try:
            copy = mmap.mmap(-1, max(size, 1), access=mmap.ACCESS_COPY)
        except OSError:
            raise no_room from None
        for start in range(0, size, _CHUNK_BYTES):
            if size - start > spare_memory():
                raise no_room
            file.readinto(memoryview(copy)[start : start + _CHUNK_BYTES])
    return copy
