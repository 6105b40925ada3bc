"""Plain files whose weights are in files beside them."""

import numpy as np
import onnx
import onnx.parser
import pytest

import rawserve
from tests.graphs import HEADER
from tests.server import serve, wait_for

ROWS = 100_000
GRAPHS = {
    "weights": "g (int64[B] id) => (float[B] y) { y = Gather(table, id) }",
    "in a branch": """g (int64[B] id) => (float[B] y) {
        most = ReduceMax<keepdims = 0>(id) known = Cast<to = 9>(most)
        y = If(known)<then_branch = a () => (float[B] t) { t = Gather(table, id) },
                      else_branch = b () => (float[B] e) { e = Cast<to = 1>(id) }> }""",
}


def table(factor):
    return np.arange(ROWS, dtype=np.float32) * factor


def save(path, kind, location):
    model = onnx.parser.parse_model(HEADER + GRAPHS[kind])
    graph = model.graph if kind == "weights" else model.graph.node[-1].attribute[0].g
    graph.initializer.append(onnx.numpy_helper.from_array(table(1), "table"))
    (path.parent / location).parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, path, save_as_external_data=True, location=location)
    return path.parent / location


@pytest.mark.parametrize(("kind", "location"), [("weights", "m.onnx.data"), ("in a branch", "deep/weights.bin")])
def test_data_is_part_of_the_version_and_changing_it_harms_no_running_model(tmp_path, kind, location):
    data = save(tmp_path / "m.onnx", kind, location)
    with serve(tmp_path, "--poll-s=0.02") as server:

        def ask():
            reply = server.client.post("/predict", json=[{"id": 1}, {"id": ROWS - 1}]).json()
            return reply["version"], reply["predictions"]

        first = ask()
        data.write_bytes(table(2).tobytes()[:1000])
        wait_for(lambda: ask() != first or server.metric("model_loads_total", result="failure"))
        assert ask() == first == (first[0], [1, ROWS - 1])
        data.write_bytes(table(2).tobytes())
        wait_for(lambda: ask() != first)
        assert (ask()[0] != first[0], ask()[1]) == (True, [2, 2 * (ROWS - 1)])


def test_data_that_is_missing_or_outside_the_folder_is_refused_by_name(tmp_path):
    data = save(path := tmp_path / "models/m.onnx", "weights", "weights.bin")
    data.rename(outside := tmp_path / "secret")
    with pytest.raises(rawserve.ModelError, match=r"weights\.bin is missing"):
        rawserve.load(path)
    data.symlink_to(outside)
    with pytest.raises(rawserve.ModelError, match="outside its folder"):
        rawserve.load(path)
