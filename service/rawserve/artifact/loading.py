"""Opening a model file for use from Python."""

import os
from pathlib import Path

from rawserve.artifact.devices import choose_device
from rawserve.artifact.model import Model
from rawserve.artifact.warm_up import warm_up


def load(path: str | os.PathLike[str], *, device: str = "auto", threads: int = 0) -> Model:
    """Open a model file for `predict`. `device` is auto, cpu, cuda or cuda:N; `threads` of 0 means every core."""
    model = Model(Path(path), choose_device(device), threads)
    warm_up(model)
    return model
