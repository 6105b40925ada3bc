"""The data file beside a model that outgrew protobuf, checked before ONNX Runtime maps it into memory."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

from rawserve.artifact.errors import ModelError
from rawserve.artifact.manifest import METADATA_KEY, DataFile, decode_manifest
from rawserve.artifact.protobuf import open_model

_METADATA_FIELD, _KEY_FIELD, _VALUE_FIELD = 14, 1, 2


def declared_data(path: Path) -> DataFile | None:
    """Reads the manifest alone. A file that is not a sound model declares nothing, and fails when it is opened."""
    with suppress(OSError, ValueError, ModelError), open_model(path) as model:
        for entry in reversed([*model.messages(_METADATA_FIELD)]):
            if [key.read() for key in entry.spans[_KEY_FIELD]] == [METADATA_KEY.encode()]:
                return decode_manifest("".join(entry.strings(_VALUE_FIELD))).data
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
