"""An ONNX Runtime session on the device that was chosen, and never on another in silence."""

import re
from collections.abc import Sequence
from contextvars import ContextVar
from pathlib import Path
from typing import Any, NamedTuple

import onnxruntime as ort
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidProtobuf

from rawserve import _core
from rawserve.artifact.devices import CPU, CUDA, Device
from rawserve.artifact.errors import ModelError, OutOfMemoryError
from rawserve.artifact.external_data import Weights, private_copy
from rawserve.artifact.repairs.apply import repaired
from rawserve.artifact.resources import usable_cpus

_NO_LIBRARIES = (
    "the CUDA provider did not start; NVIDIA's CUDA 13 libraries may be missing, which the `cuda` extra installs"
)
_NO_MEMORY = re.compile("bad_alloc|bad allocation|Failed to allocate memory|out of memory|ALLOC_FAILED")
_FATAL_ONLY = 4
_RUNTIME_NOISE = re.compile(
    r"^\[ONNXRuntimeError\] : \d+ : \w+ : |\S+\.(?:cc|h|cu):\d+ [^(]*\(.*?\)(?: const)?(?: \[with .*?\])? "
)
RUN_OPTIONS: ContextVar[ort.RunOptions | None] = ContextVar("run options", default=None)
"""Those of every run on this thread."""


class Node(NamedTuple):
    name: str
    operator: str
    provider: str


class Session(NamedTuple):
    """`weights` are those that it reads in place, and so must be kept for as long as it runs."""

    runtime: ort.InferenceSession
    nodes: list[Node]
    weights: Weights | None


class RunStopper:
    """Makes a thread's run, and all of its later ones, fail. Another thread uses it on a graph that never returns."""

    def __init__(self) -> None:
        self._options = ort.RunOptions()

    @property
    def is_stopped(self) -> bool:
        return bool(self._options.terminate)

    def cover_this_thread(self) -> None:
        RUN_OPTIONS.set(self._options)

    def stop(self) -> None:
        self._options.terminate = True


def open_session(path: Path, device: Device, threads: int) -> Session:
    """Loads a file that has no data file of ours into ONNX Runtime, with none of our kernels."""
    with private_copy(path, device) as copy:
        return start_session(copy.graph, device, threads, (), copy.weights)


def start_session(
    graph: Path | bytes, device: Device, threads: int, kernels: Sequence[str], weights: Weights
) -> Session:
    """`threads` of 0 takes one for each core that the process may use.

    On the CPU, the core's kernels take the place of the functions that `kernels` names.
    """
    options = _options(threads)
    folder = graph.parent if isinstance(graph, Path) else weights.folder
    graph = repaired(graph)
    providers: list[Any] = [CPU]
    if device.card is not None:
        # TF32 would move answers in their fourth digit.
        providers.insert(0, (CUDA, {"device_id": device.card, "use_tf32": 0}))
        # The arena grows by doubling, which keeps it level as batches grow, but would round the weights up too.
        options.add_session_config_entry("session.use_device_allocator_for_initializers", "1")
    try:
        if kernels and device.card is None:
            options.add_session_config_entry("rawserve.kernels", ",".join(kernels))
            options.register_custom_ops_library(_core.__file__)
        if contents := weights.contents:
            sizes = list(map(len, contents.values()))
            options.add_external_initializers_from_files_in_memory([*contents], [*contents.values()], sizes)
        if weights.in_place:
            options.add_session_config_entry("session.use_external_initializer_file_buffers_directly", "1")
        if folder is not None and isinstance(graph, bytes):
            options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(folder))
        runtime = ort.InferenceSession(graph, options, providers, enable_fallback=False)
    except Exception as error:  # Its exceptions share no base class.
        if isinstance(error, InvalidProtobuf):
            raise ModelError("it is not an ONNX file, or is only part of one") from None
        kind = OutOfMemoryError if _lacks_memory(error) else ModelError
        raise kind(f"ONNX Runtime cannot load it: {runtime_message(error)}") from None
    if runtime.get_providers()[0] != device.provider:
        raise ModelError(_NO_LIBRARIES)
    nodes = [
        Node(node.name, node.op_type, part.ep_name)
        for part in runtime.get_provider_graph_assignment_info()
        for node in part.get_nodes()
    ]
    return Session(runtime, nodes, weights if weights.in_place else None)


def _options(threads: int) -> ort.SessionOptions:
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads or usable_cpus()
    # Its log lines quote input values, and every failure also arrives as an exception.
    options.log_severity_level = _FATAL_ONLY
    # It would keep a plan for every shape that it has seen, for ever.
    options.enable_mem_pattern = False
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    return options


def _lacks_memory(error: Exception) -> bool:
    return isinstance(error, MemoryError) or bool(_NO_MEMORY.search(str(error)))


def run_error(error: Exception) -> ModelError:
    if _lacks_memory(error):
        return OutOfMemoryError()
    return ModelError(f"the model failed: {runtime_message(error)}")


def runtime_message(error: Exception) -> str:
    """ONNX Runtime's message on one line, without its status code and C++ signatures."""
    return _RUNTIME_NOISE.sub("", " ".join(str(error).split()))[:500]
