"""Text, times, bins, logarithms, clips and sources in a wrap spec, against NumPy, pandas and plain Python."""

import math
import random
import re
import string
import warnings

import numpy as np
import pandas as pd
import pytest
import skl2onnx
import torch
from sklearn.ensemble import RandomForestRegressor

import rawmodel as rm
import rawserve
from tests.forms import FORMS, open_as
from tests.hashes import bucket
from tests.models.wrapping.graphs import command, echo, parse, wrap
from tests.models.wrapping.test_check import check
from tests.placement import place
from tests.stock import assert_portable

WORDS = ["", "[UNK]", "dont", "stop", "ÉtÉ", "now"]
TAKES_NAN = (
    "g (double[B, 2] x) => (double[B, 2] y) <double other = {99}> { gaps = IsNaN(x)  y = Where(gaps, other, x) }"
)


def table(rows, index="x"):
    values = ", ".join(map(str, range(rows)))
    return f"g (int64[B] {index}) => (float[B] y) <float[{rows}] t = {{{values}}}> {{ y = Gather(t, {index}) }}"


def keras_tokens(text):
    """TensorFlow works on bytes, and so knows only ASCII."""
    return [each.decode() for each in text.encode().lower().translate(None, string.punctuation.encode()).split()]


def scores(model, name, values):
    return model.predict([{name: value} for value in values])


def test_keras_text_is_tokenised_cut_and_padded(tmp_path):
    text = {"kind": "text", "tokeniser": "keras", "vocabulary": WORDS, "first_row": 0, "unknown_row": 1}
    with warnings.catch_warnings(action="error"):
        spec = {"features": {"x": text | {"overflow": "keep_first"}}}
        rows = [{"x": "Don't STOP"}, {"x": "new"}]
        graph = parse(echo("int64[B, 4] x"))
        rm.wrap(graph, spec, tmp_path / "m.onnx", check=rows, against=[[2, 3, 0, 0], [1, 0, 0, 0]])
    draw, pieces = random.Random(0), ["Don't", "STOP!", "ÉTÉ", "été", "--", " ", " ", "\v", "\xa0", "\x1f", "n.o.w"]
    texts = ["".join(draw.choices(pieces, k=draw.randrange(14))) for _ in range(300)]
    indices = ([WORDS.index(each) if each in WORDS else 1 for each in keras_tokens(text)] for text in texts)
    model = rawserve.load(tmp_path / "m.onnx", device="cpu")
    assert scores(model, "x", [*texts, None]) == [(each + [0] * 4)[:4] for each in [*indices, []]]


