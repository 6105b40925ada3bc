"""Opening a model file, on a device that can run it."""

import hashlib
import logging
import os
from collections.abc import Mapping
from pathlib import Path

from rawserve.artifact.devices import Device, choose_device
from rawserve.artifact.errors import DeviceError, ModelError
from rawserve.artifact.foreign_data import find_data
from rawserve.artifact.independence import find_dependence
from rawserve.artifact.model import Model
from rawserve.artifact.warm_up import warm_up

log = logging.getLogger("rawserve")

_GPU_REMEDY = "it needs free memory, driver 580 or newer, and a GPU that ONNX Runtime has kernels for"


def load(
    path: str | os.PathLike[str],
    *,
    device: str = "auto",
    threads: int = 0,
    kernels: bool = True,
    check_rows: bool = True,
) -> Model:
    """Open a model file, to score rows in this process exactly as `rawserve serve` does.

    The file is checked and warmed up before it is returned.

    Args:
        path: An ONNX file, from `rawmodel` or from any other tool.
        device: `auto`, `cpu`, `cuda` or `cuda:N`. `auto` takes a GPU if one works, and otherwise the CPU. The others
            never fall back.
        threads: How many threads run the model. `0` means one for each core that the process may use.
        kernels: Whether the CPU looks up and pools with rawserve's own kernels. Without them it runs the file's
            standard nodes, as stock ONNX Runtime does.
        check_rows: Whether to test if one row's answer depends on the other rows of its batch. A model that fails
            the test runs one row at a time.

    Returns:
        The model. Its public methods are `predict` and `answer`, and any thread may call them.

    Raises:
        ModelError: If the file is missing, damaged or cannot be served, or if the device cannot be used.

    Examples:
        >>> import rawserve
        >>> model = rawserve.load("models/demo/demo.onnx", device="cpu")
        >>> [round(score, 3) for score in model.predict([{"country": "DE", "clicked": [17, 99]}])]
        [0.517]
    """
    model = open_warm(Path(path), choose_device(device), threads, kernels, check_rows, {})
    model.version = content_version(model.path)
    return model


def open_warm(
    path: Path, device: Device, threads: int, kernels: bool, check_rows: bool, largest_rows: Mapping[str, int]
) -> Model:
    """Opens, warms up and checks a model, on the CPU if an optional GPU fails.

    `largest_rows` is the batch to warm up with, by provider.

    A full or unsupported GPU fails in many ways, some only in a run. So the GPU is at fault if the CPU does better.
    """

    def open_on(device: Device) -> tuple[Model, str | None]:
        model = Model(path, device, threads, kernels)
        return model, warm_up(model, largest_rows.get(model.device.provider, 1))

    model: Model | None = None
    try:
        model, refusal = open_on(device)
    except ModelError as error:
        if device.card is None:
            raise
        refusal = str(error).removeprefix(f"{path}: ")
    if model is None or (refusal is not None and model.device.card is not None):
        reason = f"cannot use device cuda:{device.card}: {refusal}; {_GPU_REMEDY}"
        on_cpu, cpu_refusal = open_on(Device(None, reason))
        if model is None or cpu_refusal is None:
            if not device.optional:
                raise DeviceError(f"{reason}; or use --device cpu")
            model, refusal = on_cpu, cpu_refusal
    if refusal is not None:
        log.info("%s is not fully warm, because it refuses made-up values: %s", path, refusal)
    if check_rows and (cause := find_dependence(model)):
        model.rows_run_alone = True
        log.warning("%s runs a row at a time, which is slow, because %s (--no-check-rows)", path, cause)
    return model


def content_version(path: Path) -> str:
    """The version of a file that is in no version's folder. The manifest of one of ours has its data's hash already."""
    digest = hashlib.sha256()
    try:
        for part in (path, *filter(Path.is_file, find_data(path).files.values())):
            with part.open("rb") as file:
                hashlib.file_digest(file, lambda: digest)
    except OSError as error:
        raise ModelError(f"{error.filename or path}: {error.strerror}") from None
    return digest.hexdigest()[:12]
