"""The defaults, with no spec and no flags, scored over HTTP on held-out rows of three public sets."""

import gzip
import hashlib
import json
import runpy
from pathlib import Path

import numpy as np
import pytest

import rawmodel as rm
import rawserve
from rawserve.signature.reader import Reader
from tests.forms import open_as
from tests.models.commands import succeed
from tests.server import serve
from tests.stock import assert_portable

RECIPES = Path(__file__).parents[3] / "models/recipes"
TATE_FEATURES = ["artist_id", "medium", "classification", "subjects", "title", "width_mm", "height_mm"]


def movielens(folder):
    rows = runpy.run_path(str(RECIPES / "movielens.py"))["ratings"](folder / "movielens")
    return [(row, row.pop("liked"), position % 5 == 4) for position, row in enumerate(rows)]


def hashed_movielens(folder):
    """Its ids spread over all 64 bits, so that half are 2^63 or more."""

    def hashed(value):
        return int.from_bytes(hashlib.blake2b(str(value).encode(), digest_size=8).digest())

    return [(row | {key: hashed(row[key]) for key in ("userId", "movieId")}, *rest) for row, *rest in movielens(folder)]


def sentences(folder):
    rows = runpy.run_path(str(RECIPES / "sentiment.py"))["sentences"](folder / "sentences")
    return [(row, row.pop("positive") == 1, position % 5 == 4) for position, row in enumerate(rows)]


def tate(folder):
    """Was the work made in 1960 or later? Every artist of the test rows is unknown."""
    with gzip.open(folder / "tate/artworks.jsonl.gz") as file:
        works = [work for work in map(json.loads, file) if work["year"] is not None]
    return [
        ({key: work[key] for key in TATE_FEATURES}, work["year"] >= 1960, work["artist_id"] % 5 == 0) for work in works
    ]


def auc(scores, labels):
    negatives = scores[~labels]
    return np.mean([np.mean(score > negatives) + np.mean(score == negatives) / 2 for score in scores[labels]])


def accuracy(scores, labels):
    return np.mean((scores > 0.5) == labels)


def assert_packed_as_with_kernels(path, rows):
    kernels, packed = open_as(path, "file"), open_as(path, "packed")
    batch = kernels.signature.collate_for_session(Reader(kernels.signature, ignore_unknown=True).read_rows(list(rows)))
    found, expected = packed.run(batch), kernels.run(batch)
    np.testing.assert_allclose(found.arrays, expected.arrays, atol=1e-5)
    assert found.unknown == expected.unknown


@pytest.mark.scores
@pytest.mark.parametrize(
    ("load", "measure", "least"),
    [(movielens, auc, 0.785), (hashed_movielens, auc, 0.785), (tate, auc, 0.925), (sentences, accuracy, 0.79)],
)
def test_defaults_reach_the_score(public_data, tmp_path, load, measure, least):
    examples, data, model = load(public_data), tmp_path / "train.jsonl", tmp_path / "model.onnx"
    data.write_text("".join(json.dumps({**row, "y": label}) + "\n" for row, label, held in examples if not held))
    succeed("train", data, "--label", "y", "--out", model)
    rows, labels = zip(*((row, label) for row, label, held in examples if held), strict=True)
    with serve(model) as server:
        scores = [score for start in range(0, len(rows), 500) for score in server.predict(rows[start : start + 500])]
    assert_portable(model, rows)
    assert_packed_as_with_kernels(model, rows)
    found = measure(np.array(scores), np.array(labels))
    print(f"{load.__name__}: {measure.__name__} {found:.4f}")
    assert found >= least
    if load in (movielens, tate):
        rm.compile(model, small := tmp_path / "int8.onnx", tables="int8", network="int8", check=rows[::2])
        after = measure(np.array(rawserve.load(small).predict(rows[1::2])), judged := np.array(labels[1::2]))
        before = measure(np.array(scores[1::2]), judged)
        print(f"{load.__name__}: {before:.4f}, and {after:.4f} with int8 tables and network")
        assert after == pytest.approx(before, abs=0.002)
