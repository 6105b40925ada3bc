"""A value reaches a graph only if the graph can take it."""

import numpy as np
import pandas as pd
import pytest
from skl2onnx import to_onnx
from sklearn.compose import make_column_transformer
from sklearn.ensemble import ExtraTreesRegressor, HistGradientBoostingRegressor
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler

import rawserve
from rawserve.artifact.compatibility import breaking_changes
from rawserve.artifact.description import describe
from tests.graphs import save_graph, scaled
from tests.server import serve

TABLES = "float[4] four = {0, 10, 20, 30}, float[2] two = {1, 2}, int64 a = {0}, int64 b = {1}"
COLUMNS = f"""g (float[B, 3] x) => (float[B] y) <{TABLES}, int64 c = {{2}}> {{
    whole = Cast<to = 7>(x) one = Gather<axis = 1>(whole, a) other = Gather<axis = 1>(whole, b)
    p = Gather(four, one) q = Gather(two, other) r = Gather<axis = 1>(x, c) y = Sum(p, q, r) }}"""
FIELDS = f"""g (int32[B, 2] x) => (float[B, 2] y) <{TABLES}, int32[2] starts = {{0, 2}}> {{
    at = Add(x, starts) y = Gather(four, at) }}"""
LIST = f"""g (int64[N] x__values, int64[M] x__offsets) => (float[B] y)
    <{TABLES}, float[1] none = {{0}}, int64[1] zero = {{0}}, int64[1] one = {{1}}, int64[1] last = {{-1}},
     int64[1] end = {{1000000}}> {{
    found = Gather(four, x__values) padded = Concat<axis = 0>(none, found) running = CumSum(padded, a)
    at = Gather(running, x__offsets) stops = Slice(at, one, end) starts = Slice(at, zero, last)
    y = Sub(stops, starts) }}"""
FROM_ONE = f"g (int64[B] x) => (float[B] y) <{TABLES}> {{ at = Sub(x, b) y = Gather(four, at) }}"
INDEXED = f"""g (int64[B] x) => (float[B] y) <{TABLES}, int64[1] last = {{1}}> {{
    at = Unsqueeze(x, last) y = GatherND(four, at) }}"""
MASKED = f"""g (int64[B] x) => (float[B] y) <{TABLES}, float none = {{7}}> {{
    real = GreaterOrEqual(x, a) found = Gather(four, x) y = Where(real, found, none) }}"""
CAPPED = f"g (int64[B] x) => (float[B] y) <{TABLES}, int64 top = {{3}}> {{ %s y = Gather(four, at) }}"
CAPS = ["Min", "Clip", "Where"]
RANDOM = np.random.default_rng(0)
NUMBERS = RANDOM.normal(size=(80, 3)).astype(np.float32)
GAPS = np.where(RANDOM.random(NUMBERS.shape) < 0.2, np.nan, NUMBERS).astype(np.float32)


@pytest.fixture
def load(tmp_path):
    def opened(graph):
        if isinstance(graph, str):
            return rawserve.load(save_graph(tmp_path / "m.onnx", graph), device="cpu")
        (tmp_path / "m.onnx").write_bytes(graph.SerializeToString())
        return rawserve.load(tmp_path / "m.onnx", device="cpu")

    return opened


@pytest.mark.parametrize(
    ("graph", "good", "answer", "bad", "words"),
    [
        (COLUMNS, [3, 1, -50], -18, [3, 2, 0], r"x\[1\]: 2.0 is outside .* 0\.\.1"),
        (COLUMNS, [0, 0, 99], 100, [-1, 0, 0], r"x\[0\]: -1.0 is outside .* 0\.\.3"),
        (COLUMNS, [0, 0, 0], 1, [None, 0, 0], r"x\[0\]: is missing"),
        (FIELDS, [1, 1], [10, 30], [1, 2], r"x\[1\]: 2 is outside"),
        (FIELDS, [1, 1], [10, 30], [1, -1], r"x\[1\]: -1 is outside .* 0\.\.1"),
        (FIELDS, [1, 1], [10, 30], [2, 0], r"x\[0\]: 2 is outside .* 0\.\.1"),
        (CAPPED % "at = Mul(x, top)", 1, 30, -1, "x: -1 is outside"),
        (LIST, [3, 1], 40, [3, 1, -4], r"x\[2\]: -4 is outside"),
        (FROM_ONE, 4, 30, 0, r"x: 0 is outside .* 1\.\.4"),
        (INDEXED, 3, 30, -2, "x: -2 is outside"),
        (MASKED, -1, 7, -2, "x: -2 is outside"),
        (CAPPED % "at = Min(x, top)", 99, 30, -1, "x: -1 is outside"),
        (CAPPED % 'at = Clip(x, "", top)', 99, 30, -1, "x: -1 is outside"),
        (CAPPED % "low = Less(x, top) at = Where(low, x, top)", 99, 30, -1, "x: -1 is outside"),
    ],
    ids=[
        "past the end",
        "negative",
        "missing",
        "offsets",
        "earlier field",
        "later field",
        "scaled",
        "list",
        "from one",
        "GatherND",
        "masked",
        *CAPS,
    ],
)
def test_index_outside_its_table_is_refused_with_its_row_and_place(load, graph, good, answer, bad, words):
    model = load(graph)
    assert (model.predict([{"x": good}]), model.warm, model.rows_run_alone) == ([answer], True, False)
    with pytest.raises(rawserve.InputError, match=r"instances\[1\]\." + words):
        model.predict([{"x": good}, {"x": bad}])
    with pytest.raises(rawserve.InputError, match=r"context\." + words):
        model.predict([{}, {}], context={"x": bad})


