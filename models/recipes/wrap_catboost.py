"""CatBoost with its default settings and its own categorical features, wrapped with no spec.

pip install catboost pandas scikit-learn
python models/recipes/wrap_catboost.py ml-latest-small catboost.onnx

The data is GroupLens's ml-latest-small, for non-commercial use: https://grouplens.org/datasets/movielens/
"""

import sys
from pathlib import Path
from typing import Any

import catboost
import pandas as pd
from sklearn.metrics import roc_auc_score

import rawmodel as rm

CATEGORIES, NUMBERS = ["userId", "movieId", "genres"], ["year", "hour"]


def read_ratings(folder: Path) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The ratings to train on, and the held-out ones: every fifth, and all those of every twentieth user."""
    movies = pd.read_csv(folder / "movies.csv", na_values={"genres": ["(no genres listed)"]})
    movies["year"] = movies["title"].str.extract(r"\((\d{4})\)\s*$")[0].astype(float)
    ratings = pd.read_csv(folder / "ratings.csv").merge(movies, how="left")
    ratings = ratings.assign(hour=ratings["timestamp"] // 3600 % 24, liked=(ratings["rating"] >= 4).astype(int))
    is_held_out = (ratings.index % 5 == 4) | (ratings["userId"] % 20 == 0)
    return ratings[~is_held_out], ratings[is_held_out]


def prepare(frame: pd.DataFrame) -> pd.DataFrame:
    """CatBoost takes no missing category. `wrap` finds what stood for one, so clients send null or leave it out."""
    return frame[CATEGORIES + NUMBERS].fillna({"genres": "missing"})


def trained(folder: Path, **settings: Any) -> tuple[catboost.CatBoostClassifier, pd.DataFrame]:
    """The model, and the held-out rows as they are, with CatBoost's own scores."""
    train, held_out = read_ratings(folder)
    model = catboost.CatBoostClassifier(cat_features=CATEGORIES, verbose=False, allow_writing_files=False, **settings)
    model.fit(prepare(train), train["liked"])
    return model, held_out.assign(score=model.predict_proba(prepare(held_out))[:, 1])


def main(folder: str, out: str) -> None:
    model, rows = trained(Path(folder))
    print(f"held-out AUC {roc_auc_score(rows['liked'], rows['score']):.3f}")
    rm.wrap(model, None, out, check=rows, against="score")
    print(f"wrote {out}, which gives CatBoost's scores on all {len(rows):,} held-out rows")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
