"""An ONNX Runtime session on the device that was chosen, and never on another in silence."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import onnxruntime as ort
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidProtobuf

from rawserve import _core
from rawserve.artifact.cpus import usable_cpus
from rawserve.artifact.devices import CPU, CUDA, Device
from rawserve.artifact.errors import DeviceError, ModelError

_NO_LIBRARIES = (
    "a card is present, but the CUDA provider did not start; it needs driver 580 or newer and "
    "NVIDIA's CUDA 13 libraries, which the `cuda` extra installs"
)
_FATAL_ONLY = 4
_RUNTIME_NOISE = re.compile(
    r"^\[ONNXRuntimeError\] : \d+ : \w+ : |\S+\.(?:cc|h|cu):\d+ [^(]*\(.*?\)(?: const)?(?: \[with .*?\])? "
)


class Node(NamedTuple):
    name: str
    operator: str
    provider: str


class _Runtime(ort.InferenceSession):  # type: ignore[misc]
    """Skips the checks in Python that come before every run, which take a tenth of a one-row request's time.

    The native session finds a missing input too, and we use neither `OrtValue` nor a captured graph.
    """

    def _validate_graph_capture_run_api(self, options: object) -> None: ...
    def _validate_input(self, names: object) -> None: ...
    def _validate_ortvalue_ownership(self, values: object) -> None: ...


class Session(NamedTuple):
    runtime: ort.InferenceSession
    device: Device
    nodes: list[Node]


def open_session(path: Path, device: Device, threads: int, kernels: Sequence[str] = ()) -> Session:
    """`threads` of 0 takes one for each core that the process may use.

    On the CPU, the core's kernels take the place of the functions that `kernels` names.
    """
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads or usable_cpus()
    # Its log lines quote input values, and every failure also arrives as an exception.
    options.log_severity_level = _FATAL_ONLY
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    providers: list[Any] = [CPU]
    if device.card is not None:
        # TF32 would move answers in their fourth digit.
        cuda = {"device_id": device.card, "use_tf32": 0, "arena_extend_strategy": "kSameAsRequested"}
        providers.insert(0, (CUDA, cuda))
    try:
        if kernels and device.card is None:
            options.add_session_config_entry("rawserve.kernels", ",".join(kernels))
            options.register_custom_ops_library(_core.__file__)
        runtime = _Runtime(path, options, providers, enable_fallback=False)
    except Exception as error:  # Its exceptions share no base class.
        if isinstance(error, InvalidProtobuf):
            raise ModelError("it is not an ONNX file, or is only part of one") from None
        raise ModelError(f"ONNX Runtime cannot load it: {runtime_message(error)}") from None
    if runtime.get_providers()[0] != device.provider:
        if not device.optional:
            raise DeviceError(f"cannot use device cuda:{device.card}: {_NO_LIBRARIES}; or use --device cpu")
        device = Device(None, _NO_LIBRARIES)
        if kernels:
            del runtime
            return open_session(path, device, threads, kernels)
    nodes = [
        Node(node.name, node.op_type, part.ep_name)
        for part in runtime.get_provider_graph_assignment_info()
        for node in part.get_nodes()
    ]
    return Session(runtime, device, nodes)


def runtime_message(error: Exception) -> str:
    """ONNX Runtime's message on one line, without its status code and C++ signatures."""
    return _RUNTIME_NOISE.sub("", " ".join(str(error).split()))[:500]
