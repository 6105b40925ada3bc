"""Sequences on CUDA against PyTorch on the CPU."""

import copy

import pytest
import torch

import rawmodel as rm
from rawserve.artifact.devices import CUDA
from tests.forms import load_on_cuda
from tests.models.networks import assert_same, by_name, pytorch_answers
from tests.models.sequence_networks import BATCHES, LONG_ROW, Sequences

pytestmark = pytest.mark.gpu
needs_torch_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA build of PyTorch")


@pytest.fixture(scope="module")
def model():
    return Sequences()


@pytest.fixture(scope="module")
def on_cuda(model, tmp_path_factory):
    rm.export(model, path := tmp_path_factory.mktemp("sequences") / "sequences.onnx")
    return load_on_cuda(path)


def test_rnns_attention_and_gathers_run_on_cuda(on_cuda):
    operators = {"LabelEncoder", "GRU", "LSTM", "Softmax", "MatMul", "Gather", "GatherElements"}
    assert {(node.operator, node.provider) for node in on_cuda.nodes if node.operator in operators} == {
        (operator, CUDA) for operator in operators
    }


@pytest.mark.parametrize("name", BATCHES)
def test_the_file_gives_pytorchs_answers(on_cuda, model, name):
    assert_same(by_name(on_cuda.predict(BATCHES[name])), pytorch_answers(model, BATCHES[name]), 1e-4)


def test_a_long_neighbour_moves_no_answer(on_cuda):
    rows = [{}, *BATCHES["257 rows"][:20]]
    alone = by_name([on_cuda.predict([row])[0] for row in rows])
    assert_same(by_name(on_cuda.predict([LONG_ROW, *rows])[1:]), alone, 1e-5)


@needs_torch_cuda
@pytest.mark.parametrize("name", BATCHES)
def test_pytorch_gives_the_cpus_answers_and_finite_gradients(model, name):
    moved, rows = copy.deepcopy(model).cuda(), BATCHES[name]
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        assert_same(pytorch_answers(moved, rows, "cuda"), pytorch_answers(model, rows), 1e-4)
    outputs = moved.train()(moved.encoder.features.collate(rows).to("cuda"))
    sum(output.sum() for output in outputs.values() if output.requires_grad).backward()
    assert all(each.grad.isfinite().all() for each in moved.parameters())
