"""What ONNX Runtime's real CUDA provider asks of a GPU, over stand-in NVIDIA libraries. No value is computed."""

import atexit
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import onnxruntime
import pytest

from rawserve.artifact.devices import CUDA
from tests import fake_cuda

# The stand-ins must be found when a process starts. The model need not answer 0, since its probe is not checked.
SCRIPT = """
import json, os, pathlib, sys
import onnxruntime
from rawserve.artifact.devices import CUDA, Device
from rawserve.artifact.model import Model
from rawserve.signature.reader import Reader
onnxruntime.set_default_logger_severity(3)
model = Model(pathlib.Path(sys.argv[1]), Device(0, "test"), 1, form=sys.argv[2])
for rows, context in json.load(sys.stdin):
    os.truncate(os.environ["FAKE_CUDA_LOG"], 0)
    columns = Reader(model.signature).read_rows(rows or model.manifest.probe.rows, context)
    model.run(model.signature.collate_for_session(columns))
print(json.dumps(model.nodes))
"""


class Trace(NamedTuple):
    """Of one batch: the launches and other work on the device, the copies from the host, and the waits in mid-run."""

    work: int
    copies: int
    syncs: int


class Placement(NamedTuple):
    """Operators by where they run."""

    on_cuda: Counter
    on_cpu: Counter
    trace: Trace


@cache
def stand_in_libraries():
    """The environment for a process. They are loaded first, or it would find the real ones that PyTorch brings."""
    if CUDA not in onnxruntime.get_available_providers():
        pytest.skip("needs onnxruntime-gpu")
    if not all(map(shutil.which, ["gcc", "readelf", "nm", "strings"])):
        pytest.skip("needs gcc and binutils")
    atexit.register(shutil.rmtree, folder := Path(tempfile.mkdtemp(prefix="cuda-")))
    fake_cuda.build(folder)
    return {"LD_LIBRARY_PATH": str(folder), "LD_PRELOAD": " ".join(map(str, folder.glob("*.so.*")))}


def events(log):
    """Takes what the stand-ins have logged since the last call, as pairs of an event and its bytes."""
    lines = log.read_text().splitlines()
    log.write_text("")
    return [(event, int(size)) for event, size in map(str.split, lines)]


def trace_of(log):
    """A copy back makes the host wait too, so a wait is any run of those and syncs that more work follows."""
    names = [event for event, _ in events(log) if event != "malloc"]
    waits = [name in ("sync", "copy_out") for name in names]
    syncs = sum(waited and not waiting for waited, waiting in pairwise(waits))
    return Trace(names.count("work"), names.count("copy_in"), syncs)


def place(path, folder, form="packed", requests=(([{}], None), (None, None))):
    """Runs each request's rows and context, where no rows stands for the probe's. The trace is of the last."""
    env = os.environ | stand_in_libraries() | {"FAKE_CUDA_LOG": str(log := folder / "cuda.log")}
    log.touch()
    command = [sys.executable, "-c", SCRIPT, path, form]
    nodes = json.loads(subprocess.check_output(command, env=env, input=json.dumps(requests), text=True))
    on_cuda = Counter(operator for _, operator, provider in nodes if provider == CUDA)
    return Placement(on_cuda, Counter(operator for _, operator, _ in nodes) - on_cuda, trace_of(log))
