"""Handing freed memory back to the system."""

import ctypes
import gc
import platform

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
