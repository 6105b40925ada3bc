"""The recipes for sequences and tables, each run as a script. Their files are then scored over HTTP."""

import re
import runpy
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from tests.server import serve
from tests.stock import assert_portable

RECIPES = Path(__file__).parents[3] / "models/recipes"


@pytest.fixture
def recipe(monkeypatch, tmp_path):
    """Runs a script, checks its files with and without kernels, and gives its globals."""

    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        names = runpy.run_path(str(RECIPES / name), run_name="__main__")
        for path in tmp_path.glob("*.onnx"):
            assert_portable(path)
        return names

    return run


@pytest.fixture
def out(tmp_path):
    return tmp_path / "model.onnx"


@pytest.mark.scores
def test_next_movie_beats_most_popular_with_ten_unseen_raw_ids(recipe, out, public_data):
    ratings = public_data / "movielens/ratings.csv"
    users = recipe("next_movie.py", ratings, out)["histories"](ratings)
    with serve(out) as server:
        tops = server.predict([{"recent": movies[:-1], "seen": movies[:-1]} for movies in users])
        newcomers = server.predict([{"recent": []}, {"recent": [-5], "seen": [-5]}])
    counts = Counter(movie for movies in users for movie in movies[:-1])
    ranking = [movie for movie, _ in counts.most_common()]
    hits = popular_hits = 0
    for (*history, last), top in zip(users, tops, strict=True):
        seen = set(history)
        assert seen.isdisjoint(top)
        hits += last in top
        popular_hits += last in [movie for movie in ranking if movie not in seen][:10]
    assert hits > popular_hits > 0
    assert all(len(counts.keys() & set(top)) == 10 for top in tops + newcomers)


def test_target_attention_ranks_500_candidates_for_one_context(recipe, out):
    recipe("target_attention.py", out)
    items, history = np.arange(1000, 1500), [1000, 1003, 1047]
    candidates = [{"item": item} for item in items.tolist()]
    with serve(out) as server:
        scores = server.predict(candidates, context={"history": history})
        spelt_out = server.predict([{**row, "history": history} for row in candidates])
        without_history = server.predict(candidates, context={"history": []})
    np.testing.assert_allclose(scores, spelt_out, atol=1e-5)
    best = items[np.argsort(scores)[-75:]]
    assert np.isin(best % 20, [0, 3, 7]).mean() > 0.9
    assert max(without_history) < 0.5


def test_phrases_of_2_to_313_words_are_classed_by_their_order(recipe, out):
    script = recipe("phrases.py", out)
    rows, words = script["phrases"](40, seed=2), script["WORDS"]
    assert [len(row["words"]) for row in rows[:2]] == [2, 313]
    with serve(out) as server:
        answers = server.predict([{"words": row["words"]} for row in rows])
        (cut,) = server.predict([{"words": rows[1]["words"][-20:]}])
        swapped = server.predict([{"words": [words[1], words[4]]}, {"words": [words[4], words[1]]}])
    assert np.mean([answer["label"] == row["label"] for answer, row in zip(answers, rows, strict=True)]) > 0.9
    assert cut["logits"] == pytest.approx(answers[1]["logits"], abs=1e-4)
    assert [answer["label"] for answer in swapped] == [4, 1]


def test_vector_target_finds_the_marked_vector_with_little_padding(recipe, out, capsys):
    rows = recipe("vector_target.py", out)["lists"](100, seed=2)
    with serve(out) as server:
        answers = np.array(server.predict([{"vectors": row["vectors"]} for row in rows]))
    targets = np.array([row["target"] for row in rows])
    assert answers.shape == (100, 100)
    assert ((answers - targets) ** 2).mean() < 0.1 * targets.var(0).mean()
    assert int(re.search(r"bucketing: (\d+)%", capsys.readouterr().out)[1]) >= 80


def test_vocabulary_tells_apart_the_users_that_modulo_confuses(recipe, tmp_path, capsys):
    users = recipe("vocabulary_or_modulo.py", tmp_path)["USERS"]
    printed = {line.split()[0]: line.split()[1] for line in capsys.readouterr().out.splitlines()}
    rows, keen = [{"user_id": user} for user in users], np.arange(len(users)) % 2 == 1
    right = {}
    with serve(tmp_path) as server:
        for name in ("vocabulary", "modulo_2000", "modulo_20000"):
            scores = np.array(server.predict(rows, path=f"/models/{name}/predict"))
            right[name] = np.mean((scores > 0.5) == keen)
            _, counts = np.unique(scores, return_counts=True)
            assert float(printed[name].rstrip("%")) == pytest.approx(counts[counts > 1].sum() / 20, abs=1)
    assert right["vocabulary"] > right["modulo_20000"] > right["modulo_2000"] + 0.1
