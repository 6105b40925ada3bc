"""The data file beside a model that outgrew protobuf, checked before ONNX Runtime maps it into memory."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from rawserve.artifact.errors import ModelError
from rawserve.artifact.manifest import METADATA_KEY, DataFile, decode_manifest

_METADATA_FIELD, _KEY_FIELD, _VALUE_FIELD = 14, 1, 2
_VARINT, _SIZED = 0, 2
_MOST_FIELDS = 100_000


def declared_data(path: Path) -> DataFile | None:
    """Reads the manifest alone. A file that is not a sound model declares nothing, and fails when it is opened."""
    text = None
    with suppress(OSError, ValueError, ModelError), path.open("rb") as file:
        for field, size in _fields(file, os.fstat(file.fileno()).st_size):
            if field == _METADATA_FIELD:
                entry = {part: file.read(length) for part, length in _fields(file, file.tell() + size)}
                if entry.get(_KEY_FIELD) == METADATA_KEY.encode():
                    text = entry.get(_VALUE_FIELD)
        return decode_manifest(text).data if text else None
    return None


def check_data(folder: Path, data: DataFile) -> None:
    remedy = "copy the one that was exported with the model into the model's folder"
    try:
        with (folder / data.name).open("rb") as file:
            if (size := os.fstat(file.fileno()).st_size) != data.size:
                raise ModelError(
                    f"its data file {data.name} has {size:,} bytes in place of {data.size:,}, so it is cut short or "
                    f"belongs to another model; {remedy}"
                )
            if hashlib.file_digest(file, "sha256").hexdigest() != data.sha256:
                raise ModelError(
                    f"its data file {data.name} has the wrong SHA-256, so it is damaged or belongs to another model; "
                    f"{remedy}"
                )
    except FileNotFoundError:
        raise ModelError(f"its data file {data.name} is missing; {remedy}") from None
    except OSError as error:
        raise ModelError(f"its data file {data.name} cannot be read: {error.strerror}") from None


def _fields(file: BinaryIO, end: int) -> Iterator[tuple[int, int]]:
    """The number and size of each sized field of a protobuf message, with the file at that field's first byte.

    A protobuf library would parse the whole graph on the way to the metadata.
    """
    for _ in range(_MOST_FIELDS):
        if file.tell() >= end:
            return
        field, wire_type = divmod(_varint(file), 8)
        value = _varint(file)
        if wire_type == _SIZED and (after := file.tell() + value) <= end:
            yield field, value
            file.seek(after)
        elif wire_type != _VARINT:
            break
    raise ValueError("not an ONNX model")


def _varint(file: BinaryIO) -> int:
    value = 0
    for shift in range(0, 70, 7):
        (byte,) = file.read(1)
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value
    raise ValueError("not a varint")
