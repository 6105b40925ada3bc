import pytest

import rawserve
from rawserve.settings import demo_path
from tests.graphs import ECHO, ROOT, SLOW, TABLE, save_graph
from tests.server import serve
from tests.wire import post

QUANTISED = """g (float[B] x) => (float[B] y) {
    bytes, scale, zero = DynamicQuantizeLinear(x) y = DequantizeLinear(bytes, scale, zero) }"""
DEPENDENT = {
    "quantised": QUANTISED,
    "quantised behind a vocabulary": """g (string[B] word) => (float[B] y) {
        x = ai.onnx.ml.LabelEncoder<keys_strings = ["low", "high"], values_floats = [2.1, 900.0]>(word)
        bytes, scale, zero = DynamicQuantizeLinear(x) y = DequantizeLinear(bytes, scale, zero) }""",
    "softmax over the rows": "g (float[B, 3] x) => (float[B, 3] y) { y = Softmax<axis = 0>(x) }",
    "centred ids": "g (int64[B] x) => (int64[B] y) { least = ReduceMin(x) y = Sub(x, least) }",
    "running sum": "g (float[B] x) => (float[B] y) <int64 axis = {0}> { y = CumSum<reverse = 1>(x, axis) }",
    "known words": """g (string[B] word) => (float[B] y) {
        x = ai.onnx.ml.LabelEncoder<keys_strings = ["red", "blue"], values_floats = [2.0, 5.0]>(word)
        y = Softmax<axis = 0>(x) }""",
    "known ids in one column": """g (int64[B, 2] ids) => (float[B] y) <int64 second = {1}> {
        id = Gather<axis = 1>(ids, second)
        x = ai.onnx.ml.LabelEncoder<keys_int64s = [7001, 7002], values_floats = [2.0, 5.0]>(id)
        most = ReduceMax(x) y = Sub(x, most) }""",
    "one special id": """g (int64[B] id) => (float[B] y) <int64 vip = {123456}> {
        is = Equal(id, vip) x = Cast<to = 1>(is) total = ReduceSum(x) y = Add(x, total) }""",
    "a table that starts far up": """g (int64[B] x) => (float[B] y) <float[2] t = {5, 7}, int64 far = {5000}> {
        at = Sub(x, far) own = Gather(t, at) most = ReduceMax(own) y = Sub(own, most) }""",
    "one row only": "g (int64[B] x) => (int64[B] y) <int64[1] one = {1}> { y = Reshape(x, one) }",
    "refuses made-up rows": """g (int64[B] x) => (float[B] y) <float[2] t = {5, 7}, int64 far = {5000}> {
        apart = Sub(x, far) at = Abs(apart) y = Gather(t, at) }""",
}
RANDOM = "g (float[B] x) => (float[B] y) { y = RandomUniformLike(x) }"


def test_row_of_a_quantised_file_gets_the_same_answer_beside_another_clients(tmp_path, connect):
    with serve(save_graph(tmp_path / "m.onnx", QUANTISED), "--max-wait-ms=200") as server:
        mine, theirs = connect(server, post({"x": 2.1})), connect(server, post([{"x": 9000}, {"x": 2.1}]))
        assert mine.read().json()["predictions"] == pytest.approx([2.1])
        assert theirs.read().json()["predictions"] == pytest.approx([9000, 2.1])
        assert "runs a row at a time" in server.log
        assert server.client.get("/models").json()["models"][0]["rows_run_alone"]


@pytest.mark.parametrize("name", DEPENDENT)
def test_file_whose_rows_may_affect_each_other_is_found_at_load(tmp_path, name):
    path = save_graph(tmp_path / "m.onnx", DEPENDENT[name])
    assert rawserve.load(path).rows_run_alone
    assert not rawserve.load(path, check_rows=False).rows_run_alone


def test_python_scores_such_a_file_a_row_at_a_time_too(tmp_path):
    model = rawserve.load(save_graph(tmp_path / "m.onnx", QUANTISED))
    assert model.predict([{"x": 9000}, {"x": 2.1}]) == pytest.approx([9000, 2.1])


@pytest.mark.parametrize("text", [ECHO, ROOT, SLOW, TABLE, RANDOM, None], ids=range(6))
def test_file_whose_rows_are_independent_is_batched(tmp_path, text):
    assert not rawserve.load(save_graph(tmp_path / "m.onnx", text) if text else demo_path()).rows_run_alone
