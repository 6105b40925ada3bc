"""CatBoost's default models on two public sets, over HTTP, on held-out rows that have unseen values and gaps."""

import runpy

import pandas as pd
import pytest
from catboost import CatBoostClassifier

import rawmodel as rm
from tests.models.wrapping.catboost.models import QUIET, as_rows, assert_same
from tests.models.wrapping.test_recipes import RECIPES, generated_ratings
from tests.server import serve

TATE_CATEGORIES, TATE_NUMBERS = ["artist_id", "medium", "classification", "title"], ["width_mm", "height_mm"]


def assert_served(model, raw, prepared, folder):
    rm.wrap(model, None, folder / "m.onnx", check=raw, against=model.predict_proba(prepared))
    rows = as_rows(raw)
    with serve(folder / "m.onnx") as server:
        answers = [each for start in range(0, len(rows), 1000) for each in server.predict(rows[start : start + 1000])]
        assert all(server.metric("feature_missing_total", feature=name) for name in raw.columns[raw.isna().any()])
    assert_same(answers, model, prepared)
    differences = [each["probabilities"].popitem()[1] for each in answers] - model.predict_proba(prepared)[:, 1]
    print(f"{len(rows):,} rows differ by {abs(differences).max():.1e} at most")


def assert_recipe_is_served(ratings, folder, **settings):
    recipe = runpy.run_path(str(RECIPES / "wrap_catboost.py"))
    model, rows = recipe["trained"](ratings, **settings)
    assert rows[["genres", "year"]].isna().any().all()
    assert (rows["userId"] % 20 == 0).any()
    assert_served(model, rows[model.feature_names_], recipe["prepare"](rows), folder)


def test_the_recipe_on_generated_ratings(tmp_path):
    assert_recipe_is_served(generated_ratings(tmp_path), tmp_path, iterations=20, thread_count=1)


@pytest.mark.scores
@pytest.mark.timeout(900)
def test_the_recipe_on_movielens(public_data, tmp_path):
    assert_recipe_is_served(public_data / "movielens", tmp_path)


@pytest.mark.scores
def test_a_default_model_on_tate(public_data, tmp_path):
    works = pd.read_json(public_data / "tate/artworks.jsonl.gz", lines=True).dropna(subset="year")
    raw, is_held_out = works[TATE_CATEGORIES + TATE_NUMBERS], works["artist_id"] % 5 == 0
    prepared = raw.fillna(dict.fromkeys(TATE_CATEGORIES, "nan"))
    model = CatBoostClassifier(cat_features=TATE_CATEGORIES, **QUIET)
    model.fit(prepared[~is_held_out], works["year"][~is_held_out] >= 1960)
    assert raw[is_held_out][["classification", "width_mm"]].isna().any().all()
    assert_served(model, raw[is_held_out], prepared[is_held_out], tmp_path)
