import mmap
import re
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

from rawserve.serving import memory

HUGE = 2**21
MADV_COLLAPSE = 25

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


class Region:
    """Memory that Linux lists apart from its neighbours, of which one byte in every `step` is written."""

    def __init__(self, step):
        self.map = mmap.mmap(-1, 6 * HUGE, mmap.MAP_PRIVATE)
        values = np.frombuffer(self.map, np.uint8)
        self.offset = -values.ctypes.data % HUGE + HUGE
        self.start, self.values = values.ctypes.data + self.offset, values[self.offset :][: 3 * HUGE]
        self.map.madvise(mmap.MADV_DONTDUMP, self.offset, 3 * HUGE)
        self.values[::step] = 7

    def bytes(self, kind):
        listed = Path("/proc/self/smaps").read_text()
        return 1024 * int(re.search(rf"^{self.start:x}-.*?^{kind}: +(\d+)", listed, re.MULTILINE | re.DOTALL)[1])


def test_full_memory_moves_to_huge_pages_and_sparse_memory_does_not_grow(monkeypatch, tmp_path):
    try:
        (trial := Region(1)).map.madvise(MADV_COLLAPSE, trial.offset, HUGE)
    except OSError as error:
        pytest.skip(f"this Linux gives no huge page: {error}")
    full, sparse = Region(1), Region(HUGE // 4)
    before = sparse.bytes("Rss")
    monkeypatch.setattr(memory, "_HUGE_PAGES_SETTING", tmp_path / "enabled")
    (tmp_path / "enabled").write_text("always [madvise] never")
    memory.start_using_huge_pages()
    for thread in threading.enumerate():
        if thread.name == "rawserve-pages":
            thread.join()
    assert full.bytes("AnonHugePages") > 0
    assert np.all(full.values == 7)
    assert sparse.bytes("Rss") == before
