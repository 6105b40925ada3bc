"""Handing freed memory back to the system, and making what is kept quick to read."""

import ctypes
import gc
import platform

from rawserve._core import use_huge_pages_where_full

# The options of glibc's `mallopt`.
_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8


def limit_kept_memory() -> None:
    """After one large body, glibc would keep twice its size in each of up to eight arenas a core, for good."""
    if platform.libc_ver()[0] == "glibc":
        for option, value in {_MMAP_THRESHOLD: 2**21, _TRIM_THRESHOLD: 2**22, _ARENA_MAX: 2}.items():
            ctypes.CDLL(None).mallopt(option, value)


def settle_memory() -> None:
    """For after a load, which frees about the file's own size in small blocks that glibc would keep.

    The kernels put their own tables on huge pages. Those of a graph that runs without them could be anywhere.
    """
    gc.collect()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
    use_huge_pages_where_full()
