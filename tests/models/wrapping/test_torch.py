"""Files from a plain `torch.onnx.export`."""

import runpy
from pathlib import Path

import numpy as np
import torch

import rawmodel as rm
import rawserve
from tests.server import serve


def test_wrapped_recipe_gives_over_http_what_pytorch_gives_after_a_dict(tmp_path):
    recipe = runpy.run_path(str(Path(__file__).parents[3] / "models/recipes/wrap_existing.py"))
    model, rows = recipe["main"](str(tmp_path / "clicks.onnx")), recipe["visits"](100, seed=2)
    with serve(tmp_path / "clicks.onnx") as server:
        np.testing.assert_allclose(server.predict(rows), model(*recipe["tensors"](rows)).detach(), atol=1e-5)
        strangers = sum(row["user"] not in recipe["USERS"] for row in rows)
        assert server.metric("feature_unknown_total", feature="user") == strangers > 0
        assert server.metric("feature_unknown_total", feature="tags") == sum("polka" in row["tags"] for row in rows)


def test_lookup_exports_plainly_with_the_keys_of_a_loaded_checkpoint(tmp_path):
    keys = [2**63 - 1, -(2**63), 0, -1, *(3_000_000_000 * number for number in range(1, 34))]
    model = torch.nn.Sequential(rm.Lookup([5])).eval()
    model.load_state_dict(torch.nn.Sequential(rm.Lookup(keys)).state_dict())
    example, free = torch.zeros(3, 2, dtype=torch.int64), [{0: torch.export.Dim.DYNAMIC}]
    torch.onnx.export(model, (example,), tmp_path / "m.onnx", input_names=["ids"], dynamic_shapes=free, verbose=False)
    rows, pairs = {key: row for row, key in enumerate(keys, 1)}, [[key, key ^ 1] for key in [*keys, 5]]
    found = rawserve.load(tmp_path / "m.onnx").predict([{"ids": pair} for pair in pairs])
    assert found == [[rows.get(each, 0) for each in pair] for pair in pairs]
