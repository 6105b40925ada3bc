"""Shards on the CPU and on CUDA together, and their file on CUDA."""

import numpy as np
import pytest
import torch

import rawmodel as rm
from rawserve.artifact.devices import CUDA
from rawserve.artifact.errors import ModelError
from tests.forms import load_on_cuda
from tests.models.nn.test_sharding import KEYS, LAYOUTS, Layers, assert_close, make_layer, reference

pytestmark = pytest.mark.gpu


def spread(layer):
    for shard in layer.shards[::2]:
        shard.data = shard.data.to("cuda" if torch.cuda.is_available() else "cpu")
    return layer


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA build of PyTorch")
@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_shard_is_gathered_where_it_is(layout, device):
    layer, on_cpu, seen = spread(make_layer(*layout)), make_layer(*layout), []
    layer.transform = lambda found: seen.append(found.device) or on_cpu.transform(found)
    ids = torch.from_numpy(np.random.default_rng(0).integers(13, size=(9, 4)))
    found = layer(ids.to(device))
    assert found.device.type == device
    assert seen == [shard.device for shard in layer.shards]
    assert_close(found.detach().cpu().numpy(), reference(layout, ids))
    found.sum().backward()
    on_cpu(ids).sum().backward()
    for shard, expected in zip(layer.shards, on_cpu.shards, strict=True):
        torch.testing.assert_close(shard.grad.cpu(), expected.grad, atol=1e-4, rtol=1e-4)
    with pytest.raises(IndexError, match="id 13 is out of range"):
        layer(torch.tensor([13], device=device))


def test_the_file_gathers_on_cuda_and_fails_out_of_range(tmp_path):
    model = Layers()
    spread(model.layer)
    rm.export(model, tmp_path / "model.onnx")
    saved = load_on_cuda(tmp_path / "model.onnx")
    assert CUDA in {node.provider for node in saved.nodes if node.operator == "Gather"}
    with pytest.raises(ModelError):
        saved.predict([{"row": 777}])
    answers = saved.predict([{"item": key} for key in [*KEYS, 5]])
    assert_close([each["item"] for each in answers], reference(LAYOUTS[0], [*range(1, 13), 0]))
