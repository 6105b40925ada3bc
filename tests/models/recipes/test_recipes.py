"""Each recipe, run as a script on a small generated copy of its data's layout."""

import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

import rawserve
from tests.server import serve
from tests.stock import assert_portable

MODELS = Path(__file__).parents[3] / "models"


@pytest.fixture
def recipe(monkeypatch, tmp_path):
    def run(name, *arguments):
        out = tmp_path / "model.onnx"
        monkeypatch.setattr(sys, "argv", [name, *(str(out if each == "OUT" else each) for each in arguments)])
        try:
            runpy.run_path(str(MODELS / "recipes" / name), run_name="__main__")
        except SystemExit as stop:
            if stop.code:
                raise
        assert_portable(out)
        return rawserve.load(out)

    return run


@pytest.fixture
def movielens(tmp_path):
    """Everyone likes the even movies, which are the comedies."""
    movies = [f'{movie},"Film, The",{"Horror" if movie % 2 else "Comedy|Drama"}\n' for movie in range(40)]
    ratings = [f"{user},{movie},{2.0 if movie % 2 else 4.5},0\n" for user in range(40) for movie in range(40)]
    (tmp_path / "movies.csv").write_text("movieId,title,genres\n" + "".join(movies))
    (tmp_path / "ratings.csv").write_text("userId,movieId,rating,timestamp\n" + "".join(ratings))
    return tmp_path


def test_demo_recipe_makes_a_model_like_the_shipped_one(recipe):
    made, shipped = recipe("demo.py", "OUT", 2000), rawserve.load(MODELS / "demo/demo.onnx")
    kinds = {"user_id": "id", "country": "category", "clicked": "id_list", "query": "text", "price": "number"}
    for model in (made, shipped):
        assert {feature.name: feature.kind for feature in model.signature.features} == kinds
        cheap, dear = model.predict([{"price": 5}, {"price": 100}])
        assert cheap > dear
    assert shipped.path.stat().st_size < 1_000_000


def test_shipped_demo_knows_the_values_in_the_docs():
    model = rawserve.load(MODELS / "demo/demo.onnx")
    known = [{"user_id": -8070450532247928832}, {"country": "DE"}, {"clicked": [17]}, {"clicked": [99]}]
    unknown = [{"user_id": 1}, {"country": "XX"}, {"clicked": [-1]}, {"clicked": [-1]}]
    assert all(a != b for a, b in zip(model.predict(known), model.predict(unknown), strict=True))


def test_movielens_recipes_score_new_movies_by_their_genres_and_rank_them(recipe, movielens, monkeypatch, capsys):
    model = recipe("movielens.py", movielens, "OUT")
    comedy, horror = model.predict(
        [{"genres": ["Comedy", "Drama"]}, {"genres": ["Horror"]}], context={"userId": 1, "movieId": 999}
    )
    assert comedy > horror
    with (movielens / "movies.csv").open("a") as file:
        file.writelines(f"{movie},New {movie},{'Horror' if movie % 2 else 'Comedy|Drama'}\n" for movie in range(40, 70))
    monkeypatch.setenv("no_proxy", "*")
    capsys.readouterr()
    with serve(model.path) as server:
        recipe("rank_movies.py", movielens, 1, server.url)
    printed = [line.split(maxsplit=2)[1:] for line in capsys.readouterr().out.splitlines()]
    assert len(printed) == 10
    assert all(int(movie) in range(40, 70, 2) and title == f"New {movie}" for movie, title in printed)


def test_sentiment_recipe_tells_good_from_bad(recipe, tmp_path):
    (tmp_path / "shop_labelled.txt").write_text('A "good phone.\t1\nA bad\x85phone.\t0\n' * 200, encoding="utf-8")
    good, bad = recipe("sentiment.py", tmp_path, "OUT").predict([{"text": "GOOD!"}, {"text": "so bad"}])
    assert good > 0.5 > bad


def test_own_network_recipe_gives_named_outputs(recipe, movielens):
    model = recipe("own_network.py", movielens / "ratings.csv", "OUT")
    liked, disliked = model.predict([{"movieId": 2}, {"movieId": 3}], context={"userId": 1})
    assert set(liked) == {"rating", "affinity"}
    assert liked["rating"] > disliked["rating"]


@pytest.mark.scores
def test_daily_recipe_prints_the_auc_that_each_version_reaches_over_http(public_data, tmp_path, capsys):
    runpy.run_path(str(MODELS / "recipes/daily_retraining.py"))["main"](public_data / "movielens", tmp_path / "work")
    printed = capsys.readouterr().out
    validated, served = (
        list(map(float, re.findall(rf"{start} AUC (\S+)", printed))) for start in ("validation", "HTTP:")
    )
    assert len(served) == 4
    assert np.mean(served) > np.mean(validated) - 0.03
    assert min(served) > 0.55
    assert_portable(tmp_path / "work/models/ratings/4/model.onnx")
