import json

import numpy as np
import pytest
import torch

import rawserve
from tests.models.commands import succeed


@pytest.mark.gpu
def test_train_takes_the_gpu_and_its_file_is_right_on_the_cpu(tmp_path):
    if not torch.cuda.is_available():
        pytest.skip("needs a PyTorch that was built with CUDA")
    rows = [
        {"user": 2**62 + user, "shop": f"s{user % 7}", "seen": [user, 3], "age": user // 2, "y": user % 2}
        for user in np.random.default_rng(0).integers(0, 50, 1000).tolist()
    ]
    (data := tmp_path / "data.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    result = succeed("train", data, "--label", "y", "--out", tmp_path / "model.onnx")
    assert "on cuda:0" in result.output
    scores = rawserve.load(tmp_path / "model.onnx", device="cpu").predict(rows, ignore_unknown=True)
    assert [round(score) for score in scores] == [row["y"] for row in rows]
