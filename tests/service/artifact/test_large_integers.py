"""Ids past 2^31 are compared exactly, whatever ONNX Runtime's own kernels would do."""

import numpy as np
import onnx.parser
import onnxruntime as ort
import pytest

import rawmodel as rm
import rawserve
from rawserve.artifact.repairs.apply import repaired
from tests.graphs import graph_bytes, save_graph

IDS = np.random.default_rng(0).integers(-(2**32), 2**32, (16, 16))
CONSTANTS = "<int64 z = {0}, int64 top = {3000000000}, int64[1] last = {1}, bool yes = {1}>"
BRANCH = "b () => (int64[B, C] r) { r = Max(x, z) }"


def graph(nodes, element="int64"):
    return f"g ({element}[B, 16] x) => (int64[B, C] y) {CONSTANTS} {{ {nodes} }}"


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        ("y = Max(x, z)", np.maximum(IDS, 0)),
        ("n = Neg(x) y = Min(x, top, n)", -abs(IDS)),
        ("y = Clip(x, z, top)", IDS.clip(0, 3 * 10**9)),
        ('y = Clip(x, "", top)', np.minimum(IDS, 3 * 10**9)),
        ("y = Sign(x)", np.sign(IDS)),
        ("y = Relu(x)", np.maximum(IDS, 0)),
        ("y = ReduceMax(x, last)", IDS.max(1, keepdims=True)),
        ("m = ReduceMin<keepdims = 0>(x, last) y = Unsqueeze(m, last)", IDS.min(1, keepdims=True)),
        ("m = ReduceMax(x) y = Sub(m, x)", IDS.max(1, keepdims=True) - IDS),
        (f"y = If<then_branch = {BRANCH}, else_branch = {BRANCH}>(yes)", np.maximum(IDS, 0)),
    ],
    ids=range(10),
)
def test_plain_graph_gives_what_numpy_does(tmp_path, nodes, expected):
    model = rawserve.load(save_graph(tmp_path / "m.onnx", graph(nodes)), device="cpu")
    assert model.predict([{"x": row} for row in IDS.tolist()]) == expected.tolist()


def test_so_does_one_that_casts_a_number_and_calls_a_function(tmp_path):
    text = f"""<ir_version: 9, opset_import: ["": 18, "own": 1]>
    {graph("whole = Cast<to = 7>(x) y = own.Floored(whole, z)", "double")}
    <domain: "own", opset_import: ["": 18]> Floored (a, b) => (c) {{ c = Max(a, b) }}"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "m.onnx")
    model = rawserve.load(tmp_path / "m.onnx", device="cpu")
    assert model.predict([{"x": row} for row in IDS.tolist()]) == np.maximum(IDS, 0).tolist()


def test_wrapped_file_is_right_in_stock_onnx_runtime_too(tmp_path):
    plain = save_graph(tmp_path / "m.onnx", f"g (int64[B] x) => (int64[B] y) {CONSTANTS} {{ y = Clip(x, z, top) }}")
    rows, expected = [{"x": each} for each in IDS[0].tolist()], IDS[0].clip(0, 3 * 10**9)
    rm.wrap(plain, {"features": {"x": {"kind": "id"}}}, tmp_path / "w.onnx", check=rows, against=expected)
    session = ort.InferenceSession(tmp_path / "w.onnx", providers=["CPUExecutionProvider"])
    assert session.run(None, {"x": IDS[0]})[0].tolist() == expected.tolist()


def test_graph_that_compares_only_floats_and_sizes_is_left_alone():
    nodes = "s = Shape(x) t = Max(s, z) f = Cast<to = 1>(x) r = Relu(f) w = Reshape(r, t) y = Cast<to = 7>(w)"
    assert repaired(content := graph_bytes(graph(nodes))) is content
