"""The prediction log's files. One that ends in `.jsonl` is whole, and is never written again."""

import logging
import mmap
import os
import secrets
import sys
import time
from contextlib import suppress
from pathlib import Path

from rawserve.settings import SettingsError

if sys.platform != "win32":
    import fcntl

log = logging.getLogger("rawserve")

_OPEN, _WHOLE = ".jsonl-open", ".jsonl"
_MOST_NAME_CHARS = 50
_SKIPPED_STARTS = "._~"
"""Readers of a folder, ours too, pass over a file whose name starts with one of these."""


def prepare_folder(folder: Path) -> None:
    """Checks that a file can be made there, and finishes the files of processes that were killed."""
    try:
        LogFile(folder, "check").finish()
    except OSError as error:
        cause = "it is not a folder" if isinstance(error, FileExistsError) else error.strerror
        raise SettingsError(f"cannot write to --prediction-log {folder}: {cause}") from None
    for path in folder.glob(f".*{_OPEN}"):
        with suppress(OSError, ValueError), path.open("r+b", buffering=0) as file:  # An empty one may be a moment old.
            _lock(file.fileno())
            with mmap.mmap(file.fileno(), 0) as content:
                whole = content.rfind(b"\n") + 1
            file.truncate(whole)
            _publish(path, whole)
            log.info("finished the prediction log's file %s, which a process left open", path)


class LogFile:
    """One file that is being written.

    Hidden while it is open, and locked, which tells it from one whose process has died. Only we may read it.
    """

    def __init__(self, folder: Path, model: str) -> None:
        self.opened_at, self.size = time.monotonic(), 0
        began = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        self._path = (
            folder / f".{model.lstrip(_SKIPPED_STARTS)[:_MOST_NAME_CHARS]}-{began}-{secrets.token_hex(6)}{_OPEN}"
        )
        folder.mkdir(0o700, parents=True, exist_ok=True)
        self._file = open(self._path, "xb", 0, opener=lambda path, flags: os.open(path, flags, 0o600))  # noqa: SIM115
        _lock(self._file.fileno(), wait=True)

    def write(self, lines: bytes) -> None:
        """All of them or, with an `OSError`, none."""
        try:
            rest = memoryview(lines)
            while rest:
                rest = rest[self._file.write(rest) :]
        except OSError:
            self._file.truncate(self._file.seek(self.size))
            raise
        self.size += len(lines)

    def finish(self) -> None:
        with self._file:
            if self.size:
                os.fsync(self._file.fileno())
            if sys.platform == "win32":  # There, an open file cannot be renamed.
                self._file.close()
            _publish(self._path, self.size)


def _publish(path: Path, size: int) -> None:
    if size:
        path.rename(path.with_name(path.name[1:]).with_suffix(_WHOLE))
    else:
        path.unlink()


def _lock(descriptor: int, wait: bool = False) -> None:
    if sys.platform != "win32":
        fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
