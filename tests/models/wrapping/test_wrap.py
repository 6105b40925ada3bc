"""`rawmodel wrap` on hand-built graphs, whose table gives ten times the row."""

import re

import numpy as np
import onnx
import onnx.parser
import pytest

import rawserve
from rawserve.signature.reader import Reader
from tests.graphs import HEADER
from tests.models.commands import run

TABLE = "float[4] table = {0, 10, 20, 30}"
SCALAR = f"g (int64[B] x) => (float[B] y) <{TABLE}> {{ y = Gather(table, x) }}"
FIXED = f"g (int32[B, 3] x) => (float[B, 3] y) <{TABLE}> {{ y = Gather(table, x) }}"
SUMMED = f"""g (int64[B, L] x) => (float[B] y) <{TABLE}, int64[1] axes = {{1}}> {{
  found = Gather(table, x)
  y = ReduceSum<keepdims = 0>(found, axes)
}}"""
CLOSED_BAG = f"""g (int64[N] x, int32[M] at) => (float[B] y)
  <{TABLE}, float[1] none = {{0}}, int64 axis = {{0}}, int64[1] a = {{0}}, int64[1] b = {{1}}, int64[1] c = {{-1}},
   int64[1] d = {{1000000}}> {{
  found = Gather(table, x)
  led = Concat<axis = 0>(none, found)
  running = CumSum(led, axis)
  ends = Gather(running, at)
  stops = Slice(ends, b, d)
  starts = Slice(ends, a, c)
  y = Sub(stops, starts)
}}"""


def run_wrap(folder, graph, keys="a\nb\nc\n", *options):
    model = onnx.parser.parse_model(graph if graph.startswith("<") else HEADER + graph)
    onnx.save(model, folder / "plain.onnx")
    text = keys if isinstance(keys, bytes) else keys.encode()
    (file := folder / ("keys.json" if text[:1] in (b"[", b"{") else "keys.txt")).write_bytes(text)
    return invoke(folder / "plain.onnx", file, folder / "out.onnx", *options)


def invoke(model, keys, out, *options):
    return run("wrap", model, "--vocabulary", f"x={keys}", "--out", out, *options)


def wrapped(folder, *arguments, device="cpu"):
    result = run_wrap(folder, *arguments)
    assert result.exit_code == 0, result.output
    return rawserve.load(folder / "out.onnx", device=device)


def answers(model, values):
    return model.predict([{"x": value} for value in values])


@pytest.mark.parametrize(
    ("keys", "options", "values", "expected"),
    [
        ("\ufeffa\r\nb\r\nc\r\n\r\n", [], ["a", "c", "z", None], [10, 30, 0, 0]),
        ("a\x85b\nc", [], ["a\x85b", "c", "a"], [10, 20, 0]),
        (f"0\n{2**64 - 1} \n{2**53 + 1}\n", [], [0, -1, 2**53 + 1, 2**53, None], [10, 20, 30, 0, 0]),
        ("007\n7\n", [], ["007", 7], [10, 20]),
        ("007\n8\n", ["--keys", "ids"], [7, "8"], [10, 20]),
        ("7\n8\n", ["--keys", "x=strings"], ["7", "seven"], [10, 0]),
        ('["", "b"]', [], ["", "b", None], [10, 20, 0]),
        ('{"5": 0, "6": 2, "7": 2}', ["--unknown-row", "3"], [5, 6, 7, 8, None], [0, 20, 20, 30, 30]),
    ],
)
def test_each_form_of_vocabulary_gives_its_rows(tmp_path, keys, options, values, expected):
    model = wrapped(tmp_path, SCALAR, keys, *options)
    assert answers(model, values) == expected
    assert model.manifest.probe.outputs["y"]


