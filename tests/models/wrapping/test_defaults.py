"""With no option given, a wrapped file answers as its model does, or refuses."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.preprocessing import LabelEncoder, OrdinalEncoder

import rawmodel as rm
import rawserve
from rawserve.artifact.description import describe
from rawserve.cli.inspection import render
from tests.models.wrapping.graphs import echo, wrap
from tests.models.wrapping.test_wrap import SCALAR, SUMMED, TABLE

SIZES = ["s", "xl", "m", "l"]


@pytest.mark.parametrize("keys", [SIZES, [70, -5, 10**15, 3]], ids=["strings", "ids"])
@pytest.mark.parametrize(
    "encoder",
    [lambda keys: LabelEncoder().fit(keys), pd.Categorical, lambda keys: pd.Categorical(keys).categories],
    ids=["sklearn", "pandas", "index"],
)
def test_encoder_keeps_its_own_numbers_and_takes_no_other_value(tmp_path, encoder, keys):
    kind, stranger = ("category", "xxl") if keys is SIZES else ("id", 4)
    model = wrap(tmp_path, SCALAR, {"x": {"kind": kind, "vocabulary": encoder(keys)}})
    assert model.predict([{"x": key} for key in keys]) == [10 * sorted(keys).index(key) for key in keys]
    for value, words in [(stranger, "is not among"), (None, "is missing")]:
        with pytest.raises(rawserve.InputError, match=rf"instances\[1\]\.x: .*{words}"):
            model.predict([{"x": keys[0]}, {"x": value}])
    assert json.dumps(keys[1]) not in json.dumps(describe(model)["features"])


def test_encoder_of_several_columns_is_refused_with_the_way_to_give_one(tmp_path):
    with pytest.raises(rm.SpecError, match=r"categories_\[column\]"):
        wrap(tmp_path, SCALAR, {"x": {"kind": "category", "vocabulary": OrdinalEncoder().fit([["s"], ["m"]])}})


def test_encoder_with_a_row_for_unknown_values_takes_them(tmp_path):
    feature = {"kind": "category", "vocabulary": LabelEncoder().fit(SIZES[:3]), "unknown_row": 3}
    assert wrap(tmp_path, SCALAR, {"x": feature}).predict([{"x": "m"}, {"x": "xxl"}, {}]) == [0, 30, 30]


@pytest.mark.parametrize(("values", "tolerance"), [([2], 1e-5), ([2, 2, 2], 1e-5), ([0, 1], 100)])
def test_check_on_scores_that_do_not_differ_is_refused(tmp_path, values, tolerance):
    rows, scores = [{"x": each} for each in values], [10 * each for each in values]
    with pytest.raises(rm.ExportError, match="proves nothing"):
        wrap(tmp_path, SCALAR, {"x": {"kind": "id"}}, check=rows, against=scores, tolerance=tolerance)
    assert not (tmp_path / "out.onnx").exists()


def test_file_says_whether_it_was_checked(tmp_path):
    unchecked = describe(wrap(tmp_path, SCALAR, {"x": {"kind": "id"}}))
    checked = describe(wrap(tmp_path, SCALAR, {"x": {"kind": "id"}}, check=[{"x": 1}, {"x": 3}], against=[10, 30]))
    assert (unchecked["checked_rows"], checked["checked_rows"]) == (0, 2)
    assert ["unverified" in "".join(render(each, None)) for each in (unchecked, checked)] == [True, False]


class Bags(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.bag = torch.nn.EmbeddingBag.from_pretrained(torch.tensor([[0.0], [10], [20], [30]]), mode="sum")

    def forward(self, x, starts):
        return self.bag(x, starts)[:, 0]


PACKED = f"""g (int64[B, 2] p) => (float[B] y) <{TABLE}, int64 a = {{0}}, int64 b = {{1}}> {{
    one = Gather<axis = 1>(p, a) other = Gather<axis = 1>(p, b) q = Gather(table, one) r = Gather(table, other)
    y = Add(q, r) }}"""
FROM_ONE = f"g (int64[B] x) => (float[B] y) <{TABLE}, int64 one = {{1}}> {{ at = Sub(x, one) y = Gather(table, at) }}"


@pytest.mark.parametrize(
    ("model", "features", "inputs", "good", "bad"),
    [
        (SUMMED, {"x": {"kind": "id_list"}}, None, [1, 2], [1, -2]),
        (PACKED, {"k": {"kind": "category", "vocabulary": ["a"]}, "x": {"kind": "id"}}, {"p": ["k", "x"]}, 3, -1),
        (SCALAR, {"x": {"kind": "id", "default": -1}}, None, 3, None),
        (FROM_ONE, {"x": {"kind": "id"}}, None, 4, 0),
        (Bags(), {"x": {"kind": "id_list"}}, {"starts": {"offsets": "x"}}, [1, 2], [1, -1]),
    ],
    ids=["padded", "packed", "default", "from one", "bag"],
)
def test_id_that_passes_through_must_lie_in_its_table(tmp_path, model, features, inputs, good, bad):
    wrapped = wrap(tmp_path, model, features, inputs)
    assert wrapped.predict([{"x": good}]) == [30]
    with pytest.raises(rawserve.InputError, match=r"instances\[1\]\.x"):
        wrapped.predict([{"x": good}, {"x": bad}])


def test_number_is_required_where_the_graph_has_no_rule_for_nan(tmp_path):
    graph = """g (float[B, 2] x) => (float[B] y) <int64 a = {0}, int64 b = {1}, float fill = {7}> {
        one = Gather<axis = 1>(x, a) other = Gather<axis = 1>(x, b)
        gap = IsNaN(one) filled = Where(gap, fill, one) y = Max(filled, other) }"""
    model = wrap(tmp_path, graph, {"age": {"kind": "number"}, "pay": {"kind": "number"}}, {"x": ["age", "pay"]})
    assert model.predict([{"pay": 1}]) == [7]
    with pytest.raises(rawserve.InputError, match="pay: is missing"):
        model.predict([{"age": 1}])


def test_free_second_axis_is_served_once_a_spec_gives_its_size(tmp_path):
    model = wrap(tmp_path, echo("float[B, L] x"), {"x": {"kind": "vector", "size": 3}})
    assert model.predict([{"x": [1, 2, 3]}]) == [[1, 2, 3]]


class Squeezing(torch.nn.Module):
    def forward(self, age):
        column = (age[:, None, None] * 2).squeeze()
        return torch.stack([column, column + 1], 1).squeeze()


def test_module_with_a_bare_squeeze_answers_one_row(tmp_path):
    model = wrap(tmp_path, Squeezing(), {"age": {"kind": "number"}})
    assert model.predict([{"age": 4}]) == [[8, 9]]
    np.testing.assert_array_equal(model.predict([{"age": 1}, {"age": 2}]), Squeezing()(torch.tensor([1.0, 2.0])))
