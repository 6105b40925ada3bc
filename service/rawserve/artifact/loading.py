"""Opening a model file, on a device that can run it."""

import hashlib
import logging
import os
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import NamedTuple

from rawserve.artifact.devices import CPU, CUDA, Device, choose_device
from rawserve.artifact.errors import DeviceError, ModelError
from rawserve.artifact.external_data import find_data
from rawserve.artifact.independence import find_dependence
from rawserve.artifact.model import Model
from rawserve.artifact.placement import Opened, open_on_gpu
from rawserve.artifact.repairs.guards import conversion_warning
from rawserve.artifact.shared_memory import SharedMemory
from rawserve.artifact.warm_up import warm_up
from rawserve.artifact.workload import reason_for_cpu
from rawserve.signature.cutting import ONE_ROW, BatchLimits

log = logging.getLogger("rawserve")

_GPU_REMEDY = (
    "it needs driver 580 or newer, a GPU that ONNX Runtime has kernels for, and free memory, "
    "of which --embeddings cpu needs least"
)


class LoadOptions(NamedTuple):
    """`load`'s arguments of these names, and by provider the `limits` of the batches that the model will get.

    One of several workers keeps the tables in `shared` memory.
    """

    device: Device
    threads: int = 0
    kernels: bool = True
    check_rows: bool = True
    map_data: bool = False
    limits: Mapping[str, BatchLimits] = {}
    shared: SharedMemory | None = None


def load(
    path: str | os.PathLike[str],
    *,
    device: str = "auto",
    embeddings: str = "auto",
    threads: int = 0,
    kernels: bool = True,
    check_rows: bool = True,
    map_data: bool = False,
) -> Model:
    """Open a model file, to score rows in this process exactly as `rawserve serve` does.

    The file is checked and warmed up before it is returned.

    Args:
        path: An ONNX file, from `rawmodel` or from any other tool.
        device: `auto`, `cpu`, `cuda` or `cuda:N`. `auto` takes a GPU if one works, and otherwise the CPU. The others
            never fall back.
        embeddings: On a GPU, where the tables are: `gpu`, or `cpu` for tables that do not fit. `auto` is `gpu` where
            they fit.
        threads: How many threads run the model. `0` means one for each core that the process may use.
        kernels: Whether to look up and pool with rawserve's own kernels, or on a GPU with its packed graph. Without
            them the file's standard nodes run, as in stock ONNX Runtime.
        check_rows: Whether to test if one row's answer depends on the other rows of its batch. A model that fails
            the test runs one row at a time.
        map_data: Whether to read a large model's data file in place, for tables past memory. It must then never be
            written to. By default the model has a copy in memory.

    Returns:
        The model. Its public methods are `predict`, `answer` and `retrieve`, and any thread may call them.

    Raises:
        ModelError: If the file is missing, damaged or cannot be served, or if the device cannot be used.

    Examples:
        >>> import rawserve
        >>> model = rawserve.load("models/demo/demo.onnx", device="cpu")
        >>> [round(score, 3) for score in model.predict([{"country": "DE", "clicked": [17, 99]}])]
        [0.505]
    """
    options = LoadOptions(choose_device(device, embeddings=embeddings), threads, kernels, check_rows, map_data)
    model = open_warm(Path(path), options)
    model.version = content_version(model.path)
    return model


def open_warm(path: Path, options: LoadOptions) -> Model:
    """Opens, warms up and checks a model, on the CPU if an optional GPU fails.

    A full or unsupported GPU fails in many ways, some only in a run. So the GPU is at fault if the CPU does better.
    """
    device, threads, kernels, check_rows, map_data, limits, shared = options
    make = partial(Model, path, threads=threads, kernels=kernels, map_data=map_data, shared=shared)

    def open_on(device: Device) -> Opened:
        if device.card is not None:
            return open_on_gpu(path, make, device, kernels, limits.get(CUDA, BatchLimits()))
        model = make(device)
        return model, warm_up(model, limits.get(CPU, ONE_ROW).max_rows)

    if device.is_auto and (reason := reason_for_cpu(path)):
        device = Device(None, reason, is_auto=True)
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
                raise DeviceError(f"{path}: {reason}; or use --device cpu")
            log.warning("%s runs on the CPU: %s", path, reason)
            model, refusal = on_cpu, cpu_refusal
    if refusal is not None:
        log.info("%s is not fully warm, because it refuses made-up values: %s", path, refusal)
    if model.manifest.checked_rows == 0:
        log.warning("%s was wrapped with no check, so its preprocessing is unverified", path)
    if warning := conversion_warning(node.name for node in model.nodes):
        log.warning("%s: %s", path, warning)
    if model.takes_one_row:
        log.warning("%s runs a row at a time, which is slow; export it with a dynamic first axis, in place of 1", path)
    elif check_rows and (cause := find_dependence(model)):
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