@pytest.mark.parametrize("row", ["0", "2"])
def test_known_and_missing_values_on_the_unknown_row_are_not_counted(tmp_path, row):
    model = wrapped(tmp_path, SCALAR, '{"a": 0, "b": 2}', "--unknown-row", row)
    rows = Reader(model.signature).read_rows([{"x": value} for value in ["a", "b", "y", "z", None]])
    assert model.run(model.signature.collate(rows)).unknown == [2]


def test_a_column_is_remapped_and_other_inputs_pass_through(tmp_path):
    graph = f"g (float[B, 2] w, int32[B, 1] x) => (float[B, 2] y) <{TABLE}> {{ t = Gather(table, x)  y = Mul(t, w) }}"
    assert wrapped(tmp_path, graph).predict({"x": "b", "w": [1, 2]}) == [[20, 40]]


def test_a_fixed_length_is_padded_and_a_longer_list_refused(tmp_path):
    model = wrapped(tmp_path, FIXED, "a\nb", "--padding-row", "3")
    assert answers(model, [["b", "z"], [], ["a"] * 3]) == [[20, 0, 30], [30] * 3, [10] * 3]
    with pytest.raises(rawserve.InputError, match="at most 3"):
        answers(model, [["a"] * 4])


@pytest.mark.parametrize(("graph", "options"), [(SUMMED, []), (CLOSED_BAG, ["--offsets", "x=at"])], ids=["free", "bag"])
def test_lists_of_any_length_are_taken(tmp_path, graph, options):
    model = wrapped(tmp_path, graph, "a\nb\nc", *options)
    assert answers(model, [["a", "c", "z"], [], ["b"] * 40, None]) == [40, 0, 800, 0]
    assert answers(model, [[]]) == [0]


def test_an_old_opset_is_converted(tmp_path):
    old = f"""<ir_version: 4, opset_import: ["": 9]> g (int64[B, L] x) => (float[B] y) <{TABLE}> {{
      found = Gather(table, x)
      y = ReduceSum<keepdims = 0, axes = [1]>(found)
    }}"""
    assert answers(wrapped(tmp_path, old), [["a", "c"], []]) == [40, 0]


def test_weights_in_a_side_file_move_inside(tmp_path):
    model = onnx.parser.parse_model(HEADER + SCALAR)
    model.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(np.arange(999, dtype=np.float32), "table"))
    onnx.save(model, tmp_path / "plain.onnx", save_as_external_data=True, location="side")
    (tmp_path / "keys.json").write_text('{"a": 998}')
    arguments = [tmp_path / name for name in ("plain.onnx", "keys.json", "out.onnx")]
    assert invoke(*arguments).exit_code == 0
    (tmp_path / "side").unlink()
    assert "side file" in invoke(*arguments).output
    assert answers(rawserve.load(tmp_path / "out.onnx"), ["a"]) == [998]


def test_a_wrapped_file_is_not_wrapped_again(tmp_path):
    result = invoke(wrapped(tmp_path, SCALAR).path, tmp_path / "keys.txt", tmp_path / "twice.onnx")
    assert "already takes raw values" in result.output


@pytest.mark.parametrize(
    ("keys", "options", "warning", "mended"),
    [
        ("a\nb\nc", ["--unknown-row", "3"], 'reaches row 0, .* share row 3 with the key "c"', "--first-row 0"),
        ('{"a": 0, "b": 1, "c": 2}', [], "are refused, and no value reaches row 3", "--unknown-row 3"),
    ],
)
def test_a_row_that_is_shared_or_out_of_reach_is_named_with_the_option_that_mends_it(
    tmp_path, keys, options, warning, mended
):
    assert re.search(f"{warning}.*{mended}", run_wrap(tmp_path, SCALAR, keys, *options).stderr)
    [only_warning] = run_wrap(tmp_path, SCALAR, keys, *options, *mended.split()).stderr.splitlines()
    assert "unverified" in only_warning
    assert answers(rawserve.load(tmp_path / "out.onnx"), ["a", "c", "z"]) == [0, 20, 30]