def test_text_may_be_hashed_into_a_bag_of_a_module(tmp_path):
    class Bag(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.bag = torch.nn.EmbeddingBag.from_pretrained(torch.arange(50.0)[:, None], mode="sum")

        def forward(self, words, starts):
            return self.bag(words, starts)[:, 0]

    features = {"words": {"kind": "text", "tokeniser": "words-2", "hash": "crc32", "buckets": 50}}
    model = wrap(tmp_path, Bag(), features, {"starts": {"offsets": "words"}})
    expected = sum(bucket("crc32", each, 50) for each in ["我", "的", "café", "!"])
    assert scores(model, "words", ["我的CAFE\u0301!", ""]) == [expected, 0]


def test_words_that_the_tokeniser_never_gives_are_warned_of_and_a_closed_vocabulary_refuses_others(tmp_path):
    spec = {"features": {"x": {"kind": "text", "vocabulary": ["yes", "no", "don't"], "first_row": 0, "padding_row": 3}}}
    with pytest.warns(UserWarning, match="tokeniser|unverified") as caught:
        rm.wrap(parse(echo("int64[B, 2] x")), spec, tmp_path / "m.onnx")
    assert "1 key(s) can never match after the tokeniser words-1" in str(caught[0].message)
    model = rawserve.load(tmp_path / "m.onnx", device="cpu")
    assert model.predict({"x": "No"}) == [[1, 3]]
    with pytest.raises(rawserve.InputError, match='"y"'):
        model.predict({"x": "y"})


@pytest.mark.parametrize("offset", [0, 5.5, -8])
def test_a_times_parts_are_those_of_pandas(tmp_path, offset):
    parts = ["year", "month", "day", "day_of_year", "weekday", "hour", "minute", "unix_time"]
    features = {"at": {"kind": "datetime"}} | {
        each: {"source": "at", "part": each, "utc_offset": offset} for each in parts
    }
    model = wrap(tmp_path, echo("int64[B, 8] x"), features, {"x": parts})
    days = np.array(["1900-02-28", "1900-03-01", "2000-02-29", "2000-12-31", "2100-12-31", "1970-01-01"], "M8[s]")
    times = np.append(days, np.random.default_rng(0).integers(-(6 * 10**10), 25 * 10**10, 2000).astype("M8[s]"))
    local = pd.DatetimeIndex(times + np.timedelta64(int(offset * 3600), "s"))
    expected = np.stack(
        [*(getattr(local, each.replace("weekday", "day_of_week")) for each in parts[:-1]), local.asi8], 1
    )
    assert scores(model, "at", np.datetime_as_string(times).tolist()) == expected.tolist()
    with pytest.raises(rawserve.InputError, match=r"at.*missing"):
        model.predict([{}])


def test_a_missing_time_is_its_default_or_nan(tmp_path):
    features = {
        "at": {"kind": "datetime", "part": "hour", "scale": 2},
        "b": {"source": "at", "part": "month", "default": -1},
    }
    model = wrap(tmp_path, TAKES_NAN, features, {"x": ["at", "b"]})
    assert scores(model, "at", ["2025-03-04T09:30:00+02:00", None]) == [[3.5, 3], [99, -1]]


@pytest.mark.parametrize("closed", ["left", "right"])
def test_bins_are_those_of_numpy(tmp_path, closed):
    edges, values = np.array([-1, 0.1, 0.1, 18, 1_700_000_000]), [-5, -1, 0, 0.1, 17.999999999, 18, 1_699_999_999, 1e30]
    features = {"x": {"kind": "number", "edges": edges, "closed": closed, "first_row": 1, "unknown_row": 0}}
    model = wrap(tmp_path, table(7), features)
    assert scores(model, "x", [*values, None]) == [*(np.digitize(values, edges, right=closed == "right") + 1), 0]


@pytest.mark.parametrize(("closed", "expected"), [("left", [1, 1, 2, 2]), ("right", [0, 0, 1, 1])])
def test_a_value_lies_on_a_float32_edge_in_either_spelling(tmp_path, closed, expected):
    edges = np.array([0.1, 0.7], np.float32)
    model = wrap(tmp_path, table(3), {"x": {"kind": "number", "edges": edges, "closed": closed}})
    assert scores(model, "x", [0.1, edges[0].item(), 0.7, edges[1].item()]) == expected


@pytest.mark.parametrize("closed", ["left", "right"])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("steps", [{"log1p": True}, {"shift": 40.1, "scale": 7.3}, {"log1p": True, "shift": 3.1}])
def test_a_value_that_became_an_edge_in_training_still_lies_on_it(tmp_path, steps, dtype, closed):
    values = np.arange(1, 3000) / 10
    column = np.log1p(values.astype(dtype)) if "log1p" in steps else values.astype(dtype)
    column = (column - steps.get("shift", 0)) / steps.get("scale", 1)
    edges = column[::5]
    model = wrap(tmp_path, echo("int64[B] x"), {"x": {"kind": "number", "edges": edges, "closed": closed} | steps})
    assert scores(model, "x", values.tolist()) == np.digitize(column, edges, right=closed == "right").tolist()


def test_a_list_cannot_be_both_whole_numbers_and_fractions(tmp_path):
    for steps in ({"log1p": True}, {}):
        features = {"x": {"kind": "number_list"}, "y": {"source": "x"} | steps}
        with pytest.raises(rm.SpecError, match="'x' is read as a fraction, which its int32 input would cut off"):
            wrap(tmp_path, echo("int32[B, 2] x", "double[B, 2] y"), features)


def test_a_number_is_clipped_then_logged_then_scaled_and_keeps_its_gap(tmp_path):
    features = {"x": {"kind": "number", "clip": [0, 100], "log1p": True, "shift": 1, "scale": 2}}
    features["capped"] = {"source": "x", "clip": [None, 5], "default": 7}
    model, values = wrap(tmp_path, TAKES_NAN, features, {"x": ["x", "capped"]}), np.array([-3, 0, 1e-9, 4.5, 1e9])
    expected = np.stack([(np.log1p(values.clip(0, 100)) - 1) / 2, values.clip(None, 5)], 1)
    np.testing.assert_allclose(scores(model, "x", [*values, None]), [*expected, [99, 5]])


def test_a_number_with_no_logarithm_is_refused_by_name(tmp_path):
    model = wrap(tmp_path, echo("float[B, 2] x"), {"x": {"kind": "number_list", "log1p": True}})
    assert model.predict([{"x": [math.e - 1]}]) == [[1, 0]]
    for value in (-2, -1):
        with pytest.raises(rawserve.InputError, match=rf"x.*{value}.* is too small; the model takes numbers above -1"):
            model.predict([{"x": [3, value]}])


def test_an_entry_has_its_sources_part_offset_and_default_unless_it_gives_its_own(tmp_path):
    features = {
        "at": {"kind": "datetime", "part": "hour", "utc_offset": 9, "default": 12},
        "weekday": {"source": "at", "part": "weekday", "default": 0},
        "shift": {"source": "at", "edges": [6, 12, 18]},
        "utc": {"source": "at", "utc_offset": 0},
        "price": {"kind": "number", "default": 20},
        "band": {"source": "price", "edges": [10, 100]},
        "own": {"source": "price", "edges": [10], "unknown_row": 7},
    }
    model = wrap(tmp_path, echo("float[B, 7] x"), features, {"x": list(features)})
    rows = [{"at": "2024-03-04T20:00:00Z", "price": 5}, {}]
    assert model.predict(rows) == [[5, 1, 0, 20, 5, 0, 0], [12, 0, 2, 12, 20, 1, 7]]


@pytest.mark.parametrize(
    ("entry", "warning"),
    [({"kind": "number", "log1p": True}, "edges come after log1p"), ({"kind": "datetime"}, "seconds since 1970")],
)
def test_edges_that_were_meant_for_another_number_are_warned_of(tmp_path, entry, warning):
    with pytest.warns(UserWarning, match=f"{warning}|unverified") as caught:
        rm.wrap(parse(table(3)), {"features": {"x": entry | {"edges": [10, 100]}}}, tmp_path / "m.onnx")
    assert warning in str(caught[0].message)


def test_one_value_feeds_two_vocabularies_and_buckets(tmp_path):
    features = {
        "item": {"kind": "id", "vocabulary": [7, 1]},
        "rare": {"source": "item", "vocabulary": {0: 5, 7: 6}, "unknown_row": 9},
        "folded": {"source": "item", "buckets": 4, "first_row": 1},
    }
    model = wrap(tmp_path, echo("int64[B, 3] x"), features, {"x": list(features)})
    assert scores(model, "item", [7, 0, 2, None]) == [[1, 6, 4], [0, 5, 1], [0, 9, 3], [0, 9, 0]]
    assert ([each.name for each in model.signature.features], model.manifest.counted) == (["item"], ("item",))
    del features["folded"]
    model = wrap(tmp_path, echo("int64[B, 2] x"), features, {"x": list(features)})
    assert scores(model, "item", [0, None]) == [[0, 5], [0, 9]]


def test_entries_share_their_sources_cleaning_default_and_refusals(tmp_path):
    features = {
        "town": {"kind": "category", "lower": True, "default": "oslo"},
        "a": {"source": "town", "vocabulary": ["oslo", "rome"], "first_row": 0},
        "b": {"source": "town", "vocabulary": ["rome", "bern"]},
    }
    model = wrap(tmp_path, echo("int64[B, 2] x"), features, {"x": ["a", "b"]})
    assert scores(model, "town", ["ROME", None]) == [[1, 1], [0, 0]]
    with pytest.raises(rawserve.InputError, match="bern"):
        model.predict({"town": "bern"})


def test_a_list_is_cut_once_for_both_of_its_vocabularies(tmp_path):
    features = {
        "seen": {"kind": "id_list", "vocabulary": [5, 6], "overflow": "keep_last"},
        "brands": {"source": "seen", "vocabulary": {5: 3, 8: 3}, "side": "left"},
    }
    model = wrap(tmp_path, echo("int64[B, 2] seen", "int64[B, 2] brands"), features)
    assert [list(each.values()) for each in scores(model, "seen", [[5, 6, 8], [5]])] == [
        [[2, 0], [0, 3]],
        [[1, 0], [0, 3]],
    ]


def test_a_forest_takes_gaps_only_where_the_spec_fills_them(tmp_path):
    x = np.random.default_rng(0).integers(0, 4, (60, 2)).astype(np.float32)
    forest = RandomForestRegressor(3, random_state=0).fit(x, x @ [1, 10])
    features = {
        "age": {"kind": "number", "edges": [18, 65], "unknown_row": 3},
        "at": {"kind": "datetime", "part": "hour"},
    }
    model = wrap(tmp_path, skl2onnx.to_onnx(forest, x[:1]), features, {"X": ["age", "at"]})
    found = model.predict([{"age": 30, "at": "2025-01-01T02:00"}, {"at": "2025-01-01T01:00"}])
    np.testing.assert_allclose(np.ravel(found), forest.predict([[1, 2], [3, 1]]), 1e-6)
    with pytest.raises(rawserve.InputError, match=r"at.*missing"):
        model.predict({"age": 30})


def test_a_module_gets_bins_and_parts_as_indices(tmp_path):
    class Months(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.table = torch.nn.Embedding.from_pretrained(torch.arange(12.0)[:, None])

        def forward(self, x):
            return self.table(x[:, 0])[:, 0] + 100 * self.table(x[:, 1])[:, 0]

    features = {"at": {"kind": "datetime", "part": "month"}, "age": {"kind": "number", "edges": [18]}}
    with pytest.raises(rm.SpecError, match=r"'at': a time may have row 12.*shift: 1"):
        wrap(tmp_path, Months(), features, {"x": ["at", "age"]})
    features["at"]["shift"] = 1
    assert wrap(tmp_path, Months(), features, {"x": ["at", "age"]}).predict({"at": "2025-12-01", "age": 20}) == [111]


NUMBER, TIME, ID = {"kind": "number"}, {"kind": "datetime"}, {"kind": "id", "vocabulary": [4]}
BAD_SPECS = [
    ({"x": NUMBER | {"edges": [2, 1]}}, "edges has 1 after 2"),
    ({"x": NUMBER | {"edges": [1, math.inf]}}, "finite numbers between the bins"),
    ({"x": NUMBER | {"edges": [1, 2, 3]}}, "the last bin has row 3, and the table 't' has rows 0..2"),
    ({"x": NUMBER | {"edges": [1], "unknown_row": -1}}, "missing values go to row -1"),
    ({"x": NUMBER | {"edges": [1], "unknown_row": 2, "default": 0}}, "give one or the other"),
    ({"x": NUMBER | {"closed": "right"}}, "closed needs edges"),
    ({"x": NUMBER | {"clip": [5, 1]}}, "give the lower limit first"),
    ({"x": NUMBER | {"clip": 5}}, r"must be \[lowest, highest\]"),
    ({"x": NUMBER | {"log1p": True, "default": -1}}, "log1p needs a value above -1"),
    ({"x": NUMBER | {"log1p": True}}, "would cut off fractions"),
    ({"x": TIME | {"part": "week"}}, "one of unix_time, year"),
    ({"x": TIME | {"part": "year", "shift": 2000}}, "no bounds.*give it a clip"),
    ({"x": TIME | {"part": "hour"}}, "a time may have row 23"),
    ({"x": ID, "y": {"source": "z"}}, "source is 'z', which is no feature that clients send"),
    ({"x": ID, "y": {"source": "x"}, "z": {"source": "y"}}, "source is 'y', which is no feature that clients send"),
    ({"x": ID, "y": {"source": "x", "vocabulary": [5]}}, "'y' goes into no input"),
    ({"y": ID, "x": {"source": "y", "vocabulary": [5]}}, "'y' goes into no input"),
    ({"x": ID, "y": {"source": "x", "kind": "number"}}, "is of kind id"),
    ({"x": ID, "y": {"source": "x", "default": 4}}, "give it to the source 'x'"),
    ({"x": ID, "y": {"source": "x", "hash": "md5", "buckets": 2}}, "send it under two names"),
    ({"x": ID, "y": {"source": "x", "vocabulary": [5, None]}}, "swap the two"),
]


@pytest.mark.parametrize(("features", "message"), BAD_SPECS)
def test_a_spec_that_cannot_be_meant_is_refused(tmp_path, features, message):
    with pytest.raises(rm.SpecError, match=message):
        wrap(tmp_path, table(3), features)


WEIGHTS = [0.11, -0.023, 0.07, 0.3, 0.05, -0.17, 0.29, 0.13, -0.21, 0.19]
GRAPH = f"""g (float[B, 10] x) => (float[B, 1] y) <float[10, 1] w = {{{", ".join(map(str, WEIGHTS))}}}> {{
  z = MatMul(x, w)  y = Sigmoid(z)
}}"""
SPEC = """
features:
  query: {kind: text, tokeniser: keras, vocabulary: [dont, stop, now], max_length: 3, overflow: keep_first}
  at:    {kind: datetime, part: hour, utc_offset: 2}
  month: {source: at, part: month, utc_offset: 0, shift: 1}
  age:   {kind: number, edges: [18, 30, 65], closed: right, first_row: 1, unknown_row: 0}
  price: {kind: number, log1p: true}
  stock: {kind: number, clip: [0, 9]}
  item:  {kind: id, vocabulary: [1, 2, 3]}
  brand: {source: item, vocabulary: {1: 1, 2: 1, 4: 2}, unknown_row: 3}
inputs:
  x: [query, at, month, age, price, stock, item, brand]
"""


@pytest.fixture(scope="module")
def rows():
    draw, made = random.Random(0), []
    for _ in range(70):
        query = " ".join(draw.choices(["Don't", "stop", "NOW!", "please"], k=draw.randrange(5)))
        at = pd.Timestamp("2025-01-01") + pd.Timedelta(minutes=draw.randrange(500_000))
        age, item = draw.choice([None, 10, 18, 25, 30, 70]), draw.randint(1, 5)
        price, stock = round(draw.random() * 9, 2), draw.randint(-3, 14)
        words = [{"dont": 1, "stop": 2, "now": 3}.get(each, 0) for each in keras_tokens(query)]
        x = [*[*words, 0, 0, 0][:3], (at.hour + 2) % 24, at.month - 1]
        x += [0 if age is None else np.digitize(age, [18, 30, 65], right=True) + 1, math.log1p(price)]
        x += [np.clip(stock, 0, 9), item * (item < 4), {1: 1, 2: 1, 4: 2}.get(item, 3)]
        row = {"query": query, "at": at.isoformat(), "age": age, "price": price, "stock": stock, "item": item}
        made.append(row | {"score": 1 / (1 + math.exp(-np.dot(x, WEIGHTS)))})
    return made


def test_a_spec_with_every_step_matches_in_every_form(tmp_path, rows):
    result = check(tmp_path, rows, SPEC, graph=GRAPH)
    assert (result.exit_code, result.stderr) == (0, "")
    assert "month: datetime, from at, month in UTC, (x - 1) / 1, required\n" in result.stdout
    for form in FORMS:
        found = open_as(tmp_path / "out.onnx", form).predict(rows, ignore_unknown=True)
        np.testing.assert_allclose(np.ravel(found), [row["score"] for row in rows], atol=1e-5)
    assert_portable(tmp_path / "out.onnx")
    assert place(tmp_path / "out.onnx", tmp_path, requests=[(None, None)] * 2).trace.syncs == 0


def test_the_check_names_the_steps_that_no_row_tried(tmp_path):
    spec = """
features:
  query: {kind: text, vocabulary: [a], max_length: 2, overflow: keep_last}
  seen:  {kind: id_list, buckets: 9, max_length: 2, overflow: keep_first}
  at:    {kind: datetime, part: day, utc_offset: 2}
  year:  {source: at, part: year}
  age:   {kind: number, edges: [18, 30, 65]}
  stock: {kind: number, clip: [0, 9]}
inputs:
  x: [query, seen, at, year, age, stock]
"""
    graph = "g (float[B, 8] x) => (float[B] y) <int64 last = {7}> { y = Gather<axis = 1>(x, last) }"
    usual = {"query": "a b", "seen": [1, 2], "at": "2025-01-01", "age": 20, "stock": 1, "score": 1}
    few = [usual, usual | {"at": "2025-01-02", "age": 70, "stock": -4, "score": 0}]
    assert check(tmp_path, few, spec, graph=graph).stdout.partition("no row has it: ")[2].splitlines()[0] == (
        "a missing 'at', a missing 'age', a value of 'query' longer than 2, a value of 'seen' longer than 2, "
        "a value of 'age' on an edge, a value of 'stock' above 9, a value of 'at' at a second time of day, "
        "a second year of 'year', a value of 'age' in 2 of its bins"
    )
    more = {"query": "a b c", "seen": [1, 2, 3], "at": "2026-01-01T05:00", "age": 30, "stock": 10, "score": 9}
    result = check(tmp_path, [*few, more, usual | {"age": 3}, usual | {"at": None, "age": None}], spec, graph=graph)
    assert (result.exit_code, "not checked" in result.stdout) == (0, False)


def test_the_check_points_to_a_forgotten_lower(tmp_path):
    rows = [{"x": "Oslo", "score": 1}, {"x": "lima", "score": 2}, {"x": "pune", "score": 0}]
    result = check(
        tmp_path, rows, "features: {x: {kind: category, vocabulary: [oslo, lima]}}", graph=echo("float[B] x")
    )
    assert "'x' has values that lower: true would make keys of" in result.stderr


MISTAKES = [
    ("tokeniser: keras", "tokeniser: words-1", "'query': tokeniser: keras"),
    ("keep_first", "keep_last", "'query': overflow: keep_first"),
    ("part: hour", "part: weekday", "'at': part: hour"),
    (", utc_offset: 2", "", "'at': utc_offset: 2"),
    (", shift: 1", "", "'month': shift: 1"),
    ("closed: right", "closed: left", "'age': closed: right"),
    ("[18, 30, 65]", "[0, 18, 30, 65, 120]", r"'age': edges: \[18.0, 30.0, 65.0\]"),
    ("[18, 30, 65]", "[18, 20, 65]", None),
    ("first_row: 1", "first_row: 0", "'age': first_row: 1"),
    ("unknown_row: 0", "unknown_row: 4", "'age': unknown_row: 0"),
    ("log1p: true", "log1p: false", "'price': log1p: true"),
    ("clip: [0, 9]", "clip: [0, 10]", None),
    ("stock: {kind: number,", "stock: {source: price,", None),
    ("unknown_row: 3", "unknown_row: 0", "'brand': unknown_row: 3"),
    ("item, brand", "brand, item", "'brand', 'item': each in the other's place"),
]


@pytest.mark.parametrize(("right", "wrong", "repair"), MISTAKES, ids=[f"{each[0]}>{each[1]}" for each in MISTAKES])
def test_the_check_catches_a_mistake_in_each_step(tmp_path, rows, right, wrong, repair):
    result = check(tmp_path, rows, SPEC.replace(right, wrong), graph=GRAPH)
    assert (result.exit_code, (tmp_path / "out.onnx").exists()) == (1, False)
    assert "rows differ from your scores" in result.stderr
    assert not repair or re.search(f"All of the rows tried would match with:\n  {repair}", result.stderr), result.stderr


def test_a_default_in_yaml_is_a_key_or_a_number_by_its_kind(tmp_path):
    spec = "features: {x: {kind: number, default: 1e1}, y: {source: x, default: 2}}\ninputs: {x: [x, y]}"
    assert command(tmp_path, echo("float[B, 2] x"), spec).exit_code == 0
    assert rawserve.load(tmp_path / "out.onnx", device="cpu").predict([{}]) == [[10, 2]]
