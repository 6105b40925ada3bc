"""The recipes that start from a model trained without rawmodel: on MovieLens, or without it on generated ratings."""

import copy
import json
import os
import random
import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest

import rawmodel as rm
from tests.server import serve
from tests.stock import assert_portable

RECIPES = Path(__file__).parents[3] / "models/recipes"
# For each recipe: a feature that is missing in some rows, and a plausible mistake with the change that mends it.
CASES = {
    "deepfm": ("year", "title", {"unsigned": True}, "unsigned: false"),
    "sequence": ("liked", "liked", {"side": "right"}, "side: left"),
    "lightgbm": ("genres", "userId", {"first_row": 1}, "first_row: 0"),
}


def generated_ratings(folder):
    draw, genres = random.Random(0), ["Horror", "Comedy|Drama", "Drama", "(no genres listed)"]
    movies = [f"{at},Film é{at}{f' ({1950 + at % 60})' * (at % 9 > 0)},{genres[at % 4]}\n" for at in range(900)]
    ratings = [
        f"{user},{(movie := draw.randrange(900))},{2 + movie % 2 + user % 3},{draw.randrange(10**9, 2 * 10**9)}\n"
        for user in range(1, 41)
        for _ in range(60)
    ]
    (folder / "movies.csv").write_text("movieId,title,genres\n" + "".join(movies), encoding="utf-8")
    (folder / "ratings.csv").write_text("userId,movieId,rating,timestamp\n" + "".join(ratings))
    return folder


def some_public_ratings(source, folder):
    """A quarter is enough, since no test here asks for a good model."""
    header, *ratings = (source / "ratings.csv").read_text().splitlines(keepends=True)
    (folder / "ratings.csv").write_text(header + "".join(ratings[::4]))
    shutil.copy(source / "movies.csv", folder)
    return folder


@pytest.fixture(scope="module")
def ratings(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ratings")
    if os.environ.get("RAWMODEL_TEST_DATA"):
        return some_public_ratings(request.getfixturevalue("public_data") / "movielens", folder)
    return generated_ratings(folder)


@pytest.fixture(scope="module", params=CASES)
def recipe(request, ratings):
    return request.param, *runpy.run_path(str(RECIPES / f"wrap_{request.param}.py"))["trained"](ratings)


def test_over_http_every_held_out_row_gets_the_score_of_its_own_pipeline(recipe, tmp_path):
    name, model, spec, frame = recipe
    rm.wrap(model, spec, path := tmp_path / "m.onnx", check=frame, against="score")
    rows = json.loads(frame[list(spec["features"])].to_json(orient="records", double_precision=15))
    with serve(path) as server:
        answers = [each for start in range(0, len(rows), 1000) for each in server.predict(rows[start : start + 1000])]
        assert server.metric("feature_unknown_total", feature=next(iter(spec["features"]))) > 0
        assert server.metric("feature_missing_total", feature=CASES[name][0]) > 0
    scores = [each["1"] if isinstance(each, dict) else each for each in answers]
    np.testing.assert_allclose(scores, frame["score"], rtol=0, atol=1e-5)
    assert_portable(path, rows[:100])


def test_a_plausible_mistake_in_the_spec_is_caught_and_traced_to_its_feature(recipe, tmp_path):
    name, model, spec, frame = recipe
    (_, feature, mistake, repair), wrong = CASES[name], copy.deepcopy(spec)
    wrong["features"][feature] |= mistake
    with pytest.raises(rm.ExportError, match=f"All of the rows tried would match with:\n  '{feature}': {repair}$"):
        rm.wrap(model, wrong, tmp_path / "m.onnx", check=frame[:3000], against="score")
    assert not (tmp_path / "m.onnx").exists()
