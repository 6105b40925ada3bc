"""PyTorch's own exports, plain and wrapped: fields of one table, missing numbers, and a first axis of 1."""

from pathlib import Path

import numpy as np
import pytest
import torch
from skl2onnx import to_onnx
from skl2onnx.common.data_types import FloatTensorType
from sklearn.linear_model import LogisticRegression

import rawmodel as rm
import rawserve
from tests.graphs import save_graph

SIZES = [3, 5, *[2] * 200]
"""So many that the exporter puts their offsets in its data file."""
pytestmark = pytest.mark.filterwarnings("ignore:.*(unverified|a row at a time|treespec)")


class Fields(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.offsets = torch.nn.Embedding(sum(SIZES), 2), np.cumsum([0, *SIZES[:-1]])

    def forward(self, x, price, age):
        found = self.table(x + x.new_tensor(self.offsets).unsqueeze(0)).sum((1, 2))
        return torch.nan_to_num(torch.tanh((found + torch.nan_to_num(price.clamp(min=0).log1p()) + age) / 30))


def answer(model, x, price=1.0, age=0.5):
    return pytest.approx(model(torch.tensor([x]), torch.tensor([price]), torch.tensor([age])).tolist(), abs=1e-5)


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """With a free first axis, and with one of 1."""
    folder, model = tmp_path_factory.mktemp("fields"), Fields().eval()
    for name, rows in ("free", 2), ("one", 1):
        example = torch.zeros(rows, len(SIZES), dtype=torch.int64), torch.ones(rows), torch.ones(rows)
        shapes = [{0: torch.export.Dim.DYNAMIC}] * 3 if rows > 1 else None
        torch.onnx.export(model, example, folder / f"{name}.onnx", dynamic_shapes=shapes, verbose=False)
    return model, folder


def test_plain_file_keeps_each_id_in_its_field_and_takes_only_the_gap_that_it_fills(exported):
    module, folder = exported
    model, last = rawserve.load(folder / "free.onnx", device="cpu"), [size - 1 for size in SIZES]
    assert model.predict([{"x": last, "age": 0.5}]) == answer(module, last, price=float("nan"))
    for at, wrong in (1, -1), (1, 5), (0, 3), (150, 2):
        with pytest.raises(rawserve.InputError, match=rf"x\[{at}\]: {wrong} is outside .* 0\.\.{last[at]}"):
            model.predict([{"x": [*last[:at], wrong, *last[at + 1 :]], "age": 0.5}])
    with pytest.raises(rawserve.InputError, match="age: is missing"):
        model.predict([{"x": last}])


def spec(**user):
    features = {
        "user": {"kind": "category", "vocabulary": {"ann": 1, "bo": 2}, **user},
        "item": {"kind": "id"},
        "flags": {"kind": "id_list", "max_length": 200},
        "price": {"kind": "number"},
        "age": {"kind": "number"},
    }
    return {"features": features, "inputs": {"x": ["user", "item", "flags"]}}


@pytest.mark.parametrize("name", ["free", "one"])
def test_wrapped_file_does_so_too_whatever_its_first_axis(exported, tmp_path, name):
    module, folder = exported
    rm.wrap(folder / f"{name}.onnx", spec(), tmp_path / "w.onnx")
    model = rawserve.load(tmp_path / "w.onnx", device="cpu")
    scores = model.predict([{"user": user, "item": 4, "price": 1, "age": 0.5} for user in ("new", "ann", "bo")])
    assert [[score] for score in scores] == [answer(module, [user, 4, *[0] * 200]) for user in range(3)]
    for wrong in (-1, 5):
        with pytest.raises(rawserve.InputError, match=rf"instances\[0\]\.item: {wrong} is outside .* 0\.\.4"):
            model.predict([{"item": wrong, "age": 0.5}])
    with pytest.raises(rm.SpecError, match=r"'user': unknown values go to row 3, and its part of the table .* 0\.\.2"):
        rm.wrap(folder / f"{name}.onnx", spec(unknown_row=3), tmp_path / "w.onnx")


def test_classifier_with_a_first_axis_of_one_is_wrapped_checked_and_ranked(tmp_path):
    table = np.random.default_rng(0).normal(size=(20, 2)).astype(np.float32)
    classifier = LogisticRegression().fit(table, np.where(table.sum(1) > 0, "yes", "no"))
    graph, scores = to_onnx(classifier, initial_types=[("x", FloatTensorType([1, 2]))]), classifier.predict_proba(table)
    rows = [{"a": a, "b": b} for a, b in table.tolist()]
    numbers = {"features": {"a": {"kind": "number"}, "b": {"kind": "number"}}, "inputs": {"x": ["a", "b"]}}
    with pytest.warns(UserWarning, match="a row at a time"):
        rm.wrap(graph, numbers, tmp_path / "w.onnx", check=rows, against=scores)
    reply = rawserve.load(tmp_path / "w.onnx", device="cpu").answer(rows, top_k=3)
    assert reply["indices"] == np.argsort(-scores[:, 1])[:3].tolist()


def test_list_with_offsets_needs_a_free_first_axis(tmp_path):
    graph = "g (float[N] x, int64[1] at) => (float[1] y) { y = ReduceSum(x) }"
    bag = {"features": {"x": {"kind": "number_list"}}, "inputs": {"at": {"offsets": "x"}}}
    with pytest.raises(rm.ExportError, match="dynamic first axis"):
        rm.wrap(save_graph(tmp_path / "m.onnx", graph), bag, tmp_path / "w.onnx")


def test_forest_that_release_2_wrapped_refuses_the_values_that_would_reach_it_as_nan():
    """It was fitted to give 10 for `free`, 20 for `pro` and 99 for a gap, plus the bucket of `user`."""
    model = rawserve.load(Path(__file__).parents[2] / "fixtures/release-2/forest.onnx", device="cpu")
    assert model.predict([{"plan": "free", "user": 4}, {"plan": "pro", "user": 5}]) == [[10], [21]]
    for row, words in [
        ({"plan": "team", "user": 4}, 'plan: "team" is not among'),
        ({"user": 4}, "plan: is missing"),
        ({"plan": "pro"}, "user: is missing"),
    ]:
        with pytest.raises(rawserve.InputError, match=words):
            model.predict([row])