def test_other_types_of_input_pass_through(tmp_path):
    inputs = "int64[B] x, bool[B] b, int8[B, 2] i, string[B, 1] s, float[N, 2] v__values, int64[M] v__offsets"
    graph = f"""g ({inputs}) => (bool[B] not_b, int8[B, 2] minus_i, string[B, 1] same_s, int64[B] ends, float[B] y)
      <{TABLE}, int64[1] one = {{1}}, int64[1] end = {{1000000}}> {{
      not_b = Not(b)  minus_i = Neg(i)  same_s = Identity(s)  y = Gather(table, x)
      stops = Slice(v__offsets, one, end)  zero = Sub(one, one)  last = Neg(one)  starts = Slice(v__offsets, zero, last)
      ends = Sub(stops, starts)
    }}"""
    model, row = wrapped(tmp_path, graph), {"x": "b", "b": True, "i": [1, 2], "s": "é", "v": [[1, 2], [3, 4]]}
    assert model.predict(row) == [{"not_b": False, "minus_i": [-1, -2], "same_s": ["é"], "ends": 2, "y": 20}]
    for name in "bis":
        with pytest.raises(rawserve.InputError, match=f"{name}: is missing"):
            model.predict(row | {name: None})


def test_offsets_without_their_total_may_have_any_name(tmp_path):
    graph = CLOSED_BAG.replace("int32[M] at", "int64[B] x__offsets").replace(
        "ends = Gather(running, at)",
        "all = Shape(x)  at = Concat<axis = 0>(x__offsets, all)  ends = Gather(running, at)",
    )
    assert answers(wrapped(tmp_path, graph, "a\nb", "--offsets", "x=x__offsets"), [["a", "b"], [], ["b"]]) == [
        30,
        0,
        20,
    ]


REFUSALS = [
    (SCALAR, "a\nb\na", [], "line 3: .* repeats the key of line 1"),
    (SCALAR, '{"a": 1, "a": 2}', [], "entry 2: .* repeats"),
    (SCALAR, f"-1\n{2**64 - 1}", [], "signed twin"),
    (SCALAR, "a\n\nb", [], "line 2: is blank"),
    (SCALAR, "a\t12\nb\t7", [], "line 1: .* has a tab"),
    (SCALAR, "é".encode("utf-16"), [], "not UTF-8"),
    (SCALAR, '{"1": "a"}', [], "map each key to an integer"),
    (SCALAR, '{"a": -1}', [], "from 0 up"),
    (SCALAR, "[null]", [], "entry 1"),
    (SCALAR, "[]", [], "no keys"),
    (SCALAR, "a\nb\nc\nd", [], "row 4, and the table 'table' has rows 0..3"),
    (SCALAR, "a", ["--unknown-row", "4"], "another --unknown-row"),
    (SCALAR, '{"a": 1}', ["--first-row", "0"], "gives each key's row itself"),
    (SCALAR, "a", ["--unknown-row", "z=1"], "no --vocabulary"),
    (SCALAR, "a", ["--offsets", "x=at"], "no input 'at'"),
    (SCALAR.replace(" x", " user"), "a", [], "no input 'x'.*'user'"),
    (SCALAR.replace("[B]", "[2]"), "a", [], "dynamic first axis"),
    ("g (string[B] x) => (string[B] y) { y = Identity(x) }", "a", [], "takes strings"),
    (SUMMED, "a", ["--padding-row", "1"], "changes with the other rows.*--padding-row"),
]


@pytest.mark.parametrize(("graph", "keys", "options", "message"), REFUSALS, ids=[case[-1] for case in REFUSALS])
def test_a_mistake_is_one_line_and_keeps_the_old_file(tmp_path, graph, keys, options, message):
    (tmp_path / "out.onnx").write_bytes(b"old")
    result = run_wrap(tmp_path, graph, keys, *options)
    assert (result.exit_code, result.output.count("\n")) == (1, 1)
    assert re.search(message, result.output)
    assert (tmp_path / "out.onnx").read_bytes() == b"old"
