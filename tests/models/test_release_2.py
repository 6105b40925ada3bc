"""Files that release 2 wrote, at commit 308a28a. Never write them again."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import rawserve
from rawmodel.training.checkpoint import read_checkpoint
from tests.forms import FORMS, open_as
from tests.models.commands import succeed
from tests.server import serve

FOLDER = Path(__file__).parents[1] / "fixtures/release-2"
STORED = json.loads((FOLDER / "answers.json").read_text())


def assert_answers(model, name):
    np.testing.assert_allclose(model.predict(STORED["rows"], ignore_unknown=True), STORED[name], atol=1e-5)


@pytest.mark.parametrize("name", ["trained", "exported", "wrapped"])
def test_a_model_gives_the_answers_that_it_gave(name):
    assert_answers(rawserve.load(FOLDER / f"{name}.onnx", device="cpu", kernels=False), name)
    for form in FORMS:
        assert_answers(open_as(FOLDER / f"{name}.onnx", form), name)


def test_a_wrap_spec_makes_a_file_with_the_same_answers(tmp_path):
    succeed("wrap", FOLDER / "plain.onnx", "--spec", FOLDER / "wrap.yaml", "--out", tmp_path / "m.onnx")
    assert_answers(rawserve.load(tmp_path / "m.onnx", device="cpu"), "wrapped")


def test_a_checkpoint_holds_its_model():
    checkpoint = read_checkpoint(FOLDER / "trained.ckpt")
    found = checkpoint.network.eval()(checkpoint.features.collate(STORED["rows"]))["score"].detach()
    np.testing.assert_allclose(found, STORED["trained"], atol=1e-5)


def test_a_prediction_log_is_scored_again(tmp_path):
    succeed("predict", FOLDER / "trained.onnx", FOLDER / "log.jsonl", "--out", out := tmp_path / "scores.jsonl")
    logged, scored = (list(map(json.loads, each.read_text().splitlines())) for each in (FOLDER / "log.jsonl", out))
    assert scored == pytest.approx([line["_prediction"] for line in logged], abs=1e-5)


def test_a_rollout_file_shares_out_the_traffic(tmp_path):
    for version in "123":
        (tmp_path / "clicks" / version).mkdir(parents=True)
        shutil.copy(FOLDER / "trained.onnx", tmp_path / "clicks" / version / "model.onnx")
    shutil.copy(FOLDER / "rollout.toml", tmp_path / "clicks")
    with serve(tmp_path) as server:
        assert "90% to version 1, 10% to version 2, 0% to version 3, and copies to version 3" in server.log
