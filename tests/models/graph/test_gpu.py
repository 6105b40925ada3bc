"""CUDA's values against the CPU's, for the file and for PyTorch."""

import copy

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

import rawmodel as rm
import rawserve
from rawserve.artifact.devices import CUDA
from rawserve.signature.reader import Reader
from tests.models.networks import EDGE_IDS, EDGE_KEYS, POOLINGS, assert_same, by_name, make_rows, pytorch_answers

pytestmark = pytest.mark.gpu
needs_torch_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA build of PyTorch")

BATCHES = {
    **{f"{count} rows": make_rows(count, seed=count) for count in (1, 3, 257, 1000)},
    "one empty row": [{}],
    "all empty": [{}] * 3,
    "edge ids": [{"user": value, **dict.fromkeys(POOLINGS, (value,))} for value in EDGE_IDS],
    "edge numbers": [{"age": x, "price": x} for x in (0, -0.0, 20, 20.5, 2**24, -(2**24), 3e38, -3e38, 1e-30, None)],
    "one long bag": [dict.fromkeys(POOLINGS, bag) for bag in ([], EDGE_KEYS * 12, [0], [])],
}


@pytest.fixture(scope="module")
def on_cuda(every_kind_path):
    return rawserve.load(every_kind_path, device="cuda")


@pytest.fixture(scope="module")
def cuda_model(every_kind_model):
    return copy.deepcopy(every_kind_model).cuda()


def test_only_string_remaps_stay_on_the_cpu(on_cuda):
    assert on_cuda.device.provider == CUDA
    assert [node.operator for node in on_cuda.nodes if node.provider != CUDA] == ["LabelEncoder"] * 4


@pytest.mark.parametrize("name", BATCHES)
def test_the_file_gives_the_cpus_answers_and_unknown_counts(on_cuda, every_kind_file, name):
    rows = BATCHES[name]
    assert_same(by_name(on_cuda.predict(rows)), by_name(every_kind_file.predict(rows)), 1e-4)
    batch = on_cuda.signature.collate(Reader(on_cuda.signature).read_rows(rows))
    assert on_cuda.run(batch).unknown == every_kind_file.run(batch).unknown


def test_the_file_pools_huge_bags_as_the_cpu_does(on_cuda, every_kind_file):
    bags = [np.random.default_rng(size).choice(EDGE_IDS, size).tolist() for size in (30_000, 0, 19_999, 1)]
    rows = [{"mean": bag, "max": bag} for bag in bags]
    assert_same(by_name(on_cuda.predict(rows)), by_name(every_kind_file.predict(rows)), 1e-3)


@needs_torch_cuda
def test_lookup_equals_a_dict_and_never_waits_for_the_device():
    lookup, ids = rm.Lookup(EDGE_KEYS).cuda(), torch.tensor(EDGE_IDS).cuda()
    torch.cuda.set_sync_debug_mode("error")
    try:
        found = lookup(ids)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    rows = {key: row for row, key in enumerate(EDGE_KEYS, 1)}
    assert found.is_cuda
    assert found.tolist() == [rows.get(value, 0) for value in EDGE_IDS]


@needs_torch_cuda
@pytest.mark.parametrize("name", BATCHES)
def test_the_encoder_gives_the_cpus_answers(cuda_model, every_kind_model, name):
    rows = BATCHES[name]
    assert_same(pytorch_answers(cuda_model, rows, "cuda"), pytorch_answers(every_kind_model, rows), 1e-4)


@needs_torch_cuda
@pytest.mark.parametrize("name", ["257 rows", "all empty"])
def test_a_pinned_batch_trains(cuda_model, name):
    model, rows = copy.deepcopy(cuda_model).train(), BATCHES[name]
    (batch,) = DataLoader(rows, len(rows), collate_fn=model.encoder.features.collate, pin_memory=True)
    assert batch["user"].is_pinned()
    model(batch.to("cuda", non_blocking=True).take(torch.arange(3, device="cuda")))["score"].sum().backward()
    assert model.encoder.table("user").weight.grad.any()


@needs_torch_cuda
def test_a_model_on_cuda_exports_the_same_file_and_stays_there(cuda_model, every_kind_path, tmp_path):
    before = [*cuda_model.parameters(), *cuda_model.buffers()]
    rm.export(cuda_model, tmp_path / "model.onnx")
    after = [*cuda_model.parameters(), *cuda_model.buffers()]
    assert all(old is new and new.is_cuda for old, new in zip(before, after, strict=True))
    assert (tmp_path / "model.onnx").read_bytes() == every_kind_path.read_bytes()
