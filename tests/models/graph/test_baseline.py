"""The baseline that `train`, `export`, `wrap` and `compile` store, and the drift that `predict` finds with it."""

import json
from itertools import pairwise

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from skl2onnx import to_onnx
from sklearn.linear_model import LogisticRegression

import rawmodel as rm
import rawserve
from rawmodel.graph.baseline import MOST_ROWS, RowSample, _distribution
from rawserve.artifact.drift import bin_shares, has_drifted, missing_has_jumped, stability_index
from rawserve.artifact.manifest import stored_manifest
from rawserve.signature.batch import Signature
from rawserve.signature.features import Number
from rawserve.signature.reader import Reader
from tests.graphs import save_graph
from tests.models.commands import succeed
from tests.server import serve


def distributions(path):
    return stored_manifest(path).baseline.distributions


def index_of(values, distribution):
    return stability_index(bin_shares(values, distribution.edges), distribution.shares)


def write(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def offers(count, seed):
    random = np.random.default_rng(seed)
    columns = random.integers(18, 80, count), random.lognormal(3, 0.8, count).round(2), random.integers(0, 40, count)
    return [
        {"age": age, "price": price, "item": item}
        for age, price, item in zip(*(each.tolist() for each in columns), strict=True)
    ]


class Total(torch.nn.Module):
    def __init__(self, features):
        super().__init__()
        self.encoder = rm.Encoder(features, init_std=0.5)

    def forward(self, batch):
        return self.encoder(batch).concat().sum(1)


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    torch.manual_seed(0)
    rows, path = offers(2000, 0), tmp_path_factory.mktemp("baseline") / "shop.onnx"
    spec = rm.Spec({"age": rm.Number(bins=0), "price": rm.Number(bins=0), "item": rm.Id(dim=2)})
    rm.export(Total(spec.fit(rows)), path, examples=[*rows, *[{"age": 30, "item": 1}] * 500])
    return path


@given(
    st.lists(st.floats(-1e308, 1e308), min_size=1, max_size=60),
    st.integers(100, 400),
    st.booleans(),
)
def test_any_values_get_a_few_bins_whose_shares_are_theirs(pool, count, is_score):
    values = np.random.default_rng(count).choice(pool, count)
    found = _distribution(values, is_score)
    ends = [-np.inf, *found.edges, np.inf]
    expected = [((low <= values) & (values < high)).mean() for low, high in pairwise(ends)]
    assert found.shares == pytest.approx(expected, abs=1e-6)
    assert 2 <= len(found.shares) <= 12


@pytest.mark.parametrize(
    "draw",
    [
        lambda random: random.lognormal(3, 1, 3000),
        lambda random: random.integers(0, 2, 3000),
        lambda random: random.integers(1, 6, 3000),
        lambda random: random.lognormal(3, 1, 3000) * (random.random(3000) < 0.15),
        lambda random: np.full(3000, 7.0),
    ],
    ids=["prices", "flag", "stars", "mostly zero", "constant"],
)
def test_more_of_the_same_is_steady_and_another_unit_is_not(draw):
    found, fresh = _distribution(draw(np.random.default_rng(0)), False), draw(np.random.default_rng(1))
    assert index_of(fresh, found) < 0.03
    assert min(index_of(fresh * 100, found), index_of(fresh / 100, found)) > 0.25


def test_scores_that_differ_only_by_rounding_stay_in_one_bin():
    random = np.random.default_rng(0)
    scores = random.choice([0.1, 0.25, 0.7], 3000, p=[0.2, 0.6, 0.2])
    found = _distribution(scores * (1 + random.normal(0, 1e-7, 3000)), True)
    assert [index_of(scores * factor, found) for factor in (1 - 1e-6, 1 + 1e-6)] == pytest.approx([0, 0], abs=1e-6)


def test_a_sample_of_many_sorted_rows_is_bounded_and_spans_them():
    sample = RowSample(signature := Signature([Number(name="x", tensor="x")]))
    for start in range(0, 100_000, 5000):
        sample.add(Reader(signature).read_columns({"x": list(range(start, start + 5000))}))
    kept = sample.rows().present(0)
    assert len(set(kept)) == MOST_ROWS
    assert np.quantile(kept, [0.1, 0.5, 0.9]) == pytest.approx([10_000, 50_000, 90_000], abs=1500)


def test_export_takes_it_from_the_examples(exported):
    found, prices = distributions(exported), [row["price"] for row in offers(2000, 0)]
    assert (list(found), stored_manifest(exported).baseline.rows) == (["age", "price", "outputs.output"], 2500)
    assert found["price"].missing == 0.2
    assert found["price"].shares == pytest.approx(bin_shares(np.float32(prices), found["price"].edges), abs=1e-6)
    assert found["price"].shares == pytest.approx([0.1] * 10, abs=0.02)


@pytest.mark.parametrize(
    ("change", "count", "warnings"),
    [
        (lambda row: row, 1000, []),
        (lambda row: row | {"price": row["price"] * 100}, 1000, ['"price" has drifted', '"outputs.output" has drif']),
        (lambda row: row | {"age": 50}, 1000, ['"age" has drifted']),
        (lambda row: row | {"age": None if row["item"] < 16 else row["age"]}, 1000, ['"age" is missing in 5']),
        (lambda row: row | {"price": row["price"] * 100}, 100, []),
    ],
    ids=["ordinary", "unit", "stuck", "gaps", "few rows"],
)
def test_predict_names_what_has_drifted(exported, tmp_path, change, count, warnings):
    rows = [*offers(count * 4 // 5, 1), *[{"age": 30, "item": 1, "price": float("nan")}] * (count // 5)]
    data = write(tmp_path / "rows.jsonl", map(change, rows))
    printed = succeed("predict", exported, data, "--out", tmp_path / "out.jsonl").stderr
    assert [each for each in warnings if each not in printed] == []
    named = {name for name in ("age", "price") if f'"{name}"' in printed}
    assert (named, bool(printed)) == ({each.split('"')[1] for each in warnings[:1]}, bool(warnings))


def test_compile_keeps_what_is_still_true_or_takes_the_check(exported, tmp_path):
    options = {"context": ["age"], "catalogue": [{"item": at, "price": 5.0 + at} for at in range(40)], "key": "item"}
    rm.compile(exported, tmp_path / "kept.onnx", **options)
    assert distributions(tmp_path / "kept.onnx") == {
        name: each for name, each in distributions(exported).items() if name != "price"
    }
    gaps = [{"age": 30 if at < 50 else None, "item": at % 40} for at in range(150)]
    rm.compile(exported, tmp_path / "sparse.onnx", check=gaps, **options)
    assert distributions(tmp_path / "sparse.onnx")["age"] == distributions(exported)["age"]
    rows = [{"age": 100 + at, "item": at % 40} for at in range(400)]
    rm.compile(exported, path := tmp_path / "checked.onnx", check=iter(rows), **options)
    found = distributions(path)
    assert index_of(range(100, 500), found["age"]) < 1e-6
    assert index_of(rawserve.load(path).predict(rows), found["outputs.output"]) < 1e-6
    with serve(path) as server:
        assert server.client.post("/retrieve", json={"context": {"age": 1}, "top_k": 3}).status_code == 200
        assert server.metric("distribution_total") == server.metric("version_feature_values_total") == 0
        server.predict([{"item": 1}, {"item": 2}, {"item": 999}], context={"age": 1})
        assert server.metric("distribution_total", name="age", bin=f"00: below {found['age'].edges[0]:g}") == 3
        assert [server.metric(f"version_feature_{kind}_total") for kind in ("values", "unknown")] == [3, 1]


def test_wrap_takes_the_fifty_numbers_that_matter_most_and_a_classifiers_probability(tmp_path):
    values = np.random.default_rng(0).normal(size=(300, 60)).astype(np.float32)
    model = LogisticRegression().fit(values, values[:, 59] > 0)
    model.coef_[0, :10] = 0
    names, scores = [f"n{at}" for at in range(60)], model.predict_proba(values)
    spec = {"features": {name: {"kind": "number"} for name in names}, "inputs": {"X": names}}
    rows = [dict(zip(names, row, strict=True)) for row in values.tolist()]
    graph = to_onnx(model, values[:1], options={"zipmap": False})
    rm.wrap(graph, spec, path := tmp_path / "w.onnx", check=rows, against=scores)
    found = distributions(path)
    assert [name for name in found if name in names] == names[10:]
    assert index_of(scores[:, 1], found["outputs.probabilities"]) < 0.01


def test_a_few_rows_give_no_baseline(tmp_path):
    graph = save_graph(tmp_path / "m.onnx", "g (float[B] x) => (float[B] y) { y = Neg(x) }")
    rows = [{"x": x} for x in range(99)]
    rm.wrap(graph, {"features": {"x": {"kind": "number"}}}, tmp_path / "w.onnx", check=rows, against=-np.arange(99))
    assert not stored_manifest(tmp_path / "w.onnx").baseline


def test_numbers_that_are_times_get_no_distribution(tmp_path):
    steps = np.arange(200)
    times = {"seconds": 1.7e9 + 3600 * steps, "milliseconds": 1.7e12 + 1e6 * steps, "day": 20250301 + steps % 28}
    times |= {"hour": steps % 24, "weekday": steps % 7 + 1}
    others = {
        "x": steps,
        "children": np.where(steps, steps % 6, 6),
        "year": 1990 + steps % 40,
        "revenue": np.geomspace(1e9, 1e12, 200),
    }
    columns = others | times
    inputs = ", ".join(f"double[B] {name}" for name in columns)
    graph = save_graph(tmp_path / "m.onnx", f"g ({inputs}) => (double[B] y) {{ y = Neg(x) }}")
    rows = [{name: float(values[at]) for name, values in columns.items()} for at in steps]
    spec = {"features": {name: {"kind": "number"} for name in columns}}
    rm.wrap(graph, spec, tmp_path / "w.onnx", check=rows, against=-steps)
    assert list(distributions(tmp_path / "w.onnx")) == [*others, "outputs.y"]


@pytest.mark.parametrize(("ones", "rows", "expected"), [(0, 3000, True), (0, 300, False), (0.01, 3000, False)])
def test_a_rare_flag_has_drifted_if_it_is_stuck_in_many_rows(ones, rows, expected):
    assert has_drifted(np.array([1 - ones, ones]), (0.96, 0.04), rows) == expected


def test_a_small_baseline_needs_a_larger_rise_in_missing_values():
    assert [missing_has_jumped(0.55, 10**6, 0.4, rows) for rows in (100, 10_000)] == [False, True]


def test_train_weighs_the_validation_rows_and_leaves_out_their_time(tmp_path):
    def log(count, seed):
        random = np.random.default_rng(seed)
        return [
            row | {"hour": at + 0.5, "click": int(random.random() < (0.6 if row["price"] < 10 else 0.02))}
            for at, row in enumerate(offers(count, seed))
        ]

    kept = [
        row | {"weight": 1 if row["click"] else 10}
        for at, row in enumerate(log(20_000, 0))
        if row["click"] or at % 10 == 0
    ]
    flags = "--label", "click", "--weight", "weight", "--split-by", "hour", "--out", tmp_path / "m.onnx"
    succeed("train", write(tmp_path / "log.jsonl", kept), *flags)
    found = distributions(tmp_path / "m.onnx")
    assert "hour" not in found
    assert index_of([row["price"] for row in log(2000, 1)], found["price"]) < 0.1
    assert index_of([row["price"] for row in kept], found["price"]) > 0.25
    rm.compile(tmp_path / "m.onnx", tmp_path / "c.onnx", context=["age"], check=kept[:300])
    compiled = stored_manifest(tmp_path / "c.onnx").baseline
    assert (compiled.rows, list(compiled.distributions)) == (300, list(found))
