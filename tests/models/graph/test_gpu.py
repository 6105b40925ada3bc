"""CUDA's values against the CPU's, for the file and for PyTorch."""

import copy

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

import rawmodel as rm
from rawserve.signature.reader import Reader
from tests.forms import FORMS, load_on_cuda
from tests.models import bags
from tests.models.networks import EDGE_BATCHES, EDGE_IDS, EDGE_KEYS, assert_same, by_name, pytorch_answers

pytestmark = pytest.mark.gpu
needs_torch_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA build of PyTorch")


@pytest.fixture(scope="module", params=FORMS)
def on_cuda(request, every_kind_path):
    return load_on_cuda(every_kind_path, request.param)


@pytest.fixture(scope="module")
def cuda_model(every_kind_model):
    return copy.deepcopy(every_kind_model).cuda()


@pytest.mark.parametrize("form", FORMS)
def test_every_pooling_gives_pytorchs_answers_with_and_without_weights(bags_model, bags_path, form):
    model = load_on_cuda(bags_path, form)
    for rows in (bags.make_rows(300, seed=1), bags.make_rows(4, seed=2, lengths=[0])):
        assert_same(by_name(model.predict(rows)), pytorch_answers(bags_model, rows), 1e-4)


@pytest.mark.parametrize("name", EDGE_BATCHES)
def test_the_file_gives_the_cpus_answers_and_unknown_counts(on_cuda, every_kind_file, name):
    rows = EDGE_BATCHES[name]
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
@pytest.mark.parametrize("name", EDGE_BATCHES)
def test_the_encoder_gives_the_cpus_answers(cuda_model, every_kind_model, name):
    rows = EDGE_BATCHES[name]
    assert_same(pytorch_answers(cuda_model, rows, "cuda"), pytorch_answers(every_kind_model, rows), 1e-4)


@needs_torch_cuda
@pytest.mark.parametrize("name", ["257 rows", "all empty"])
def test_a_pinned_batch_trains(cuda_model, name):
    model, rows = copy.deepcopy(cuda_model).train(), EDGE_BATCHES[name]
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
