"""A value that a wrapped model has no index for is refused by name, and never scored as another."""

from itertools import islice

import msgspec
import numpy as np
import pandas as pd
import pytest
import skl2onnx
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import LabelEncoder, OneHotEncoder, OrdinalEncoder, StandardScaler

import rawmodel as rm
import rawserve
from rawserve.bench.rows import made_rows
from rawserve.bench.service import ServedModel
from tests.models.wrapping.graphs import echo, wrap
from tests.models.wrapping.test_wrap import SUMMED
from tests.server import serve

FRAME = pd.DataFrame(
    {
        "plan": pd.Series(["free", "pro", "team"] * 8, dtype=object),
        "town": pd.Series(["Oslo", "Lima", "Pune", "Oslo"] * 6, dtype=object),
        "rooms": [2, 3, 5, 5, 3, 2] * 4,
        "floor": np.float32([4, 7] * 12),
        "price": np.float32(range(24)),
    }
)
KINDS = {"plan": "category", "town": "category", "rooms": "id", "floor": "number", "price": "number"}
FEATURES = {name: {"kind": kind} for name, kind in KINDS.items()}
ROW = FRAME.to_dict("records")[0]


def wrap_pipeline(folder, steps, table, features, inputs=None, rows=FRAME):
    """The check inside `wrap` compares the file with scikit-learn on every row."""
    model = make_pipeline(make_column_transformer(*steps), LogisticRegression()).fit(table, FRAME["price"] % 5 < 2)
    converted = skl2onnx.to_onnx(model, table[:1], options={"zipmap": False})
    return wrap(folder, converted, features, inputs, check=rows, against=model.predict_proba(table))


def assert_refused(model, name, value, row=ROW):
    with pytest.raises(rawserve.InputError, match=rf"instances\[1\]\.{name}.*(is not among|is missing)"):
        model.predict([row, row | {name: value}])


@pytest.mark.parametrize("encoder", [OneHotEncoder, OrdinalEncoder])
def test_pipeline_with_a_strict_encoder_takes_its_categories_and_defaults_and_no_others(tmp_path, encoder):
    steps = (encoder(), ["plan", "town"]), (encoder(), ["rooms"]), (OneHotEncoder(), ["floor"])
    features = FEATURES | {"town": {"kind": "category", "default": "Lima"}, "price": {"kind": "number", "default": 9}}
    model = wrap_pipeline(tmp_path, [*steps, (StandardScaler(), ["price"])], FRAME, features)
    assert model.predict(ROW | {"town": None, "price": None}) == model.predict(ROW | {"town": "Lima", "price": 9})
    assert not model.rows_run_alone
    for name, value in [("plan", "gold"), ("plan", None), ("town", "Rome"), ("rooms", 4)]:
        assert_refused(model, name, value)


def test_strict_encoder_behind_an_imputer_is_wrapped(tmp_path):
    gaps = {"plan": "", "rooms": -1.0, "floor": np.nan}
    imputers = {name: SimpleImputer(missing_values=gap, strategy="most_frequent") for name, gap in gaps.items()}
    steps = [(make_pipeline(imputer, OneHotEncoder()), [name]) for name, imputer in imputers.items()]
    model = wrap_pipeline(tmp_path, steps, FRAME[list(gaps)], {name: FEATURES[name] for name in gaps})
    assert model.predict({"plan": "pro", "rooms": 3}) == model.predict({"plan": "pro", "rooms": 3, "floor": 4})


def test_strict_encoder_reads_its_column_of_a_packed_input_or_of_a_vector(tmp_path):
    table, steps = FRAME[["price", "rooms"]].to_numpy("float32"), [(StandardScaler(), [0]), (OneHotEncoder(), [1])]
    features = {"price": {"kind": "number"}, "rooms": {"kind": "id", "vocabulary": {2: 2, 3: 3, 5: 5}}}
    packed = wrap_pipeline(tmp_path, steps, table, features, {"X": list(features)})
    assert_refused(packed, "rooms", 4, {"price": 1, "rooms": 2})
    rows = [{"X": row} for row in table.tolist()]
    assert_refused(
        wrap_pipeline(tmp_path, steps, table, {"X": {"kind": "vector", "size": 2}}, rows=rows), "X", None, rows[0]
    )


def test_default_that_a_strict_encoder_lacks_is_refused(tmp_path):
    with pytest.raises(rm.SpecError, match="'plan': default is \"gold\""):
        wrap_pipeline(
            tmp_path, [(OneHotEncoder(), ["plan"])], FRAME[["plan"]], {"plan": {"kind": "category", "default": "gold"}}
        )


@pytest.mark.parametrize(
    "options",
    [
        {"vocabulary": LabelEncoder().fit(["a", "b"]), "first_row": 0},
        {"vocabulary": LabelEncoder().fit(["<pad>", "b"])},
        {"vocabulary": ["a", "b"], "first_row": 0},
        {"vocabulary": ["[deleted]", "b"], "first_row": 0},
        {"vocabulary": ["A", "b"], "first_row": 0, "lower": True},
        {"vocabulary": {"b": 1, "a": 0}},
        {"vocabulary": {"<pad>": 0, "b": 1, "<unk>": 2}},
    ],
    ids=range(7),
)
def test_unknown_value_is_refused_where_index_0_is_a_keys_own(tmp_path, options):
    model = wrap(tmp_path, echo("int64[B] x"), {"x": {"kind": "category", **options}})
    assert model.predict({"x": "b"}) == [1]
    for value in ("z", None):
        assert_refused(model, "x", value, {"x": "b"})


