"""Files that an earlier release wrote. Never write them again: a new format gets new fixtures."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import rawmodel as rm
import rawserve
from tests.models.networks import assert_same, by_name

FIXTURES = Path(__file__).parents[1] / "fixtures"
STORED = json.loads((FIXTURES / "format-1.json").read_text(encoding="utf-8"))
KINDS = {"Lookup", "Embed", "Pool", "Numbers", "Count"}


def test_a_format_1_model_gives_the_answers_that_pytorch_gave():
    predictions = rawserve.load(FIXTURES / "format-1.onnx", device="cpu").predict(STORED["rows"])
    assert_same(by_name(predictions), by_name(STORED["predictions"]))


def test_a_format_1_model_with_a_data_file_and_sequences_gives_the_answers_that_pytorch_gave():
    stored = json.loads((FIXTURES / "external-1/answers.json").read_text())
    predictions = rawserve.load(FIXTURES / "external-1/model.onnx", device="cpu").predict(stored["rows"])
    np.testing.assert_allclose(predictions, stored["predictions"], atol=1e-5)


@pytest.mark.parametrize("kernels", [True, False])
def test_a_format_2_model_gives_the_answers_that_pytorch_gave_for_rows_and_for_a_context(kernels):
    stored = json.loads((FIXTURES / "format-2.json").read_text(encoding="utf-8"))
    model = rawserve.load(FIXTURES / "format-2.onnx", device="cpu", kernels=kernels)
    assert {name.partition("_")[0] for name in model.kernels} == (KINDS if kernels else set())
    for request in stored["requests"]:
        assert_same(
            by_name(model.predict(request["rows"], context=request["context"])), by_name(request["predictions"])
        )


def test_a_stored_spec_and_encoder_checkpoint_give_the_same_encodings():
    features = rm.Spec.from_dict(STORED["spec"]).fit(STORED["fit_rows"])
    encoder = rm.Encoder(features).eval()
    encoder.load_state_dict(torch.load(FIXTURES / "encoder-1.pt", weights_only=True))
    encoded = encoder(features.collate(STORED["rows"])).concat().detach().numpy()
    assert_same({"encoded": encoded}, {"encoded": by_name(STORED["predictions"])["encoded"]})


def test_a_whole_pickled_encoder_and_batch_give_the_same_encodings():
    """In a new process, where the pickle's own module paths are all that imports rawmodel."""
    code = """
import sys, torch
stored = torch.load(sys.argv[1], weights_only=False)
encoder = stored["encoder"]
for batch in (stored["batch"], encoder.features.collate(stored["rows"])):
    torch.testing.assert_close(encoder(batch).concat(), stored["encoded"])
"""
    subprocess.run([sys.executable, "-c", code, FIXTURES / "pickled-1.pt"], check=True)


@pytest.mark.parametrize("kernels", [True, False])
def test_a_wrapped_format_2_model_gives_the_rows_that_each_hash_gave_in_its_own_library(kernels):
    stored = json.loads((FIXTURES / "wrapped-2.json").read_text(encoding="utf-8"))
    model = rawserve.load(FIXTURES / "wrapped-2.onnx", device="cpu", kernels=kernels)
    assert model.predict(stored["rows"]) == stored["predictions"]
