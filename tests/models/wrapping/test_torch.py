"""PyTorch modules, and files from a plain `torch.onnx.export`."""

import runpy
from pathlib import Path

import numpy as np
import pytest
import torch

import rawmodel as rm
import rawserve
from tests.models.wrapping.graphs import wrap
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


class Mixed(torch.nn.Module):
    def __init__(self, include_last_offset):
        super().__init__()
        self.table = torch.nn.Embedding(4, 3)
        self.bag = torch.nn.EmbeddingBag(4, 3, mode="sum", include_last_offset=include_last_offset)

    def forward(self, seen, mask, tags, starts, dense, unused=None):
        pooled = (self.table(seen) * mask[:, :, None]).sum(1) + self.bag(tags, starts)
        return {"score": pooled.sum(1) * dense[:, 0], "pooled": pooled}


@pytest.mark.parametrize("include_last_offset", [False, True])
def test_a_module_is_exported_with_the_inputs_of_its_spec_and_keeps_its_mode(tmp_path, include_last_offset):
    keys = {"kind": "category_list", "vocabulary": ["a", "b", "c"]}
    features = {"seen": keys, "tags": keys, "price": {"kind": "number"}}
    inputs = {"mask": {"mask": "seen"}, "starts": {"offsets": "tags"}, "dense": ["price"]}
    torch.manual_seed(0)
    module = Mixed(include_last_offset)
    model = wrap(tmp_path, module, features, inputs, outputs=["score"])
    found = model.predict([{"seen": ["c"] * 20, "tags": ["a", "z"], "price": 2}, {"price": 1}])
    expected = 2 * (20 * module.table.weight[3].sum() + module.bag.weight[:2].sum()).item()
    assert found == [pytest.approx(expected, abs=1e-4), 0]
    assert module.training


class Normed(torch.nn.Module):
    def __init__(self, dtype=torch.float32, track_running_stats=True, autocast=False):
        super().__init__()
        self.encoder = rm.Encoder(rm.Spec({"x": rm.Vector(size=2)}).fit([{"x": [1, 2]}]))
        self.norm = torch.nn.BatchNorm1d(2, track_running_stats=track_running_stats)
        self.linear, self.autocast = torch.nn.Linear(2, 1, dtype=dtype), autocast

    def forward(self, x):
        x = self.norm(x if isinstance(x, torch.Tensor) else self.encoder(x).concat())
        with torch.autocast("cpu", enabled=self.autocast):
            return self.linear(x.to(self.linear.weight.dtype)).float()


@pytest.mark.parametrize("how", ["export", "wrap"])
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dtype": torch.bfloat16}, r"the layer 'linear' holds bfloat16.*model.float\(\)"),
        ({"autocast": True}, "such as bfloat16.*autocast"),
        ({"track_running_stats": False}, "the layer 'norm' is a BatchNorm .*track_running_stats=True"),
    ],
    ids=["bfloat16", "autocast", "BatchNorm"],
)
def test_a_layer_that_cannot_be_served_is_named_with_its_remedy(tmp_path, how, options, message):
    save = {
        "export": lambda model: rm.export(model, tmp_path / "out.onnx"),
        "wrap": lambda model: wrap(tmp_path, model, {"x": {"kind": "vector", "size": 2}}),
    }
    with pytest.raises(rm.ExportError, match=message):
        save[how](Normed(**options))
    assert not (tmp_path / "out.onnx").exists()


def test_a_module_that_fixes_its_batch_or_lacks_a_row_is_refused(tmp_path):
    class Branching(torch.nn.Module):
        def forward(self, x):
            return x * 2 if x.shape[0] > 100 else x

    with pytest.raises(rm.ExportError, match="fixes the size"):
        wrap(tmp_path, Branching(), {"x": {"kind": "number"}})
    with pytest.raises(rm.SpecError, match=r"feature 'input': vocabulary gives 8 row 2, .*first_row: 0"):
        wrap(tmp_path, torch.nn.Embedding(2, 1), {"input": {"kind": "id", "vocabulary": [7, 8]}})
