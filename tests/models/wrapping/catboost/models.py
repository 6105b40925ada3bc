"""Small random CatBoost models, and a comparison of a wrapped file with CatBoost itself."""

import json
import warnings

import numpy as np
import pandas as pd

import rawmodel as rm
import rawserve

CATEGORIES = ["user", "city", "plan", "colour"]
QUIET = {"verbose": False, "allow_writing_files": False, "thread_count": 1}


def make_frame(seed, rows=400, spread=1):
    """A larger `spread` brings values that a smaller one never has."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "price": np.where(random.random(rows) < 0.15, np.nan, random.normal(0, spread, rows)),
            "user": random.integers(-6 * spread, 6 * spread, rows) * 3_000_000_007,
            "city": [f"Zürich 東京{'x' * 9 * at}" for at in random.integers(0, 9 * spread, rows)],
            "age": np.where(random.random(rows) < 0.05 * (spread - 1), np.nan, random.integers(0, 9, rows)),
            "plan": random.choice(["free", "pro", "team"][: 1 + spread], rows),
            "colour": random.choice(list("abcdefgh")[: 4 * spread], rows),
        }
    )
    signal = (frame["user"] % 3 == frame["city"].str.len() % 4) + (frame["price"] > 0) * (frame["user"] % 2)
    signal += (frame["plan"] == "pro") * (frame["colour"] < "c") + frame["price"].isna() + frame["age"] / 9
    return frame, (signal + random.normal(0, 0.2, rows)).to_numpy()


def classes_of(signal, count):
    return signal.argsort().argsort() * count // len(signal)


def fit(kind, frame, target, group_id=None, **settings):
    defaults = {
        "iterations": 12,
        "learning_rate": 0.5,
        "cat_features": [x for x in getattr(frame, "columns", ()) if x in CATEGORIES],
    }
    return kind(**QUIET | defaults | settings).fit(frame, target, **{} if group_id is None else {"group_id": group_id})


def as_rows(frame):
    return json.loads(frame.to_json(orient="records", double_precision=15))


def wrapped(model, folder, spec=None):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "the preprocessing is unverified")
        rm.wrap(model, spec, folder / "m.onnx")
    return rawserve.load(folder / "m.onnx", device="cpu", threads=1)


def assert_same(answers, model, frame):
    expected = model.predict(frame)
    if not hasattr(model, "predict_proba"):
        assert np.ptp(expected) > 1e-3
        np.testing.assert_allclose(answers, expected, rtol=0, atol=1e-5)
        return
    found = [each["probabilities"] for each in answers]
    probabilities = model.predict_proba(frame)
    assert np.ptp(probabilities, axis=0).max() > 1e-3
    found = [list(each.values()) if isinstance(each, dict) else each for each in found]
    np.testing.assert_allclose(found, probabilities, rtol=0, atol=1e-5)
    assert np.ravel([each["label"] for each in answers]).tolist() == np.ravel(expected).tolist()


def assert_wraps(model, folder, frame):
    assert_same(wrapped(model, folder).predict(as_rows(frame)), model, frame)
