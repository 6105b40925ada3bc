"""Handing freed memory back to the system, and keeping the garbage collector's pauses short."""

import ctypes
import gc
import platform
from collections.abc import Iterator
from contextlib import contextmanager

# The options of glibc's `mallopt`.
_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8


def limit_kept_memory() -> None:
    """After one large body, glibc would keep twice its size in each of up to eight arenas a core, for good."""
    if platform.libc_ver()[0] == "glibc":
        for option, value in {_MMAP_THRESHOLD: 2**21, _TRIM_THRESHOLD: 2**22, _ARENA_MAX: 2}.items():
            ctypes.CDLL(None).mallopt(option, value)


def release_memory() -> None:
    """Loading a file frees about its own size in small blocks, which glibc would keep."""
    gc.collect()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


@contextmanager
def sparing_the_collector() -> Iterator[None]:
    """Has it skip what exists now. Waiting requests set off full collections, which would each walk all that."""
    was_frozen = gc.get_freeze_count()
    gc.freeze()
    try:
        yield
    finally:
        if not was_frozen:
            gc.unfreeze()
