"""Which device a model runs on, and why."""

import contextlib
import ctypes
import io
import re
import sys
from dataclasses import dataclass, replace
from functools import cache

import onnxruntime as ort

from rawserve.artifact.errors import DeviceError

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
DEVICE_PATTERN = r"^(auto|cpu|cuda(:[0-9]{1,3})?)$"
_ERRORS_ONLY = 3
_LEAST_CUDA = 13_000
_REMEDY = "in a container pass --gpus all, or use --device cpu"


@dataclass(frozen=True)
class Device:
    """Where a model runs, and why. `card` is None for the CPU.

    A GPU that `auto` chose `is_auto`, and leaves to the CPU the models that it could not help. If it is `optional` too,
    the CPU takes its place when it does not work. `embeddings` says where a GPU's models keep their tables.
    """

    card: int | None
    reason: str
    optional: bool = False
    is_auto: bool = False
    embeddings: str = "auto"

    @property
    def provider(self) -> str:
        return CPU if self.card is None else CUDA

    def after(self, used: "Device") -> "Device":
        """The device for later loads, which may not move to another provider. Trees on the CPU decide nothing."""
        return self if used.card is None and used.is_auto else replace(used, optional=False)


class _NoDriverError(DeviceError):
    """This host, or this build of ONNX Runtime, was never meant for a GPU."""


def choose_device(name: str, worker: int = 0, embeddings: str = "auto", cpu_fallback: bool = True) -> Device:
    """The device for a `--device` value. Where no card is named, workers take the cards in turn.

    Without `cpu_fallback`, `auto` takes the CPU only on a host that has no NVIDIA driver.
    """
    if not re.fullmatch(DEVICE_PATTERN, str(name)):
        raise DeviceError(f"unknown device {name!r}; use auto, cpu, cuda or cuda:N")
    if embeddings not in ("auto", "gpu", "cpu"):
        raise DeviceError(f"unknown place {embeddings!r} for the embeddings; use auto, gpu or cpu")
    if name == "cpu":
        return Device(None, "device cpu was asked for")
    is_auto = name == "auto"
    try:
        cards = count_cards()
        card = int(name.partition(":")[2] or worker % max(cards, 1))
        if card >= cards:
            raise DeviceError(f"the driver sees {cards} NVIDIA card(s), numbered from 0")
    except DeviceError as error:
        if is_auto and (cpu_fallback or isinstance(error, _NoDriverError)):
            return Device(None, str(error))
        raise DeviceError(f"cannot use {'the GPU' if is_auto else f'device {name}'}: {error}; {_REMEDY}") from None
    _load_cuda_libraries()
    reason = f"the driver sees {cards} NVIDIA card(s)" if is_auto else f"device {name} was asked for"
    return Device(card, reason, is_auto and cpu_fallback, is_auto, embeddings)


def count_cards() -> int:
    """Asks the driver, because ONNX Runtime lists the CUDA provider whether or not it can run."""
    if CUDA not in ort.get_available_providers():
        raise _NoDriverError("this ONNX Runtime was built without CUDA (install onnxruntime-gpu in its place)")
    library = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
    try:
        driver = ctypes.CDLL(library)
    except OSError:
        raise _NoDriverError(f"no NVIDIA driver was found ({library} does not load)") from None
    count, version = ctypes.c_int(), ctypes.c_int()
    if not driver.cuDriverGetVersion(ctypes.byref(version)) and version.value < _LEAST_CUDA:
        found = f"{version.value // 1000}.{version.value % 1000 // 10}"
        raise DeviceError(f"the NVIDIA driver is for CUDA {found}, and CUDA 13 needs driver 580 or newer; upgrade it")
    if code := driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)):
        raise DeviceError(f"the NVIDIA driver found no usable card (CUDA error {code})")
    return count.value


@cache
def _load_cuda_libraries() -> None:
    ort.set_default_logger_severity(_ERRORS_ONLY)  # Each CUDA session would warn that it is no plugin.
    # It prints a line for each library that it misses. Opening the session reports the outcome.
    with contextlib.redirect_stdout(io.StringIO()):
        ort.preload_dlls()
