"""What a batch asks of a GPU, and which form of a model serves there. The real CUDA provider runs over stand-ins."""

import json
import os
import random
import subprocess
from itertools import cycle
from pathlib import Path

import pytest
import torch

import rawmodel as rm
from tests.graphs import save_graph
from tests.placement import events, place, stand_in_libraries, trace_of
from tests.server import COMMAND, serve

IDS, STRINGS, NUMBERS = ([f"{kind}{at}" for at in range(count)] for kind, count in (("id", 8), ("s", 4), ("n", 4)))
LISTS = ["clicked", "bought", "tags"]
CONTEXT = ["id0", "s0", "s1", "n0", *LISTS]
PACKED_KERNEL = "OP_AbsIl"
"""Only the packed graph takes the absolute value of an int64."""


class Clicks(torch.nn.Module):
    """The benchmarks' network. Its answer is always 0, as all those of the stand-ins are."""

    def __init__(self, features):
        super().__init__()
        self.encoder = rm.Encoder(features)
        sizes = [(self.encoder.width, 256), (256, 128), (128, 1)]
        first, second, last = (torch.nn.Linear(*each) for each in sizes)
        torch.nn.init.constant_(last.bias, -1000)
        self.network = torch.nn.Sequential(first, torch.nn.ReLU(), second, torch.nn.ReLU(), last)

    def forward(self, batch):
        return self.network(self.encoder(batch).concat()).sigmoid().squeeze(1)


def make_rows(count):
    draw = random.Random(count)
    return [
        {name: draw.randrange(50) for name in IDS}
        | {name: str(draw.randrange(50)) for name in STRINGS}
        | {name: draw.random() for name in NUMBERS}
        | {name: draw.choices(range(50), k=draw.randrange(20)) for name in LISTS}
        for _ in range(count)
    ]


def export_clicks(path, widths=(16,), bins=0, poolings=("sum",) * 3):
    dims, list_kinds = cycle(widths), (rm.IdList, rm.IdList, rm.CategoryList)
    kinds = {name: rm.Id(dim=next(dims)) for name in IDS} | {name: rm.Category(dim=next(dims)) for name in STRINGS}
    kinds |= {name: rm.Number(bins=bins, dim=8) for name in NUMBERS}
    for name, kind, pooling in zip(LISTS, list_kinds, poolings, strict=True):
        kinds[name] = kind(dim=next(dims), pooling=pooling)
    rm.export(Clicks(rm.Spec(kinds).fit(make_rows(99))), path)
    return path


@pytest.fixture(scope="module")
def clicks(tmp_path_factory):
    return export_clicks(tmp_path_factory.mktemp("clicks") / "clicks.onnx")


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    return export_clicks(tmp_path_factory.mktemp("mixed") / "mixed.onnx", (16, 32), 16, ("mean", "sqrtn", "max"))


@pytest.fixture
def log(tmp_path):
    return tmp_path / "cuda.log"


@pytest.fixture
def gpu(log):
    return stand_in_libraries() | {"FAKE_CUDA_LOG": str(log)}


def described(server):
    (model,) = server.client.get("/models").json()["models"]
    return model


def inspect(path, env, *options):
    command = [*COMMAND, "inspect", path, "--device=cuda", "--json", *options]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | env)


@pytest.mark.parametrize(("name", "most_work"), [("clicks", 30), ("mixed", 50)])
def test_a_request_takes_few_launches_and_copies_and_never_waits_in_mid_run(request, gpu, log, name, most_work):
    whole, *rows = make_rows(501)
    candidates = [{name: value for name, value in row.items() if name not in CONTEXT} for row in rows]
    shortlist = {"context": {name: whole[name] for name in CONTEXT}, "parameters": {"top_k": 20}}
    with serve(request.getfixturevalue(name), "--device=cuda", env=gpu) as server:
        model = described(server)
        assert (model["provider"], model["graph"], model["embeddings"]) == ("CUDAExecutionProvider", "packed", "gpu")
        assert "it runs the packed graph" in server.log
        for instances, beside, count in [(rows[:100], {}, 100), (candidates, shortlist, 20)]:
            events(log)
            assert server.predict(instances, **beside) == [0] * count
            work, copies, syncs = trace_of(log)
            assert (9 < work <= most_work, 0 < copies <= 4, syncs) == (True, True, 0), (work, copies)


def test_a_compiled_file_is_packed_too_and_never_waits_in_mid_run(clicks, tmp_path):
    whole, *rows = make_rows(51)
    items = [
        {name: value for name, value in row.items() if name not in CONTEXT} | {"sku": at} for at, row in enumerate(rows)
    ]
    rm.compile(clicks, out := tmp_path / "compiled.onnx", context=CONTEXT, catalogue=items, key="sku")
    request = [{"sku": at} for at in range(60)], {name: whole[name] for name in CONTEXT}
    placed = place(out, tmp_path, requests=[request] * 2)
    assert not placed.on_cpu.keys() & {"LabelEncoder", "ScatterElements", "Gemm"}
    assert (placed.trace.syncs, placed.trace.copies) == (0, 5), placed.trace


def test_the_remap_the_tables_and_the_pooling_are_on_the_gpu(every_kind_path, tmp_path):
    placed = place(every_kind_path, tmp_path)
    assert (placed.on_cuda["LabelEncoder"], placed.on_cuda["ScatterElements"]) == (1, 3)
    assert not placed.on_cpu.keys() & {"LabelEncoder", "ScatterElements", "Gemm", "Split"}
    assert placed.trace[1:] == (3, 0)


