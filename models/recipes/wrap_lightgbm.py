"""LightGBM on a data frame, with its own categories and missing values, converted and then wrapped.

pip install lightgbm onnxmltools pandas scikit-learn
python models/recipes/wrap_lightgbm.py ml-latest-small lightgbm.onnx

The data is GroupLens's ml-latest-small, for non-commercial use: https://grouplens.org/datasets/movielens/
"""

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import lightgbm
import onnx
import onnxmltools
import pandas as pd
from onnxmltools.convert.common.data_types import FloatTensorType
from sklearn.metrics import roc_auc_score

import rawmodel as rm

CATEGORIES, NUMBERS = {"userId": "id", "movieId": "id", "genres": "category"}, ["year", "hour"]


def read_ratings(folder: Path) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The ratings to train on, and the held-out ones: every fifth, and all those of every twentieth user."""
    movies = pd.read_csv(folder / "movies.csv")
    movies["year"] = movies["title"].str.extract(r"\((\d{4})\)\s*$")[0].astype(float)
    movies["genres"] = movies["genres"].where(movies["genres"] != "(no genres listed)")
    ratings = pd.read_csv(folder / "ratings.csv").merge(movies, how="left")
    ratings["hour"] = ratings["timestamp"] // 3600 % 24
    is_held_out = (ratings.index % 5 == 4) | (ratings["userId"] % 20 == 0)
    return ratings[~is_held_out], ratings[is_held_out]


def prepare(frame: pd.DataFrame) -> pd.DataFrame:
    """The converted trees take float32, so the model is trained and compared on that."""
    return frame[[*CATEGORIES, *NUMBERS]].astype(
        dict.fromkeys(CATEGORIES, "category") | dict.fromkeys(NUMBERS, "float32")
    )


def describe(train: pd.DataFrame) -> Mapping[str, Any]:
    """LightGBM reads a category as its position in the training frame's categories, and any other value as NaN."""
    features: dict[str, dict[str, Any]] = {
        name: {"kind": kind, "vocabulary": train[name].cat.categories, "first_row": 0, "unknown_row": float("nan")}
        for name, kind in CATEGORIES.items()
    }
    features |= {name: {"kind": "number"} for name in NUMBERS}
    return {"features": features, "inputs": {"x": list(train.columns)}, "outputs": ["probabilities"]}


def trained(folder: Path) -> tuple[onnx.ModelProto, Mapping[str, Any], pd.DataFrame]:
    """The converted model, its spec, and the held-out rows with the scores of LightGBM itself."""
    train, held_out = read_ratings(folder)
    frame, liked = prepare(train), (train["rating"] >= 4).astype(int)  # The converter takes no boolean labels.
    model = lightgbm.LGBMClassifier(n_estimators=60, verbose=-1).fit(frame, liked)
    rows = held_out.assign(score=pd.DataFrame(model.predict_proba(prepare(held_out)))[1].to_numpy())
    print(f"held-out AUC {roc_auc_score(rows['rating'] >= 4, rows['score']):.3f}")
    inputs = [("x", FloatTensorType([None, frame.shape[1]]))]
    return onnxmltools.convert_lightgbm(model, initial_types=inputs), describe(frame), rows


def main(folder: str, out: str) -> None:
    model, spec, rows = trained(Path(folder))
    rm.wrap(model, spec, out, check=rows, against="score")
    print(f"wrote {out}, which gives LightGBM's scores on all {len(rows):,} held-out rows")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
