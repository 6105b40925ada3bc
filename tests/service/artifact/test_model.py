import json
import math

import pytest

import rawserve
from rawserve.artifact.manifest import Manifest, Output, Probe, encode_manifest
from rawserve.artifact.warm_up import warm_up
from rawserve.signature.features import Number
from tests.graphs import ECHO, ROOT, save_graph, scaled

DOUBLING = Manifest(
    features=(Number(name="price", tensor="x"),),
    outputs=(Output(name="twice", tensor="y", dtype="float32"),),
    probe=Probe(rows=[{"price": 3}], outputs={"twice": [6]}),
)


@pytest.fixture
def load(tmp_path):
    return lambda *graph: rawserve.load(save_graph(tmp_path / "model.onnx", *graph))


def test_manifest_names_hide_tensor_names(load):
    assert load(scaled(2), DOUBLING).predict([{"price": 4}, {"price": "0.5"}]) == [8, 1]


def test_predict_takes_context_and_raises_where_http_says_400(load):
    model = load(ECHO)
    assert [row["same_word"] for row in model.predict([{"id": 1}, {"id": 2}], context={"word": "w"})] == ["w", "w"]
    assert model.predict([{"id": 1, "word": "w", "label": 0}], ignore_unknown=True)[0]["same_id"] == 1
    assert model.predict([]) == []
    with pytest.raises(rawserve.InputError, match=r'instances\[0\]: unknown feature "label"'):
        model.predict([{"id": 1, "word": "w", "label": 0}])


@pytest.mark.parametrize(
    "word", [*("a" * size for size in (23, 24, 63, 64, 65)), "é" * 31 + "a", "é" * 32, "a\0b", "a\0", "\0", " ", "名"]
)
def test_string_of_any_length_and_content_reaches_the_graph_whole(load, word):
    predictions = load(ECHO).predict([{"id": 1, "word": sent} for sent in (word, "", "b", word)])
    assert [row["same_word"] for row in predictions] == [word, "", "b", word]


def test_predict_keeps_order_over_many_batches_and_names_a_non_finite_row(load):
    model = load(ROOT)
    rows = [{"x": value} for value in range(2500)]
    assert model.predict(rows) == pytest.approx([math.sqrt(value) for value in range(2500)])
    with pytest.raises(rawserve.ModelError, match="not finite for row 2500"):
        model.predict([*rows, {"x": -1}])


def test_plain_column_input_takes_a_scalar_and_a_wider_one_a_vector(load):
    model = load("g (float[B, 1] a, float[B, 2] b) => (float[B, 2] y) { y = Add(a, b) }")
    assert model.predict([{"a": 1, "b": [10, 20]}, {"a": [2]}]) == [[11, 21], [2, 2]]


@pytest.mark.parametrize(
    ("graph", "reason"),
    [
        ("g (float[B] x) => (float[1] y) { y = ReduceSum(x) }", "'y'.*first axis must be the rows"),
        ("g (float[B, 2] x) => (float[2, B] y) { y = Transpose(x) }", "'y'.*first axis must be the rows"),
        ("g (float[8] x) => (float[8] y) { y = Abs(x) }", "'x'.*dynamic first axis"),
        ("g (float[B, L] x) => (float[B, L] y) { y = Abs(x) }", "'x'.*only the first axis may be free.*rawmodel wrap"),
        ("g (float[B, 1] x) => (float[B] y) { y = Squeeze(x) }", "'y'.*a bare squeeze"),
    ],
)
def test_graph_that_cannot_be_batched_is_refused_at_load(load, graph, reason):
    with pytest.raises(rawserve.ModelError, match=reason):
        load(graph)


@pytest.mark.parametrize(
    "change",
    [
        {"format": 4},
        {"spreads": [{"tensor": "s", "features": [], "new_option": 1}]},
        {"features": [{"kind": "image", "name": "x", "tensor": "x"}]},
        {"features": [{"kind": "text", "name": "x", "tensor": "x", "tokeniser": "words-9"}]},
        {"features": [{"kind": "number", "name": "x", "tensor": "x", "new_option": 1}]},
    ],
)
def test_manifest_from_a_newer_release_says_to_upgrade(load, change):
    with pytest.raises(rawserve.ModelError, match="upgrade rawserve"):
        load(scaled(2), json.dumps(json.loads(encode_manifest(DOUBLING)) | change))


def test_manifest_of_another_graph_is_refused(load):
    with pytest.raises(rawserve.ModelError, match="'z' belongs to no feature"):
        load(scaled(2, "z"), DOUBLING)


def test_file_that_does_not_reproduce_its_probe_is_refused(load):
    with pytest.raises(rawserve.ModelError, match="probe answers"):
        load(scaled(3), DOUBLING)


def test_warm_up_runs_the_smallest_largest_and_all_empty_batches(load):
    model = load(scaled(2), DOUBLING)
    run, seen = model.run, []
    model.run = lambda batch: seen.append((batch.rows, batch.missing[0])) or run(batch)
    warm_up(model, 64)
    assert {(1, 0), (64, 0), (2, 2)} <= set(seen)
