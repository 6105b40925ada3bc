"""The data file beside a model that outgrew protobuf, checked before ONNX Runtime reads it."""

import hashlib
from pathlib import Path

from rawserve.artifact.errors import ModelError
from rawserve.artifact.manifest import DataFile, stored_manifest
from rawserve.artifact.private_copies import read_privately
from rawserve.artifact.session import Weights


def declared_data(path: Path) -> DataFile | None:
    manifest = stored_manifest(path)
    return None if manifest is None else manifest.data


def open_data(folder: Path, data: DataFile, is_mapped: bool) -> Weights:
    """Checks the very bytes that the model will read."""
    remedy = "copy the one that was exported with the model into the model's folder"
    try:
        if (size := (path := folder / data.name).stat().st_size) != data.size:
            raise ModelError(
                f"its data file {data.name} has {size:,} bytes in place of {data.size:,}, so it is cut short or "
                f"belongs to another model; {remedy}"
            )
        copies = {} if is_mapped else {data.name: read_privately(path)}
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256") if is_mapped else hashlib.sha256(copies[data.name])
        if digest.hexdigest() != data.sha256:
            raise ModelError(
                f"its data file {data.name} has the wrong SHA-256, so it is damaged or belongs to another model; "
                f"{remedy}"
            )
        return Weights(copies, folder, in_place=True)
    except FileNotFoundError:
        raise ModelError(f"its data file {data.name} is missing; {remedy}") from None
    except OSError as error:
        raise ModelError(f"its data file {data.name} cannot be read: {error.strerror}") from None
