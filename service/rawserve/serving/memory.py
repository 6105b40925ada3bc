"""Handing freed memory back to the system, and making what is kept quick to read."""

import ctypes
import gc
import platform
import threading
from contextlib import suppress
from pathlib import Path

from rawserve._core import use_huge_pages_where_full

# The options of glibc's `mallopt`.
_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8
_HUGE_PAGES_SETTING = Path("/sys/kernel/mm/transparent_hugepage/enabled")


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


def start_using_huge_pages() -> None:
    """The kernels put their own tables on huge pages. Those of a graph that runs without them could be anywhere.

    It has a thread that nothing waits for, so it delays no start, rollback or exit.
    """
    with suppress(OSError):  # Another system, or a sandbox.
        if "[never]" not in _HUGE_PAGES_SETTING.read_text():
            threading.Thread(target=use_huge_pages_where_full, name="rawserve-pages", daemon=True).start()
