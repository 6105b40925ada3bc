"""The matrix's LightGBM, CatBoost and scikit-learn models, each trained with its defaults on one generated table."""

from functools import cache, partial
from pathlib import Path
from typing import Any

import catboost
import lightgbm
import numpy as np
import onnx
import onnxmltools
import pandas as pd
import skl2onnx
from onnxmltools.convert.common.data_types import FloatTensorType
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import rawmodel as rm
from loadtest.matrix.cases import ROWS, Case, as_rows, draw, random_ids
from loadtest.peers.libraries import CatBoost, Library, LightGbm, Rows, ScikitLearn

IDS, STRINGS = {"user": 2000, "item": 500}, {"city": 200, "device": 20, "plan": 4}
CATEGORIES, NUMBERS = [*IDS, *STRINGS], [f"number{at}" for at in range(7)]


@cache
def _table() -> tuple[Rows, Any, Rows]:
    """Rows to train on, their labels, and other rows to score. Every column has an effect."""
    random, count = np.random.default_rng(0), 2 * ROWS
    keys: dict[str, list[Any]] = {name: random_ids(size, random) for name, size in IDS.items()}
    keys |= {name: [f"{name}-{at}" for at in range(size)] for name, size in STRINGS.items()}
    columns, logits = {name: draw(own, count, random) for name, own in keys.items()}, np.zeros(count)
    for name, own in keys.items():
        logits += pd.Series(random.normal(size=len(own)), own)[columns[name]].to_numpy()
    for name in NUMBERS:
        columns[name] = (values := random.normal(size=count).round(2)).tolist()
        logits += np.sin(values * random.normal())
    rows, labels = as_rows(columns), (random.logistic(size=count) < logits - logits.mean()).astype(int)
    return rows[:ROWS], labels[:ROWS], rows[ROWS:]


def _wrapped(model: Any, spec: Any, library: Library) -> Case:
    check = (rows := _table()[2])[:2000]
    return Case(rows, library, "`wrap`", partial(rm.wrap, model, spec, check=check, against=library(check)))


def light_gbm() -> Case:
    rows, labels, _ = _table()
    codes = {name: {key: at for at, key in enumerate(sorted({row[name] for row in rows}))} for name in CATEGORIES}
    library, model = LightGbm(None, codes, NUMBERS), lightgbm.LGBMClassifier(verbose=-1)
    library.booster = model.fit(library.matrix(rows), labels, categorical_feature=list(range(len(codes)))).booster_
    features: dict[str, Any] = {
        name: {"kind": "id" if name in IDS else "category", "vocabulary": own, "unknown_row": float("nan")}
        for name, own in codes.items()
    }
    features |= {name: {"kind": "number"} for name in NUMBERS}
    converted = onnxmltools.convert_lightgbm(model, initial_types=[("x", FloatTensorType([None, len(features)]))])
    spec = {"features": features, "inputs": {"x": list(features)}, "outputs": ["probabilities"]}
    return _wrapped(converted, spec, library)


def cat_boost() -> Case:
    rows, labels, _ = _table()
    model = catboost.CatBoostClassifier(cat_features=CATEGORIES, verbose=False, allow_writing_files=False)
    return _wrapped(model.fit(pd.DataFrame(rows), labels), None, CatBoost(model, list(rows[0])))


def scikit_learn() -> Case:
    """One-hot categories and scaled numbers, before a logistic regression. It is served as a plain ONNX file."""
    rows, labels, scored = _table()
    columns = make_column_transformer((OneHotEncoder(handle_unknown="ignore"), CATEGORIES), (StandardScaler(), NUMBERS))
    frame = pd.DataFrame(rows).astype(dict.fromkeys(NUMBERS, "float32") | dict.fromkeys(STRINGS, object))
    pipeline = make_pipeline(columns, LogisticRegression(max_iter=1000)).fit(frame, labels)

    def convert(path: Path) -> None:
        onnx.save(skl2onnx.to_onnx(pipeline, frame[:1]), path)

    return Case(scored, ScikitLearn(pipeline), "skl2onnx", convert)
