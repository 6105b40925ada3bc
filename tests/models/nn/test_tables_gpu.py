"""The table options on CUDA, against PyTorch on the CPU."""

import copy

import pytest
import torch

from tests.forms import load_on_cuda
from tests.models.networks import EDGE_IDS, assert_same
from tests.models.tables import BIG_IDS, float_answers, make_rows, split_answers

pytestmark = pytest.mark.gpu
needs_torch_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA build of PyTorch")

BATCHES = {
    **{f"{count} rows": make_rows(count, seed=count) for count in (1, 3, 257)},
    "all empty": [{}] * 3,
    "edge ids": [{"item": key, "hashed": key, "history": [key], "hashes": [key]} for key in EDGE_IDS],
}


@pytest.fixture(scope="module")
def on_cuda(tables_path):
    return load_on_cuda(tables_path)


@pytest.mark.parametrize("name", BATCHES)
def test_the_file_gives_the_cpus_answers(on_cuda, tables_file, tables_model, name):
    rows = BATCHES[name]
    floats, decoded = split_answers(on_cuda.predict(rows))
    assert_same(floats, float_answers(tables_model, rows), 1e-4)
    assert decoded == split_answers(tables_file.predict(rows))[1]


@needs_torch_cuda
@pytest.mark.parametrize("name", BATCHES)
def test_the_encoder_gives_the_cpus_answers(tables_model, name):
    rows = BATCHES[name]
    assert_same(
        float_answers(copy.deepcopy(tables_model).cuda(), rows, "cuda"), float_answers(tables_model, rows), 1e-4
    )


@needs_torch_cuda
def test_a_sparse_table_trains_and_decodes_on_the_device(tables_model):
    encoder = copy.deepcopy(tables_model.encoder).cuda().train()
    encoder(encoder.features.collate(BATCHES["257 rows"]).to("cuda")).concat().sum().backward()
    assert encoder.table("big").weight.grad.is_sparse
    assert sorted(encoder.decode("big", torch.arange(1, 4).cuda()).tolist()) == BIG_IDS
