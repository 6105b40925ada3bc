import pytest

from rawserve.artifact.graph_view import open_view
from rawserve.artifact.workload import size_decides_time
from tests.graphs import SLOW, save_graph


def counting_to(limit):
    return f"""g (int64[B] id) => (int64[B] y) <int64 zero = {{0}}, int64 one = {{1}}> {{
      limit = {limit}
      steps = Range(zero, limit, one)
      total = ReduceSum(steps)
      y = Add(id, total)
    }}"""


@pytest.mark.parametrize(
    ("graph", "expected"),
    [
        (counting_to("Size(id)"), True),
        (counting_to("ReduceMax<keepdims = 0>(id)"), False),
        (counting_to("custom.Unknown(id)"), False),
        (SLOW, False),
    ],
    ids=["range of the size", "range of a value", "unknown operator", "loop"],
)
def test_time_follows_size_only_where_no_value_reaches_a_shape(tmp_path, graph, expected):
    with open_view(save_graph(tmp_path / "g.onnx", graph)) as model:
        assert size_decides_time(model, ["id"]) is expected
