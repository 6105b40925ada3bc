"""Small random models of each tree shape, statistic and loss answer as CatBoost does, on unseen values and gaps."""

from random import Random

import catboost
import numpy as np
import pandas as pd
import pytest
from catboost import CatBoostClassifier, CatBoostRanker, CatBoostRegressor

from rawmodel.wrapping.catboost.cbm import read_cbm
from rawmodel.wrapping.catboost.model import Match, StatisticKind, Threshold
from tests.models.wrapping.catboost.models import (
    as_rows,
    assert_same,
    assert_wraps,
    classes_of,
    fit,
    make_frame,
    wrapped,
)

SHAPES = ["SymmetricTree", "Depthwise", "Lossguide"]
STATISTICS = {
    "Borders:TargetBorderCount=3:Prior=0.3:Prior=-1": StatisticKind.BORDERS,
    "Buckets:TargetBorderCount=2:CtrBorderCount=40": StatisticKind.BUCKETS,
    "BinarizedTargetMeanValue:TargetBorderCount=4": StatisticKind.BINARIZED_TARGET_MEAN,
    "Counter:CtrBorderCount=255": StatisticKind.COUNTER,
}
CHOICES = {"depth": [1, 2, 4, 6, 9], "one_hot_max_size": [0, 2, 4], "nan_mode": ["Min", "Max"]}
TRAIN, SIGNAL = make_frame(0)
OTHERS, _ = make_frame(1, spread=2)


def read(model, folder):
    model.save_model(str(folder / "m.cbm"))
    return read_cbm(folder / "m.cbm")


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("statistic", STATISTICS)
@pytest.mark.parametrize("draw", range(2))
def test_a_random_model_answers_as_catboost_does(shape, statistic, draw, tmp_path):
    random = Random(f"{shape} {statistic} {draw}")
    options = {name: random.choice(values) for name, values in CHOICES.items()}
    options |= {"simple_ctr": statistic, "combinations_ctr": statistic, "grow_policy": shape}
    model = fit(CatBoostRegressor, *make_frame(seed := random.randrange(10**6)), **options)
    assert {each.kind for each in read(model, tmp_path).statistics} <= {STATISTICS[statistic]}
    assert_wraps(model, tmp_path, make_frame(seed + 1, spread=2)[0])


@pytest.mark.parametrize("statistic", STATISTICS)
def test_combinations_of_categories_numbers_and_one_hot_splits(statistic, tmp_path):
    options = {"simple_ctr": statistic, "combinations_ctr": statistic, "max_ctr_complexity": 4, "model_size_reg": 0}
    model = fit(CatBoostRegressor, TRAIN, SIGNAL, iterations=25, nan_mode="Max", **options)
    combinations = [each.combination for each in read(model, tmp_path).statistics]
    assert max(len(each.features) for each in combinations) > 1
    assert {type(condition) for each in combinations for condition in each.conditions} == {Threshold, Match}
    assert_wraps(model, tmp_path, OTHERS)


def test_a_deep_tree_s_combinations_hold_many_conditions(tmp_path):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.random((3000, 8)) > 0.1, columns=list("abcdefgh"), dtype=float)
    signal = frame.sum(axis=1) * 5 + frame.prod(axis=1) * ((users := random.integers(0, 30, 3000)) % 2)
    model = fit(
        CatBoostRegressor, frame := frame.assign(user=users), signal, depth=10, max_ctr_complexity=4, model_size_reg=0
    )
    assert max(len(each.combination.conditions) for each in read(model, tmp_path).statistics) > 6
    assert_wraps(model, tmp_path, frame[:300])


class OwnLoss:
    def calc_ders_range(self, scores, targets, _):
        return [(target - 1 / (1 + np.exp(-score)), -0.25) for score, target in zip(scores, targets, strict=True)]


