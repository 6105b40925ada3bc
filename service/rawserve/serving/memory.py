"""Handing freed memory back to the system."""

import ctypes
import gc
import platform


def release_memory() -> None:
    """Loading a file frees about its own size in small blocks, which glibc would keep."""
    gc.collect()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
