"""Opening a model file for use from Python."""

import hashlib
import os
from pathlib import Path

from rawserve.artifact.devices import choose_device
from rawserve.artifact.errors import ModelError
from rawserve.artifact.model import Model
from rawserve.artifact.warm_up import warm_up


def load(path: str | os.PathLike[str], *, device: str = "auto", threads: int = 0, kernels: bool = True) -> Model:
    """Open a model file for `predict` and `answer`.

    `device` is auto, cpu, cuda or cuda:N, and `threads` of 0 means every core. Without `kernels`, the CPU runs the
    file's standard nodes, as stock ONNX Runtime does.
    """
    model = Model(Path(path), choose_device(device), threads, kernels)
    model.version = content_version(model.path)
    warm_up(model)
    return model


def content_version(path: Path) -> str:
    """The version of a file that is in no version's folder."""
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:12]
    except OSError as error:
        raise ModelError(f"{path}: {error.strerror}") from None
