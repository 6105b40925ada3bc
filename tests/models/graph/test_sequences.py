"""Sequences in the file and over HTTP, and the models that `export` must refuse."""

import numpy as np
import pytest
import torch

import rawmodel as rm
import rawserve
from tests.models.networks import assert_same, by_name, pytorch_answers
from tests.models.sequence_networks import BATCHES, LONG_ROW, LONGEST, Sequences
from tests.placement import place
from tests.server import serve


@pytest.fixture(scope="module")
def model():
    return Sequences()


@pytest.fixture(scope="module")
def path(model, tmp_path_factory):
    rm.export(model, path := tmp_path_factory.mktemp("sequences") / "sequences.onnx")
    return path


@pytest.fixture(scope="module")
def file(path):
    return rawserve.load(path, device="cpu", threads=1)


@pytest.fixture(scope="module")
def server(path):
    with serve(path) as server:
        yield server


@pytest.mark.parametrize("name", BATCHES)
def test_pytorch_the_file_and_http_agree(model, file, server, name):
    expected = pytorch_answers(model, BATCHES[name])
    assert all(np.isfinite(array).all() for array in expected.values())
    assert_same(by_name(file.predict(BATCHES[name])), expected, 1e-4)
    assert_same(by_name(server.predict(BATCHES[name])), expected, 1e-4)


def test_a_long_neighbour_moves_no_answer(file):
    rows = [{}, *BATCHES["257 rows"][:20]]
    alone = by_name([file.predict([row])[0] for row in rows])
    for name, beside in by_name(file.predict([LONG_ROW, *rows])[1:]).items():
        np.testing.assert_allclose(beside, alone[name], rtol=0, atol=1e-5, err_msg=name)


def test_the_manifest_marks_padding_and_the_limit_of_a_fixed_length(file):
    found = {feature.name: (feature.padded, feature.max_length) for feature in file.signature.features}
    assert found == {"items": (True, LONGEST), "recent": (False, 9), "frames": (False, 3), "times": (True, None)}


def test_a_row_past_a_fixed_length_is_refused_in_training_and_at_the_door(model, server):
    rows = [{}, {"frames": [[[0, 0], [0, 0]]] * 4}]
    with pytest.raises(rawserve.InputError, match=r"\[1\].frames has 4 values"):
        pytorch_answers(model, rows)
    reply = server.client.post("/predict", json={"instances": rows})
    assert reply.status_code == 400
    assert "has 4 values; send at most 3" in reply.json()["error"]


def test_rnns_attention_and_gathers_are_placed_on_cuda(path, tmp_path):
    placed = place(path, tmp_path, requests=[])
    assert placed.on_cuda.keys() >= {"LabelEncoder", "GRU", "LSTM", "Softmax", "MatMul", "Gather", "GatherElements"}
    assert not placed.on_cpu.keys() & {"LabelEncoder", "GRU", "LSTM", "Softmax", "MatMul", "GatherElements"}


class Small(torch.nn.Module):
    def __init__(self, head, **options):
        super().__init__()
        torch.manual_seed(0)
        self.encoder = rm.Encoder(rm.Spec({"x": rm.IdList(dim=2, **options)}).fit([{"x": [1, 2, 3]}]), init_std=1.0)
        self.rnn = torch.nn.LSTM(2, 2, bidirectional=True, batch_first=True)
        self.head = head

    def forward(self, batch):
        return {"output": self.head(self, self.encoder(batch).sequence("x"))}


def branch(model, sequence):
    return sequence.values.sum(1) * (2 if sequence.values.shape[1] > 20 else 1)


@pytest.mark.parametrize(
    ("head", "why"),
    [
        (lambda model, sequence: sequence.values.mean(1), "changes with its padding.*`mask`"),
        (lambda model, sequence: sequence.values, "changes with its padding.*has shape.*fixed `length`"),
        (lambda model, sequence: model.rnn(sequence.values)[0][:, 0], "padd.*rawmodel.recur"),
        (branch, "padded length of 'x'.*do not branch"),
    ],
    ids=["unmasked mean", "a value a position", "plain BiLSTM", "branch on the length"],
)
def test_a_model_that_reads_its_padding_is_refused(head, why, tmp_path):
    with pytest.raises(rm.ExportError, match=why):
        rm.export(Small(head), tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_a_branch_that_max_length_rules_out_exports_and_so_does_an_rnn_twice(tmp_path):
    model = Small(lambda model, each: branch(model, each.with_values(rm.recur(model.rnn, each)[0])), max_length=20)
    rows = [{"x": [1, 2] * 10}, {"x": [3]}]
    for name in ("first.onnx", "second.onnx"):
        rm.export(model, tmp_path / name)
        got = rawserve.load(tmp_path / name, device="cpu", threads=1).predict(rows)
        np.testing.assert_allclose(got, pytorch_answers(model, rows)["output"], atol=1e-5)


def test_tied_scores_may_rank_either_way(tmp_path):
    model = Small(lambda model, sequence: sequence.values.sum(1).repeat(1, 50).topk(10).indices)
    rm.export(model, tmp_path / "model.onnx")
    (top,) = rawserve.load(tmp_path / "model.onnx", device="cpu", threads=1).predict([{"x": [1]}])
    assert {index % 2 for index in top} == {int(model.encoder.table("x").weight[1].argmax())}
