"""Where ONNX Runtime's real CUDA provider puts each node, over stand-in NVIDIA libraries. No value is computed."""

import json
import os
import shutil
import subprocess
import sys
from collections import Counter
from typing import NamedTuple

import onnxruntime
import pytest

from rawserve.artifact.devices import CUDA
from tests import fake_cuda

# The stand-ins must be found when a process starts.
SCRIPT = """
import json, pathlib, sys
import onnx, onnxruntime
from rawserve.artifact.devices import CUDA, Device
from rawserve.artifact.model import Model
model = Model(pathlib.Path(sys.argv[1]), Device(0, "test"), 1)
options = onnxruntime.SessionOptions()
options.optimized_model_filepath, options.log_severity_level = sys.argv[2], 3
onnxruntime.InferenceSession(sys.argv[1], options, [CUDA])
print(json.dumps([model.nodes, model.kernels, [node.op_type for node in onnx.load(sys.argv[2]).graph.node]]))
"""


class Placement(NamedTuple):
    """Operators by where they run. A copy goes to the GPU in mid-run, and a sync makes the host wait for one back."""

    on_cuda: Counter
    on_cpu: Counter
    copies: int
    syncs: int


def stand_in_libraries(folder):
    """The environment in which a process finds them."""
    if CUDA not in onnxruntime.get_available_providers():
        pytest.skip("needs onnxruntime-gpu")
    if not all(map(shutil.which, ["gcc", "readelf", "nm", "strings"])):
        pytest.skip("needs gcc and binutils")
    if not (libraries := folder / "cuda").exists():
        libraries.mkdir()
        fake_cuda.main(libraries)
    return {"LD_LIBRARY_PATH": str(libraries)}


def place(path, folder):
    command = [sys.executable, "-c", SCRIPT, path, folder / "placed.onnx"]
    printed = subprocess.check_output(command, env=os.environ | stand_in_libraries(folder))
    nodes, kernels, operators = json.loads(printed)
    assert not kernels
    return Placement(
        Counter(operator for _, operator, provider in nodes if provider == CUDA),
        Counter(operator for _, operator, provider in nodes if provider != CUDA),
        operators.count("MemcpyFromHost"),
        operators.count("MemcpyToHost"),
    )
