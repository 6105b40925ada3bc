"""Trees from their usual converters answer raw rows as their own `predict` does."""

import warnings

import lightgbm
import numpy as np
import onnx
import onnxmltools
import pandas as pd
import pytest
import skl2onnx
import xgboost
from onnxmltools.convert.common.data_types import FloatTensorType
from sklearn import ensemble
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import rawmodel as rm
import rawserve
from rawmodel.wrapping import category_splits
from tests.forms import FORMS, open_as
from tests.models.commands import succeed
from tests.models.wrapping.graphs import wrap
from tests.stock import assert_portable

INPUTS = [("x", FloatTensorType([None, 3]))]
NUMBERS = {name: {"kind": "number"} for name in "abc"}


def make_frame(count, seed, towns):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "town": pd.Series(random.choice([f"town{at}" for at in range(towns)], count)).mask(
                random.random(count) < 0.1
            ),
            "shop": random.integers(0, towns, count) * 10**17 + 1,
            "age": pd.Series(random.normal(40, 10, count), dtype="float32").mask(random.random(count) < 0.1),
        }
    )
    effect = (
        frame["town"].str[4:].astype(float).fillna(2) % 3 + (frame["shop"] // 10**17 % 2) + frame["age"].fillna(70) / 20
    )
    return frame, effect + random.normal(0, 0.2, count)


TRAIN, EFFECT = make_frame(2000, 0, towns=12)
HELD_OUT = make_frame(500, 1, towns=14)[0]
TYPES = {name: TRAIN[name].astype("category").dtype for name in ("town", "shop")}
LABELS = {"binary": (EFFECT > 3.5).astype(int), "multiclass": pd.qcut(EFFECT, 3, labels=False), "regression": EFFECT}
FEATURES = {
    "town": {"kind": "category", "vocabulary": TYPES["town"], "first_row": 0, "unknown_row": np.nan},
    "shop": {"kind": "id", "vocabulary": TYPES["shop"], "first_row": 0, "unknown_row": np.nan},
    "age": {"kind": "number"},
}


def as_categories(frame):
    codes = {name: kind.categories.get_indexer(frame[name]) for name, kind in TYPES.items()}
    return frame.assign(**{name: pd.Categorical.from_codes(own, dtype=TYPES[name]) for name, own in codes.items()})


def as_codes(frame):
    codes = {name: kind.categories.get_indexer(frame[name]) for name, kind in TYPES.items()}
    return frame.assign(**{name: np.where(own < 0, np.nan, own) for name, own in codes.items()}).to_numpy("float32")


def assert_wraps(folder, converted, scores):
    model = wrap(folder, converted, FEATURES, {"x": list(FEATURES)}, check=HELD_OUT, against=scores)
    assert not any(feature.required for feature in model.signature.features)
    return model


def scores_of(model, task, inputs):
    return model.predict(inputs) if task == "regression" else model.predict_proba(inputs)


@pytest.mark.parametrize("task", LABELS)
def test_lightgbm_with_its_own_categories_and_its_default_export(tmp_path, task):
    kind = lightgbm.LGBMRegressor if task == "regression" else lightgbm.LGBMClassifier
    model = kind(n_estimators=20, verbose=-1, min_data_per_group=10).fit(as_categories(TRAIN), LABELS[task])
    assert "||" in str(model.booster_.dump_model())
    scores = scores_of(model, task, HELD_OUT.astype(dict.fromkeys(TYPES, "category")))
    wrapped = assert_wraps(tmp_path, onnxmltools.convert_lightgbm(model, initial_types=INPUTS), scores)
    if task == "binary":
        (answer,) = wrapped.predict(HELD_OUT[:1].to_dict("records"))
        assert answer["probabilities"] == pytest.approx(dict(zip("01", scores[0], strict=True)), abs=1e-5)


@pytest.mark.parametrize("native", [False, True], ids=["codes", "categories"])
@pytest.mark.parametrize("task", LABELS)
def test_xgboost_gives_its_own_scores_from_codes_or_categories(tmp_path, task, native):
    kind = xgboost.XGBRegressor if task == "regression" else xgboost.XGBClassifier
    model = kind(n_estimators=20, enable_categorical=True, feature_types=["c", "c", "q"] if native else None)
    model.fit(as_codes(TRAIN), LABELS[task])
    converted = onnxmltools.convert_xgboost(model, initial_types=INPUTS)
    assert_portable(assert_wraps(tmp_path, converted, scores_of(model, task, as_codes(HELD_OUT))).path)


@pytest.mark.parametrize("task", LABELS)
def test_xgboost_on_a_data_frame_once_its_feature_names_are_dropped(tmp_path, task):
    kind = xgboost.XGBRegressor if task == "regression" else xgboost.XGBClassifier
    model = kind(n_estimators=20, enable_categorical=True).fit(as_categories(TRAIN), LABELS[task])
    scores = scores_of(model, task, as_categories(HELD_OUT))
    model.get_booster().feature_names = None
    assert_wraps(tmp_path, onnxmltools.convert_xgboost(model, initial_types=INPUTS), scores)


def comparisons_for_equality(model):
    (trees,) = (node for node in model.graph.node if node.op_type.startswith("TreeEnsemble"))
    return onnx.helper.get_node_attr_value(trees, "nodes_modes").count(b"BRANCH_EQ")


def on_codes_from(first, library="lightgbm"):
    """A model whose categories are numbered from `first`, and its converted form."""
    codes = as_codes(TRAIN) + np.float32([first, first, 0])
    if library == "lightgbm":
        model = lightgbm.LGBMRegressor(n_estimators=20, verbose=-1, min_data_per_group=10)
        model.fit(codes, EFFECT, categorical_feature=[0, 1])
    else:
        model = xgboost.XGBRegressor(n_estimators=20, enable_categorical=True, feature_types=["c", "c", "q"])
        model.fit(codes, EFFECT)
    return model, getattr(onnxmltools, f"convert_{library}")(model, initial_types=INPUTS)


@pytest.mark.parametrize("library", ["lightgbm", "xgboost"])
@pytest.mark.parametrize("limit", [("_MOST_SPLITS", 7), ("_MOST_TABLE_BYTES", 60)])
def test_a_split_on_categories_becomes_one_comparison_within_the_limits(tmp_path, monkeypatch, library, limit):
    model, converted = on_codes_from(100, library)
    features = FEATURES | {name: FEATURES[name] | {"first_row": 100} for name in TYPES}
    scores = model.predict(as_codes(HELD_OUT) + np.float32([100, 100, 0]))

    def left():
        wrapped = wrap(tmp_path, converted, features, {"x": list(features)}, check=HELD_OUT, against=scores)
        assert not any(feature.required for feature in wrapped.signature.features)
        return comparisons_for_equality(onnx.load(wrapped.path))

    fewest = left()
    monkeypatch.setattr(category_splits, *limit)
    assert fewest < left() < comparisons_for_equality(converted)


def test_splits_that_onnx_runtime_tests_in_one_step_are_left(tmp_path):
    _, converted = on_codes_from(1)
    wrapped = wrap(tmp_path, converted, NUMBERS, {"x": list(NUMBERS)})
    assert comparisons_for_equality(onnx.load(wrapped.path)) == comparisons_for_equality(converted) > 0


def test_codes_that_clients_send_as_numbers_split_as_in_lightgbm(tmp_path):
    model, converted = on_codes_from(100)
    codes = np.array([[a, b, 40] for a in (0, 100, 103, 999, -1, np.nan) for b in (100, 105, np.nan)], np.float32)
    wrapped = wrap(tmp_path, converted, NUMBERS, {"x": list(NUMBERS)})
    assert_portable(wrapped.path)
    for form in FORMS:
        found = open_as(wrapped.path, form).predict(pd.DataFrame(codes, columns=list(NUMBERS)))
        np.testing.assert_allclose(np.ravel(found), model.predict(codes), rtol=1e-5)


def from_scikit_learn(model):
    return skl2onnx.to_onnx(model, initial_types=[("x", skl2onnx.common.data_types.FloatTensorType([None, 3]))])


def test_scikit_learn_boosting_with_missing_values(tmp_path):
    model = ensemble.HistGradientBoostingClassifier(max_iter=20).fit(as_codes(TRAIN), LABELS["binary"])
    assert_wraps(tmp_path, from_scikit_learn(model), model.predict_proba(as_codes(HELD_OUT)))


def test_a_forest_whose_converter_drops_its_way_for_gaps_is_refused_nan_and_is_right_with_defaults(tmp_path):
    filled = np.nan_to_num(as_codes(TRAIN), nan=-1)
    model = ensemble.RandomForestClassifier(10, max_depth=6, random_state=0).fit(filled, LABELS["binary"])
    spec, converted = {"features": FEATURES, "inputs": {"x": list(FEATURES)}}, from_scikit_learn(model)
    with pytest.raises(rm.SpecError, match=r"'town'.*NaN.*skl2onnx.*unknown_row"):
        rm.wrap(converted, spec, tmp_path / "m.onnx", check=HELD_OUT, against=model.predict_proba(as_codes(HELD_OUT)))
    features = {name: FEATURES[name] | {"unknown_row": -1} for name in TYPES} | {
        "age": {"kind": "number", "default": -1}
    }
    scores = model.predict_proba(np.nan_to_num(as_codes(HELD_OUT), nan=-1))
    with warnings.catch_warnings(action="error", category=UserWarning):
        rm.wrap(converted, spec | {"features": features}, tmp_path / "m.onnx", check=HELD_OUT, against=scores)


def test_a_pipeline_whose_columns_were_renamed_by_the_converter_takes_them_as_they_were(tmp_path):
    names = {"town": "home.town", "age": "age (years)"}
    frame = TRAIN[list(names)].fillna({"town": "none", "age": 0}).rename(columns=names)
    columns = (OneHotEncoder(handle_unknown="ignore"), ["home.town"]), (StandardScaler(), ["age (years)"])
    model = make_pipeline(make_column_transformer(*columns), LogisticRegression()).fit(frame, LABELS["binary"])
    onnx.save(converted := skl2onnx.to_onnx(model, frame[:1], options={"zipmap": False}), tmp_path / "plain.onnx")
    scores, features = (
        model.predict_proba(frame),
        {"home.town": {"kind": "category"}, "age (years)": {"kind": "number"}},
    )
    wrapped = wrap(tmp_path, converted, features, outputs=["probabilities"], check=frame, against=scores)
    assert wrapped.predict(frame[:1].to_dict("records")) == [pytest.approx(scores[0], abs=1e-5)]
    assert list(rawserve.load(tmp_path / "plain.onnx").signature.positions) == ["home_town", "age__years_"]
    frame.to_csv(data := tmp_path / "rows.csv", index=False, sep=";")
    succeed("predict", tmp_path / "plain.onnx", data, "--keep=home.town", "--out", tmp_path / "o.jsonl")
    written = pd.read_json(tmp_path / "o.jsonl", lines=True)
    np.testing.assert_allclose(written["probabilities"].tolist(), scores, atol=1e-5)
    assert written["home.town"].tolist() == frame["home.town"].tolist()


def test_a_number_is_required_where_scikit_learn_would_refuse_its_nan(tmp_path):
    model = KNeighborsClassifier().fit(np.nan_to_num(as_codes(TRAIN))[:50], LABELS["binary"][:50])
    wrapped = wrap(tmp_path, from_scikit_learn(model), {name: {"kind": "number"} for name in "abc"}, {"x": list("abc")})
    with pytest.raises(rawserve.InputError, match="b: is missing"):
        wrapped.predict({"a": 1, "c": 1})
