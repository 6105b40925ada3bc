"""The checksum at the end of a model file, which shows damage that still parses, such as a zeroed part of a table.

It is a metadata entry that holds how many bytes come before it, and their SHA-256. A tool that saves the model again
moves the entry or changes that number, and such a file loads as one with no checksum does.
"""

import hashlib
import os
from pathlib import Path
from typing import BinaryIO

from rawserve.artifact.errors import ModelError
from rawserve.artifact.protobuf import metadata_entry

CHECKSUM_KEY = "rawserve.sha256"
_DIGITS = 64


def _entry(size: int, digest: str) -> bytes:
    return metadata_entry(CHECKSUM_KEY, f"{size:020}:{digest}")


def _digest(file: BinaryIO, size: int) -> str:
    digest = hashlib.sha256()
    file.seek(0)
    while chunk := file.read(min(size - file.tell(), 2**20)):
        digest.update(chunk)
    return digest.hexdigest()


def append_checksum(path: Path) -> None:
    with path.open("r+b") as file:
        size = os.fstat(file.fileno()).st_size
        file.write(_entry(size, _digest(file, size)))


def verify_checksum(path: Path) -> None:
    with path.open("rb") as file:
        size = max(os.fstat(file.fileno()).st_size - len(_entry(0, "0" * _DIGITS)), 0)
        file.seek(size)
        stored = file.read()
        if stored[:-_DIGITS] == _entry(size, "0" * _DIGITS)[:-_DIGITS] and stored != _entry(size, _digest(file, size)):
            raise ModelError(
                "it does not match its checksum, so it is damaged; copy it again "
                f"(if you changed it on purpose, delete its metadata key {CHECKSUM_KEY})"
            )
