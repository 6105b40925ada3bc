"""GPUs that cannot be used, and memory over many batches. The real CUDA provider runs over stand-in libraries."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from rawserve.artifact.devices import CPU, CUDA, choose_device
from tests.graphs import save_graph, scaled
from tests.placement import events, stand_in_libraries
from tests.server import COMMAND, serve
from tests.wire import Wire, post


@pytest.fixture(scope="module")
def gpu():
    return stand_in_libraries()


@pytest.mark.parametrize(
    ("state", "cause"), [("old", "is for CUDA 12.8"), ("full", "out of memory"), ("unsupported", "no kernel image")]
)
def test_auto_takes_the_cpu_and_says_why_and_cuda_exits_with_a_remedy(gpu, tmp_path, state, cause):
    path, env = save_graph(tmp_path / "m.onnx", scaled(2)), gpu | {"FAKE_CUDA": state}
    with serve(path, env=env) as server:
        (model,) = server.client.get("/models").json()["models"]
        assert (server.predict([{"x": 4}]), model["provider"]) == ([8], "CPUExecutionProvider")
        assert cause in model["provider_reason"]
    for option in ("--device=cuda", "--no-cpu-fallback"):
        command = [*COMMAND, "serve", path, "--port=0", option]
        result = subprocess.run(command, capture_output=True, text=True, timeout=60, env=os.environ | env)
        assert (result.returncode, cause in result.stderr, "--device cpu" in result.stderr) == (1, True, True)


def test_a_host_with_no_driver_takes_the_cpu_even_without_the_fallback(tmp_path):
    if "does not load" not in choose_device("auto").reason:
        pytest.skip("needs a host with no NVIDIA driver")
    with serve(save_graph(tmp_path / "m.onnx", scaled(2)), "--no-cpu-fallback") as server:
        assert server.predict([{"x": 4}]) == [8]


def test_auto_gives_trees_the_cpu_and_other_models_the_gpu(gpu, tmp_path):
    stump = """g (float[B, 1] x) => (float[B, 1] y) { y = ai.onnx.ml.TreeEnsembleRegressor<n_targets = 1,
        nodes_treeids = [0], nodes_nodeids = [0], nodes_featureids = [0], nodes_modes = ["LEAF"], nodes_values = [0.0],
        nodes_truenodeids = [0], nodes_falsenodeids = [0], target_treeids = [0], target_nodeids = [0], target_ids = [0],
        target_weights = [2.0]>(x) }"""
    for name, text in {"a": stump, "b": scaled(2), "c": stump}.items():
        save_graph(tmp_path / f"{name}.onnx", text)
    with serve(tmp_path, "--no-cpu-fallback", "--require-all-models", env=gpu) as server:
        models = server.client.get("/models").json()["models"]
        assert [model["provider"] for model in models] == [CPU, CUDA, CPU]
        assert "TreeEnsembleRegressor" in models[0]["provider_reason"]


def test_damaged_file_is_not_blamed_on_the_gpu(gpu, tmp_path):
    (path := tmp_path / "m.onnx").write_text("damaged")
    result = subprocess.run([*COMMAND, "inspect", path], capture_output=True, text=True, env=os.environ | gpu)
    assert ("not an ONNX file" in result.stderr, "GPU" in result.stderr) == (True, False)


def test_gpu_image_listens_on_every_address_and_finds_a_driver_where_gke_mounts_it(gpu, tmp_path):
    """A folder stands in for the image's root, and holds a stand-in driver."""
    env = dict(re.findall(r"(\w+)=(\S+)", (Path(__file__).parents[3] / "Dockerfile").read_text()))
    assert env["RAWSERVE_HOST"] == "::"
    (mounted := tmp_path / "usr/local/nvidia/lib64").mkdir(parents=True)
    shutil.copy(Path(gpu["LD_LIBRARY_PATH"], "libcuda.so.1"), mounted)
    search = ":".join(f"{tmp_path}{folder}" for folder in env["LD_LIBRARY_PATH"].split(":"))
    command = [sys.executable, "-c", "from rawserve.artifact.devices import count_cards; print(count_cards())"]
    assert subprocess.check_output(command, env=os.environ | {"LD_LIBRARY_PATH": search}) == b"1\n"


def test_gpu_memory_levels_off_as_batches_grow(gpu, tmp_path):
    """One row may hold more values than a batch, and so than the warm-up."""
    text = """g (float[N, 1] x__values, int64[M] x__offsets, float[B] own) => (float[B] y, float[1, 1] __total)
        <int64[2] shape = {1, 4096}> { wide = Expand(x__values, shape) total = ReduceSum(wide)
        __total = Identity(total) y = Identity(own) }"""
    env = gpu | {"FAKE_CUDA_LOG": str(log := tmp_path / "allocations"), "RAWSERVE_CHECK_ROWS": "false"}
    with serve(save_graph(tmp_path / "m.onnx", text), "--device=cuda", "--max-batch-values=4", env=env) as server:
        for length in range(10, 1010, 10):
            server.predict([{"x": [[0]] * length, "own": 1}])
    largest = 1000 * 4096 * 4
    assert largest < sum(size for event, size in events(log) if event == "malloc") < 8 * largest


def test_memory_levels_off_over_many_shapes(tmp_path):
    """Each tensor has a size of its own, so a plan of where they go would be long."""
    chain = " ".join(f"w{at} = Concat<axis = 0>(v{at}, own) v{at + 1} = Neg(w{at})" for at in range(100))
    text = f"""g (float[N] x__values, int64[M] x__offsets, float[B] own) => (float[B] y, float[K] __last) {{
        v0 = Abs(x__values) {chain} __last = Abs(v100) y = Identity(own) }}"""
    with serve(save_graph(tmp_path / "m.onnx", text)) as server, Wire(server) as wire:
        sizes = []
        for length in range(2000, 0, -1):
            wire.send(post({"x": [0] * length, "own": 1}))
            assert wire.read().status == 200
            sizes.append(server.resident_bytes())
        assert sizes[-1] - sizes[200] < 3e6