def test_the_trace_sees_the_waits_of_an_older_files_own_nodes(tmp_path):
    fixtures = Path(__file__).parents[2] / "fixtures"
    assert place(fixtures / "format-1.onnx", tmp_path, "file").trace.syncs == 3
    assert place(fixtures / "format-2.onnx", tmp_path).trace.syncs == 0


def test_the_files_own_nodes_serve_if_the_packed_graph_is_wrong(clicks, gpu):
    with serve(clicks, "--device=cuda", env=gpu | {"FAKE_CUDA_WRONG": PACKED_KERNEL}) as server:
        model = described(server)
        assert (model["graph"], server.predict(make_rows(3))) == ("file", [0] * 3)
        assert "the packed graph failed: output 'output' does not reproduce" in model["graph_reason"]
        assert any("WARNING" in line and model["graph_reason"] in line for line in server.log.splitlines())


def test_a_model_with_no_float_output_is_checked_against_the_cpu(gpu, tmp_path):
    class Choice(Clicks):
        def forward(self, batch):
            return (super().forward(batch) > 0.5).long()

    rm.export(Choice(rm.Spec({"id0": rm.Id()}).fit(make_rows(9))), path := tmp_path / "choice.onnx")
    envs = gpu, gpu | {"FAKE_CUDA_WRONG": PACKED_KERNEL}
    assert [json.loads(inspect(path, env).stdout)["graph"] for env in envs] == ["packed", "file"]


def test_the_files_own_nodes_serve_without_kernels_or_the_cuda_extra(clicks, gpu, tmp_path):
    with serve(clicks, "--device=cuda", "--no-kernels", env=gpu) as server:
        assert described(server)["graph"] == "file"
    (tmp_path / "onnx_ir.py").write_text("raise ModuleNotFoundError(name='onnx_ir')")
    model = json.loads(inspect(clicks, gpu | {"PYTHONPATH": str(tmp_path)}).stdout)
    assert (model["graph"], "needs onnx_ir, which the `cuda` extra installs" in model["graph_reason"]) == ("file", True)


def test_tables_that_do_not_fit_stay_on_the_host(gpu, log, tmp_path):
    """One is read by a function, and one by the nodes of a learnt pooling. Each is larger than the GPU."""
    large = {"dim": 16, "buckets": 500_000}
    spec = rm.Spec({"id0": rm.Id(**large), "clicked": rm.IdList(pooling="attention", max_length=4, **large)})
    rm.export(Clicks(spec.fit([{"id0": 1, "clicked": [1]}])), path := tmp_path / "large.onnx")
    small = gpu | {"FAKE_CUDA_BYTES": str(30_000_000)}
    with serve(path, "--device=cuda", "--max-batch-rows=512", env=small) as server:
        model = described(server)
        assert (model["provider"], model["embeddings"]) == ("CUDAExecutionProvider", "cpu")
        assert (model["graph_reason"] in server.log, "no room" in model["graph_reason"]) == (True, True)
        assert server.predict([{"id0": 5, "clicked": [1, 2]}]) == [0]
    refused = inspect(path, small, "--embeddings=gpu")
    assert (refused.returncode, "out of memory" in refused.stderr, "--embeddings" in refused.stderr) == (1, True, True)
    events(log)
    assert json.loads(inspect(path, gpu, "--embeddings=cpu").stdout)["embeddings"] == "cpu"
    assert sum(size for event, size in events(log) if event == "malloc") < 30_000_000


def test_with_the_embeddings_on_the_cpu_the_gpu_gets_only_the_network(mixed, tmp_path):
    placed = place(mixed, tmp_path, "host_tables")
    assert not placed.on_cuda.keys() & {"LabelEncoder", "Gather", "ScatterElements"}
    assert placed.trace[1:] == (1, 0)


@pytest.mark.parametrize("memory", [None, 150_000_000])
def test_once_it_is_ready_no_legal_batch_needs_more_of_the_gpu(mixed, gpu, log, memory):
    """A GPU with little memory gets smaller batches."""
    env = gpu | ({"FAKE_CUDA_BYTES": str(memory)} if memory else {})
    with serve(mixed, "--device=cuda", "--max-batch-values=400000", env=env) as server:
        assert described(server)["graph"] == "packed"
        assert ("batches of at most" in server.log) == bool(memory)
        events(log)
        for name in LISTS:
            for count, length in [(4096, 78), (20, 19_900), (5000, 1)]:
                assert server.predict([{name: [1] * length}] * count) == [0] * count
        context = {name: [1] * 65_000 for name in LISTS[:2]}
        assert server.predict([{"tags": [1] * 3900}] * 100, context=context) == [0] * 100
        assert "malloc" not in dict(events(log))


def test_a_graph_that_fails_at_the_most_rows_does_not_load(gpu, tmp_path):
    text = "g (float[B] x) => (float[B] y) <int64[1] start = {0}, int64[1] end = {128}> { y = Slice(x, start, end) }"
    refused = inspect(save_graph(tmp_path / "m.onnx", text), gpu)
    assert (refused.returncode, "its first axis must be the rows" in refused.stderr) == (1, True)
