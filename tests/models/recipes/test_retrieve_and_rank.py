"""The recipe that retrieves and ranks. Its compiled files are served, and compared with those that it exported."""

import csv
import random
import re
import runpy
from pathlib import Path

import numpy as np
import pytest

import rawserve
from tests.server import serve
from tests.stock import assert_portable

RECIPE = Path(__file__).parents[3] / "models/recipes/retrieve_and_rank.py"
CANDIDATES, TOLERANCE, STRANGER = 100, 2e-5, 10**12


@pytest.fixture
def movielens(tmp_path):
    """Everyone likes the even movies, which are the comedies. Nobody has rated those from 130 on."""
    movies = [f'{movie},"Film, The",{"Horror" if movie % 2 else "Comedy|Drama"}\n' for movie in range(1, 150)]
    ratings = [
        f"{user},{movie},{2.0 if movie % 2 else 4.5},{time}\n"
        for user in range(1, 41)
        for time, movie in enumerate(random.Random(user).sample(range(1, 130), 30))
    ]
    (tmp_path / "movies.csv").write_text("movieId,title,genres\n" + "".join(movies) + "150,New,Western\n")
    (tmp_path / "ratings.csv").write_text("userId,movieId,rating,timestamp\n" + "".join(ratings))
    return tmp_path


def post(server, path, **body):
    reply = server.client.post(path, json=body)
    assert reply.status_code == 200, reply.text
    return reply.json()


def assert_best(movies, scores, expected, count):
    """`expected` has the score of each movie that may come. Those that tie, within rounding, may come in any order."""
    assert len(set(movies)) == len(movies) == min(count, len(expected))
    assert scores == sorted(scores, reverse=True)
    assert scores == pytest.approx([expected[movie] for movie in movies], abs=TOLERANCE)
    assert scores == pytest.approx(sorted(expected.values(), reverse=True)[:count], abs=TOLERANCE)


def assert_served_as_exported(data, out):
    with (data / "movies.csv").open(encoding="utf-8", newline="") as file:
        movies = [{"movie": int(row["movieId"]), "genres": row["genres"].split("|")} for row in csv.DictReader(file)]
    ids = [movie["movie"] for movie in movies]
    exported = {name: rawserve.load(out / f"exported/{name}.onnx", device="cpu") for name in ("towers", "ranker")}
    histories = [[], ids[:3], ids[60:10:-1], [STRANGER, ids[-1], ids[4], ids[4]]]
    viewers = [(user, seen) for user in (1, STRANGER) for seen in histories] + [(2, ids[3:]), (2, ids)]
    setup = "--setup=models.recipes.app_recommend:setup"
    with serve(out / "compiled", setup, "--drain-s=0", way="serve") as server:
        for user, seen in viewers:
            context, unseen, expected, found = {"user": user, "history": seen}, set(ids) - set(seen), {}, {}
            for name, model in exported.items():
                *scores, featureless = model.predict([*movies, {}], context=context)
                expected[name] = {movie: score for movie, score in zip(ids, scores, strict=True) if movie in unseen}
                rows, path = [{"movie": movie} for movie in (*ids, STRANGER, None)], f"/models/{name}/predict"
                served = server.predict(rows, path, context=context)
                np.testing.assert_allclose(served, [*scores, featureless, featureless], rtol=0, atol=TOLERANCE)
                spelt_out = server.predict([row | context for row in rows[-4:]], path)
                assert spelt_out == pytest.approx([*scores[-2:], featureless, featureless], abs=TOLERANCE)
                found[name] = post(server, f"/models/{name}/retrieve", context=context, top_k=CANDIDATES, exclude=seen)
                assert_best(found[name]["items"], found[name]["predictions"], expected[name], CANDIDATES)
            best = post(server, "/recommend", user=user, seen=seen, count=7)
            candidates = {movie: expected["ranker"][movie] for movie in found["towers"]["items"]}
            assert_best(best["movies"], best["scores"], candidates, 7)

        mixed = [{"user": user, "history": seen[-30:]} for user, seen in viewers]
        for name, model in exported.items():
            scores = model.predict([row | movie for row, movie in zip(mixed, movies, strict=False)])
            rows = [row | {"movie": movie} for row, movie in zip(mixed, ids, strict=False)]
            assert server.predict(rows, f"/models/{name}/predict") == pytest.approx(scores, abs=TOLERANCE)
    for name in exported:
        assert_portable(out / f"compiled/{name}.onnx")


def run_recipe(data, out, capsys):
    """Gives the recall and the AUC that it printed, each with its baseline."""
    runpy.run_path(str(RECIPE))["main"](data, out)
    figures = re.findall(r"^(?:towers|ranker): \S+ ([\d.]+); .* ([\d.]+)$", capsys.readouterr().out, re.MULTILINE)
    return [(float(model), float(baseline)) for model, baseline in figures]


def test_compiled_models_and_the_route_answer_as_the_exported_models_do(movielens, tmp_path, capsys):
    _, (auc, _) = run_recipe(movielens, tmp_path / "out", capsys)
    assert auc > 0.9
    assert_served_as_exported(movielens, tmp_path / "out")


@pytest.mark.scores
def test_on_movielens_they_answer_alike_and_beat_their_baselines(public_data, tmp_path, capsys):
    (recall, popular), (auc, like_rates) = run_recipe(public_data / "movielens", tmp_path, capsys)
    assert recall > popular > 0
    assert auc > like_rates > 0.7
    assert_served_as_exported(public_data / "movielens", tmp_path)
