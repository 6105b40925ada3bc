"""Which device a model runs on, and why."""

import contextlib
import ctypes
import io
import re
import sys
from dataclasses import dataclass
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
    """Where a model runs, and why. `card` is None for the CPU. Only a device that `auto` chose is `optional`."""

    card: int | None
    reason: str
    optional: bool = False

    @property
    def provider(self) -> str:
        return CPU if self.card is None else CUDA


def choose_device(name: str, worker: int = 0) -> Device:
    """The device for a `--device` value. Where no card is named, workers take the cards in turn."""
    if not re.fullmatch(DEVICE_PATTERN, name):
        raise DeviceError(f"unknown device {name!r}; use auto, cpu, cuda or cuda:N")
    if name == "cpu":
        return Device(None, "device cpu was asked for")
    try:
        cards = count_cards()
        card = int(name.partition(":")[2] or worker % max(cards, 1))
        if card >= cards:
            raise DeviceError(f"the driver sees {cards} NVIDIA card(s), numbered from 0")
    except DeviceError as error:
        if name == "auto":
            return Device(None, str(error))
        raise DeviceError(f"cannot use device {name}: {error}; {_REMEDY}") from None
    _load_cuda_libraries()
    if name == "auto":
        return Device(card, f"the driver sees {cards} NVIDIA card(s)", optional=True)
    return Device(card, f"device {name} was asked for")


def count_cards() -> int:
    """Asks the driver, because ONNX Runtime lists the CUDA provider whether or not it can run."""
    if CUDA not in ort.get_available_providers():
        raise DeviceError("this ONNX Runtime was built without CUDA (install onnxruntime-gpu in its place)")
    library = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
    try:
        driver = ctypes.CDLL(library)
    except OSError:
        raise DeviceError(f"no NVIDIA driver was found ({library} does not load)") from None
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