@pytest.mark.parametrize(
    "options",
    [
        {"vocabulary": ["a", "b"], "first_row": 0, "unknown_row": 0},
        {"vocabulary": ["[UNK]", "b"], "first_row": 0},
        {"vocabulary": {"<pad>": 0, "b": 1}},
        {"vocabulary": {"b": 1}},
    ],
    ids=str,
)
def test_unknown_value_takes_index_0_where_that_is_free_or_asked_for(tmp_path, options):
    model = wrap(tmp_path, echo("int64[B] x"), {"x": {"kind": "category", **options}})
    assert model.predict([{"x": "b"}, {"x": "z"}, {}]) == [1, 0, 0]


def test_check_on_a_refused_value_names_the_option_that_takes_it(tmp_path):
    features = {"x": {"kind": "id", "vocabulary": [7, 8], "first_row": 0}}
    with pytest.raises(rawserve.InputError, match=r"row 2.*9 is not among.*unknown_row"):
        wrap(tmp_path, echo("int64[B] x"), features, check=[{"x": 8}, {"x": 9}], against=[1, 0])


def test_list_with_an_unknown_id_is_a_400_and_bench_sends_none(tmp_path):
    model = wrap(tmp_path, SUMMED, {"x": {"kind": "id_list", "vocabulary": [70, 80, 90], "first_row": 0}})
    with serve(model.path) as server:
        reply = server.client.post("/predict", json={"instances": [{"x": [80, 81]}]})
        assert (reply.status_code, reply.json()["error"].partition(":")[0]) == (400, "instances[0].x[1]")
        served = msgspec.convert(server.client.get("/models").json()["models"][0], ServedModel)
        rows = list(islice(made_rows(served), 20))
        assert server.predict(rows) == [sum(key - 70 for key in row["x"]) for row in rows]


@pytest.mark.parametrize("encoder", [OneHotEncoder, OrdinalEncoder])
@pytest.mark.parametrize("is_imputed", [False, True])
@pytest.mark.parametrize("is_vector", [False, True])
def test_a_float_that_a_strict_encoder_lacks_is_refused_by_name(tmp_path, encoder, is_imputed, is_vector):
    table = FRAME[["rooms", "floor"]].to_numpy(np.float32)
    model = make_pipeline(*[SimpleImputer(strategy="most_frequent")] * is_imputed, encoder(), LogisticRegression())
    graph = skl2onnx.to_onnx(model.fit(table, FRAME["price"] % 5 < 2), table[:1], options={"zipmap": False})
    features = {"X": {"kind": "vector", "size": 2}} if is_vector else dict.fromkeys("ab", FEATURES["floor"])
    rows = [
        {"X": row} if is_vector else dict(zip("ab", row, strict=True)) for row in [*table.tolist(), [2, 5], [2, 4.5]]
    ]
    spec = {"features": features, "inputs": {"X": list(features)}, "outputs": "probabilities"}
    rm.wrap(graph, spec, tmp_path / "m.onnx", check=rows[:-2], against=model.predict_proba(table))
    loaded = rawserve.load(tmp_path / "m.onnx", device="cpu")
    for row in rows[-2:]:
        with pytest.raises(rawserve.InputError, match=r"\[1\]\.(b|X\[1\]): .* is not among the values"):
            loaded.predict([rows[0], row])
    if is_imputed and not is_vector:
        assert loaded.predict({"a": 2})[0] == pytest.approx(model.predict_proba([[2, np.nan]])[0], abs=1e-5)


@pytest.mark.parametrize("encoder", [OneHotEncoder, OrdinalEncoder])
@pytest.mark.parametrize("is_vector", [False, True])
@pytest.mark.parametrize(
    ("values", "scaling"),
    [([0.5, 1.5, 3], {"scale": 0.5}), ([2019, 2020, 2024], {"shift": 2000})],
    ids=["scale", "shift"],
)
def test_a_scaled_number_that_a_strict_encoder_lacks_is_refused(tmp_path, encoder, is_vector, values, scaling):
    check_scaled(tmp_path, encoder, is_vector, values, scaling)


def test_a_strict_encoders_rounded_keys_give_back_the_raw_numbers(tmp_path):
    check_scaled(tmp_path, OrdinalEncoder, False, [0, 0.1, 19.99, 1234567], {"shift": 40.5, "scale": 12.1})
    with pytest.raises(rm.SpecError, match="leave out shift and scale"):
        check_scaled(tmp_path, OrdinalEncoder, False, [1, 123456789], {"scale": 1000})


def check_scaled(folder, encoder, is_vector, values, scaling):
    table = np.float32((np.array(values)[:, None] - scaling.get("shift", 0)) / scaling.get("scale", 1))
    model = make_pipeline(encoder(), LogisticRegression()).fit(table, np.arange(len(values)) > 0)
    graph = skl2onnx.to_onnx(model, table[:1], options={"zipmap": False})
    feature = ({"kind": "vector", "size": 1} if is_vector else {"kind": "number", "default": values[1]}) | scaling
    *rows, unknown = ({"X": [value] if is_vector else value} for value in (*values, values[0] + 0.25))
    spec = {"features": {"X": feature}, "inputs": {"X": ["X"]}, "outputs": "probabilities"}
    rm.wrap(graph, spec, folder / "m.onnx", check=rows, against=model.predict_proba(table))
    loaded = rawserve.load(folder / "m.onnx", device="cpu")
    np.testing.assert_allclose(loaded.predict(rows), model.predict_proba(table), atol=1e-5)
    with pytest.raises(rawserve.InputError, match=r"X.* is not among the values"):
        loaded.predict([unknown])
