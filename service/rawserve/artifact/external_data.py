"""The data file beside a model that outgrew protobuf, checked before ONNX Runtime maps it into memory."""

import hashlib
import os
from pathlib import Path

from rawserve.artifact.errors import ModelError
from rawserve.artifact.manifest import DataFile, stored_manifest


def declared_data(path: Path) -> DataFile | None:
    manifest = stored_manifest(path)
    return None if manifest is None else manifest.data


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
