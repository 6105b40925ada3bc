from pathlib import Path

import rawmodel as rm
import rawserve
from rawmodel.graph import modules
from rawmodel.training.checkpoint import read_checkpoint
from tests.models.networks import assert_same, by_name, pytorch_answers
from tests.stock import assert_portable

FIXTURES = Path(__file__).parents[2] / "fixtures"


def test_a_graph_too_large_to_rewrite_answers_as_pytorch_does(tmp_path, monkeypatch):
    """The checkpoint's network has nine features of different kinds."""
    monkeypatch.setattr(modules, "MOST_REWRITTEN_NODES", 0)
    network, path = read_checkpoint(FIXTURES / "training-1.ckpt").network, tmp_path / "a.onnx"
    rows = [{"time": "2025-03-04", "user": -1, "rooms": 2, "tags": ["a", "b"], "query": "red hat"}, {"price": 3}]
    rm.export(network, path)
    assert_same(
        by_name([{"value": each} for each in rawserve.load(path).predict(rows)]), pytorch_answers(network, rows)
    )
    assert_portable(path, rows)