def test_ordinal_encoder_takes_an_unknown_category_only_if_it_did_in_scikit_learn(load):
    frame = pd.DataFrame({"plan": pd.Series(["free", "pro"], dtype=object)})
    with pytest.raises(rawserve.InputError, match=r"instances\[0\]\.plan"):
        load(to_onnx(OrdinalEncoder().fit(frame), frame)).predict([{"plan": "new"}])
    lenient = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1).fit(frame)
    assert load(to_onnx(lenient, frame)).predict([{"plan": "new"}, {"plan": "pro"}]) == [[-1], [1]]


@pytest.mark.parametrize("encoder", [OneHotEncoder(sparse_output=False), OrdinalEncoder()], ids=["one-hot", "ordinal"])
@pytest.mark.parametrize(
    ("table", "imputers", "gap", "unknown"),
    [
        (np.array([["S", "a"], ["M", "b"], ["M", ""]], object), [""], "", "S"),
        (np.array([["S", "a"], ["M", "b"]], object), [], "a", "S"),
        (np.array([[1, 5], [2, 7]]), [], 5, 1),
        (np.array([[1, 5], [2, 7], [2, np.nan]], np.float32), [np.nan], np.nan, 5.5),
    ],
    ids=["filled strings", "strings", "integers", "filled floats"],
)
def test_unknown_category_in_a_wide_input_is_refused_with_its_place(load, encoder, table, imputers, gap, unknown):
    steps = [SimpleImputer(missing_values=each, strategy="most_frequent") for each in imputers]
    pipeline = make_pipeline(*steps, encoder).fit(table)
    model, first = load(to_onnx(pipeline, table[:1])), table[0].tolist()[0]
    assert (model.warm, model.rows_run_alone) == (True, False)
    assert model.predict([{"X": [first, gap]}]) == pipeline.transform(np.array([[first, gap]], table.dtype)).tolist()
    with pytest.raises(rawserve.InputError, match=r"instances\[1\]\.X\[1\]: .* is not among the values"):
        model.predict([{"X": [first, gap]}, {"X": [first, unknown]}])
    assert "choices" not in str(describe(model)["features"])


@pytest.mark.parametrize("encoder", [OneHotEncoder(sparse_output=False), OrdinalEncoder()], ids=["one-hot", "ordinal"])
@pytest.mark.parametrize("count", [3, 21_000])
def test_unknown_category_is_refused_behind_an_imputer_and_among_very_many(load, encoder, count):
    frame = pd.DataFrame({"shop": pd.Series([f"s{at}" for at in range(count)] + ["s1", ""], dtype=object)})
    imputer = SimpleImputer(missing_values="", strategy="most_frequent").fit(frame)
    pipeline = make_pipeline(imputer, encoder.fit(imputer.transform(frame)))
    model = load(to_onnx(pipeline, frame[:1]))
    assert model.predict([{"shop": f"s{count - 1}"}, {}]) == pipeline.transform(frame.iloc[[-3, -1]]).tolist()
    with pytest.raises(rawserve.InputError, match=r"instances\[0\]\.shop: .* is not among the values"):
        model.predict([{"shop": "new"}])


def test_index_past_its_table_after_any_arithmetic_is_a_400_that_names_its_features(tmp_path):
    graph = f"""g (int64[B] day, int64[B] shop, float[B] price) => (float[B] y) <{TABLES}, int64 n = {{2}}> {{
        row = Mul(day, n) at = Add(row, shop) found = Gather(four, at) y = Mul(found, price) }}"""
    with serve(save_graph(tmp_path / "m.onnx", graph)) as server:
        reply = server.client.post("/predict", json={"day": 2, "shop": 0, "price": 1})
        assert (reply.status_code, reply.json()["error"][:36]) == (400, "day or shop: gives an index outside ")
        assert server.predict([{"day": 1, "shop": 1, "price": 2}]) == [60]