LOSSES = {
    "binary": (CatBoostClassifier, classes_of(SIGNAL, 2), {}),
    "booleans": (CatBoostClassifier, classes_of(SIGNAL, 2) > 0, {}),
    "whole floats": (CatBoostClassifier, classes_of(SIGNAL, 2) * 3.0 - 1, {}),
    "fractions": (CatBoostClassifier, classes_of(SIGNAL, 3) / 2, {}),
    "probabilities": (CatBoostClassifier, classes_of(SIGNAL, 5) / 4, {"loss_function": "CrossEntropy"}),
    "target border": (CatBoostClassifier, SIGNAL, {"target_border": 1.5}),
    "names": (CatBoostClassifier, np.array(["low", "mid", "é"])[classes_of(SIGNAL, 3)], {}),
    "ordered names": (
        CatBoostClassifier,
        np.array(["a", "b", "c"])[classes_of(SIGNAL, 3)],
        {"class_names": ["c", "none", "a", "b"], "grow_policy": "Lossguide"},
    ),
    "absent classes": (CatBoostClassifier, classes_of(SIGNAL, 3) * 2, {"classes_count": 6}),
    "many classes": (
        CatBoostClassifier,
        classes_of(SIGNAL, 70),
        {"iterations": 18, "depth": 2, "one_hot_max_size": 20},
    ),
    "one against all": (CatBoostClassifier, classes_of(SIGNAL, 3), {"loss_function": "MultiClassOneVsAll"}),
    "labels": (CatBoostClassifier, np.c_[SIGNAL > 1, SIGNAL > 2] * 1, {"loss_function": "MultiLogloss"}),
    "large values": (CatBoostRegressor, SIGNAL * 1e6, {}),
    "poisson": (CatBoostRegressor, classes_of(SIGNAL, 4), {"loss_function": "Poisson"}),
    "uncertainty": (CatBoostRegressor, SIGNAL, {"loss_function": "RMSEWithUncertainty"}),
    "two targets": (CatBoostRegressor, np.c_[SIGNAL, SIGNAL**2], {"loss_function": "MultiRMSE"}),
    "own loss": (CatBoostClassifier, classes_of(SIGNAL, 2), {"loss_function": OwnLoss(), "eval_metric": "Logloss"}),
    "ranking by counts": (
        CatBoostRanker,
        classes_of(SIGNAL, 4),
        {"group_id": np.arange(len(SIGNAL)) // 10, "loss_function": "Poisson"},
    ),
    "ranking": (CatBoostRanker, classes_of(SIGNAL, 4), {"group_id": np.arange(len(SIGNAL)) // 10}),
}


@pytest.mark.parametrize("case", LOSSES)
def test_each_loss_gives_what_predict_and_predict_proba_do(case, tmp_path):
    kind, target, options = LOSSES[case]
    assert_wraps(fit(kind, TRAIN, target, **{"depth": 3} | options), tmp_path, OTHERS)


@pytest.mark.parametrize(
    ("case", "keys"),
    [("binary", ["0", "1"]), ("booleans", ["false", "true"]), ("ordered names", ["c", "none", "a", "b"])],
)
def test_probabilities_are_an_object_by_class(case, keys, tmp_path):
    kind, target, options = LOSSES[case]
    (answer,) = wrapped(fit(kind, TRAIN, target, depth=2, **options), tmp_path).predict([{}])
    assert (list(answer), list(answer["probabilities"])) == (["label", "probabilities"], keys)


def test_a_saved_model_with_its_own_loss_gives_raw_scores_and_says_so(tmp_path):
    kind, target, options = LOSSES["own loss"]
    (model := fit(kind, TRAIN, target, iterations=2, **options)).save_model(str(path := tmp_path / "m.cbm"))
    with pytest.warns(UserWarning, match="a loss of your own, so the file gives its raw scores"):
        answers = wrapped(path, tmp_path).predict(as_rows(OTHERS))
    np.testing.assert_allclose(answers, model.predict(OTHERS, "RawFormulaVal"), rtol=0, atol=1e-5)


@pytest.mark.parametrize("case", ["poisson", "uncertainty"])
def test_a_sum_of_regressors_gives_raw_scores_as_its_predict_does(case, tmp_path):
    kind, target, options = LOSSES[case]
    model = catboost.sum_models([fit(kind, TRAIN, target, iterations=3, **options)] * 2)
    assert_wraps(catboost.to_regressor(model), tmp_path, OTHERS)


@pytest.mark.parametrize("case", ["binary", "labels"])
def test_the_label_follows_the_model_s_own_threshold(case, tmp_path):
    kind, target, options = LOSSES[case]
    model = fit(kind, TRAIN, target, **options)
    usual = model.predict(OTHERS)
    model.set_probability_threshold(0.9)
    assert (model.predict(OTHERS) != usual).any()
    assert_wraps(model, tmp_path, OTHERS)


def test_a_scaled_sum_of_models_with_trees_of_many_depths(tmp_path):
    model = catboost.sum_models([fit(CatBoostRegressor, TRAIN, SIGNAL, depth=x, iterations=3) for x in (0, 2, 7, 10)])
    model.set_scale_and_bias(0.3, [-4.0])
    assert_wraps(model, tmp_path, OTHERS)


@pytest.mark.parametrize("columns", [["price", "age"], ["user", "city"], ["plan"]], ids=str)
def test_a_model_with_one_kind_of_feature(columns, tmp_path):
    assert_wraps(fit(CatBoostRegressor, TRAIN[columns], SIGNAL), tmp_path, OTHERS[columns])


def test_a_number_on_a_border_falls_on_catboost_s_side(tmp_path):
    model = fit(CatBoostRegressor, TRAIN[["price"]], SIGNAL)
    borders = np.array([x for x in model.get_borders()[0] if abs(x) < 100], np.float32)
    numbers = np.concatenate([borders, np.nextafter(borders, 9), borders.astype(float) + 1e-12, [3e38, -3e38]])
    assert_same(wrapped(model, tmp_path).predict({"price": numbers.tolist()}), model, numbers[:, None])


def test_features_without_names_are_called_by_their_columns(tmp_path):
    model = fit(CatBoostRegressor, TRAIN.to_numpy(), SIGNAL, cat_features=[1, 2, 4, 5])
    rows = as_rows(OTHERS.set_axis(list("012345"), axis=1))
    assert_same(wrapped(model, tmp_path).predict(rows), model, OTHERS.to_numpy())


def test_features_may_be_unused_or_have_the_names_of_outputs(tmp_path):
    def renamed(frame):
        return frame.rename(columns={"price": "label", "age": "feature_0"}).assign(leaves=1.0, colour="same")

    assert_wraps(fit(CatBoostClassifier, renamed(TRAIN), classes_of(SIGNAL, 2)), tmp_path, renamed(OTHERS))
