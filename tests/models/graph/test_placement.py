"""Where ONNX Runtime's real CUDA provider puts each node, over stand-in NVIDIA libraries. No value is computed."""

import json
import os
import shutil
import subprocess
import sys

import onnx
import onnxruntime
import pytest

from rawserve.artifact.devices import CUDA
from tests import fake_cuda

LIST_NODES = """
import json, pathlib, sys
from rawserve.artifact.devices import Device
from rawserve.artifact.session import open_session
print(json.dumps(open_session(pathlib.Path(sys.argv[1]), Device(0, "test"), 1).nodes))
"""


@pytest.mark.skipif(CUDA not in onnxruntime.get_available_providers(), reason="needs onnxruntime-gpu")
@pytest.mark.skipif(not all(map(shutil.which, ["gcc", "readelf", "nm", "strings"])), reason="needs gcc and binutils")
def test_only_string_remaps_stay_on_the_cpu(every_kind_path, tmp_path):
    fake_cuda.main(tmp_path)
    environment = {**os.environ, "LD_LIBRARY_PATH": str(tmp_path)}
    nodes = json.loads(subprocess.check_output([sys.executable, "-c", LIST_NODES, every_kind_path], env=environment))
    graph = onnx.load(every_kind_path).graph
    strings = {value.name for value in graph.input if value.type.tensor_type.elem_type == onnx.TensorProto.STRING}
    string_remaps = {node.name for node in graph.node if strings.intersection(node.input)}
    assert len(string_remaps) == 4
    assert {name for name, _, provider in nodes if provider != CUDA} == string_remaps
    on_cuda = {operator for _, operator, provider in nodes if provider == CUDA}
    assert on_cuda >= {"LabelEncoder", "Gather", "ReduceSum", "ReduceMax", "ScatterElements"}