def test_positions_and_reserved_rows_are_not_taken_for_fields(load):
    graph = f"""g (int64[B, 2] x, int64[B] z) => (float[B, 2] y, float[B] w) <{TABLES}, int64[2] steps = {{0, 1}}> {{
        at = Add(x, steps) y = Gather(four, at) next = Add(z, b) w = Gather(four, next) }}"""
    assert load(graph).predict([{"x": [3, 2], "z": 2}]) == [{"y": [30, 30], "w": 30}]


FILLED = "gap = IsNaN(a) own = Where(gap, zero, a) "


@pytest.mark.parametrize(
    ("nodes", "taken"),
    [
        (FILLED + "y = Add(own, b)", "a"),
        (FILLED + "raw = Relu(a) y = Sum(own, raw, b)", ""),
        ("gap = IsNaN(a) flag = Cast<to = 1>(gap) y = Sum(flag, a, b)", ""),
        ("gap = IsNaN(b) own = Where(gap, zero, a) y = Identity(own)", "b"),
        ("same = Equal(a, a) own = Where(same, a, zero) y = Add(own, b)", "a"),
        ("ratio = Div(a, b) gap = IsNaN(ratio) ok = Not(gap) y = Where(ok, ratio, zero)", "ab"),
        ("p = IsNaN(a) q = IsNaN(b) gap = Or(p, q) both = Mul(a, b) y = Where(gap, zero, both)", "ab"),
        ("over = Greater(a, b) out = Cast<to = 1>(over) gap = IsNaN(out) y = Where(gap, zero, out)", ""),
        ("sum = Add(a, b) out = Sigmoid(sum) gap = IsNaN(out) y = Where(gap, zero, out)", ""),
        (
            "gap = IsNaN(a) places = NonZero(gap) at = Transpose(places) count = Shape<end = 1>(at) "
            "fill = Expand(zero, count) own = ScatterND(a, at, fill) y = Add(own, b)",
            "a",
        ),
    ],
    ids=range(10),
)
def test_test_for_nan_clears_only_the_numbers_that_it_protects(load, nodes, taken):
    model = load(f"g (float[B] a, float[B] b) => (float[B] y) <float zero = {{0}}> {{ {nodes} }}")
    assert "".join(each.name for each in model.signature.features if not each.required) == taken
    for name in taken:
        assert np.isfinite(model.predict([{"a": 2, "b": 3, name: None}])).all()


def test_id_that_the_graph_brings_into_its_table_is_taken(load):
    model = load(
        f"g (int64[B] x) => (float[B] y) <{TABLES}, int64 n = {{4}}> {{ at = Mod(x, n) y = Gather(four, at) }}"
    )
    assert model.predict([{"x": -1}, {"x": 10**12 + 1}]) == [30, 10]


def test_every_protocol_refuses_an_index_outside_its_table(tmp_path):
    tensor = {"name": "x", "datatype": "INT64", "shape": [2], "data": [1, 5]}
    bodies = {"/v1/models/m:predict": {"inputs": {"x": [1, 5]}}, "/v2/models/m/infer": {"inputs": [tensor]}}
    with serve(save_graph(tmp_path / "m.onnx", FROM_ONE)) as server:
        for path, body in bodies.items():
            reply = server.client.post(path, json=body)
            assert (reply.status_code, "x[1]: 5 is outside" in reply.text) == (400, True)


def test_smaller_table_is_a_schema_change(load):
    old, new = (load(FROM_ONE.replace("Gather(four", f"Gather({name}")).manifest for name in ("four", "two"))
    assert list(map(str, breaking_changes(old, new))) == ['"x" now takes only the indices 1..2']
    assert not breaking_changes(new, old)


@pytest.mark.parametrize("nodes", ["y = Relu(x)", "over = Greater(x, zero) y = Cast<to = 1>(over)", "y = Max(zero, x)"])
def test_nan_is_kept_from_a_graph_that_would_make_a_number_of_it(load, nodes):
    model = load(f"g (float[B] x) => (float[B] y) <float zero = {{0}}> {{ {nodes} }}")
    with pytest.raises(rawserve.InputError, match=r"instances\[1\]\.x: is missing.*rawmodel wrap"):
        model.predict([{"x": 1}, {"x": float("nan")}])


@pytest.mark.parametrize(
    ("estimator", "taken"),
    [
        (ExtraTreesRegressor(3, random_state=0), []),
        (HistGradientBoostingRegressor(max_iter=5, min_samples_leaf=2), [0, 1, 2]),
        (make_pipeline(StandardScaler(), SimpleImputer(), ExtraTreesRegressor(3, random_state=0)), [0, 1, 2]),
        (make_pipeline(KNNImputer(), Ridge()), [0, 1, 2]),
        (make_pipeline(SimpleImputer(add_indicator=True), Ridge()), []),
        (
            make_pipeline(
                make_column_transformer((SimpleImputer(), [0]), (StandardScaler(), [1])),
                ExtraTreesRegressor(3, random_state=0),
            ),
            [0, 2],
        ),
    ],
    ids=["forest", "boosting", "imputer", "neighbours", "indicators", "one column filled and one dropped"],
)
def test_gap_gets_scikit_learns_answer_or_is_refused(load, estimator, taken):
    model = load(to_onnx(estimator.fit(GAPS, NUMBERS.sum(1)), NUMBERS[:1]))
    for column in range(3):
        row = [None if at == column else 0.3 for at in range(3)]
        if column in taken:
            expected = estimator.predict(np.array([row], np.float32))
            assert model.predict([{"X": row}])[0] == pytest.approx(expected, abs=1e-4)
        else:
            with pytest.raises(rawserve.InputError, match=rf"X\[{column}\]: is missing"):
                model.predict([{"X": row}])
    with pytest.raises(rawserve.InputError, match="X: is missing"):
        model.predict([{"X": None}])


@pytest.mark.parametrize(
    ("column", "steps"),
    [
        (["S", "M", "M", ""], [SimpleImputer(missing_values="", strategy="most_frequent"), OneHotEncoder()]),
        (["S", "M", "M", ""], [OneHotEncoder()]),
        ([3, 4, 4, 4], [SimpleImputer(strategy="most_frequent"), OneHotEncoder()]),
    ],
    ids=["filled strings", "a category of its own", "filled integers"],
)
def test_missing_key_is_what_the_training_frame_had_for_a_gap(load, column, steps):
    frame = pd.DataFrame({"size": pd.Series(column, dtype=object if "" in column else "int64")})
    pipeline = make_pipeline(*steps, Ridge()).fit(frame, [1, 5, 5, 9])
    answers = load(to_onnx(pipeline, frame[:1])).predict([{"size": column[0]}, {"size": None}])
    assert np.ravel(answers) == pytest.approx(pipeline.predict(frame)[[0, 3]], abs=1e-5)


def test_classifier_whose_indicators_the_converter_dropped_is_refused(load):
    pipeline = make_pipeline(SimpleImputer(add_indicator=True), LogisticRegression()).fit(GAPS, NUMBERS.sum(1) > 0)
    with pytest.raises(rawserve.ModelError, match=r"weights for 6 columns and gets 3.*add_indicator"):
        load(to_onnx(pipeline, NUMBERS[:1]))


def test_text_pipeline_lowers_case_on_a_host_with_no_english_locale(load):
    texts = np.array(["red coat", "blue hat", "red hat"], object)
    pipeline = make_pipeline(CountVectorizer(), Ridge()).fit(texts, [3, 1, 2])
    model = load(to_onnx(pipeline, texts[:1]))
    assert model.predict([{"X": "RED Coat"}])[0] == pytest.approx(pipeline.predict(["RED Coat"]), abs=1e-5)
    assert not model.rows_run_alone


def test_file_with_a_first_axis_of_one_is_served_a_row_at_a_time_even_unchecked(tmp_path):
    graph = "g (float[1, 2] x, float[1] by) => (float[1, 2] y) { y = Mul(x, by) }"
    with serve(save_graph(tmp_path / "m.onnx", graph), "--no-check-rows") as server:
        assert server.predict([{"x": [1, at], "by": 3} for at in range(5)]) == [[3, 3 * at] for at in range(5)]


def test_data_frame_in_another_layout_is_told_how_to_send_rows(tmp_path):
    frame = pd.DataFrame({"x": [1.5, 2.5]})
    with serve(save_graph(tmp_path / "m.onnx", scaled(2))) as server:
        for orient in ("columns", "split", "index", "table"):
            reply = server.client.post("/predict", content=frame.to_json(orient=orient))
            assert (reply.status_code, 'orient="records"' in reply.json()["error"]) == (400, True), orient
        assert '"inputs"' in server.client.post("/predict", json=frame.to_dict("list")).json()["error"]
        assert server.client.post("/predict", content=frame.to_json(orient="records")).json()["predictions"] == [3, 5]
