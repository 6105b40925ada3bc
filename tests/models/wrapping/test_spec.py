"""What a spec feeds a graph, seen through graphs that return their inputs."""

import math
import re
import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn.preprocessing import LabelEncoder, OrdinalEncoder

import rawmodel as rm
import rawserve
from tests.hashes import FUNCTIONS, bucket
from tests.models.wrapping.graphs import command, echo, parse, wrap
from tests.models.wrapping.test_wrap import CLOSED_BAG, SCALAR, SUMMED, TABLE
from tests.placement import place
from tests.server import serve
from tests.stock import assert_portable

IDS = [0, 7, -1, 2**63, 2**64 - 1, 2**63 - 1, 12345678901234567890]
NAN_AS_99 = (
    """g (float[B, 4] x) => (float[B, 4] y) <float other = {99}> { gaps = IsNaN(x)  y = Where(gaps, other, x) }"""
)
DESIGN = """
features:
  user:   {kind: id, vocabulary: users.json, first_row: 0, unknown_row: 4000}
  plan:   {kind: category, vocabulary: [free, pro], first_row: 0, unknown_row: nan}
  site:   {kind: category, hash: murmur3_32, buckets: 1000}
  device: {kind: id, buckets: 1000, unsigned: true}
  age:    {kind: number, default: 30, shift: 40.5, scale: 1.25e1}
  seen:   {kind: id_list, vocabulary: items.txt, max_length: 3, overflow: keep_last, side: left}
inputs:
  x: [user, plan, site, device, age]
  history: seen
  history_length: {length: seen}
  history_mask: {mask: seen}
outputs: [y, history_out, history_length_out, history_mask_out]
"""
DESIGN_GRAPH = """g (float[B, 5] x, int64[B, L] history, int32[B] history_length, bool[B, L] history_mask)
  => (float[B, 5] y, int64[B, L] history_out, int32[B] history_length_out, bool[B, L] history_mask_out, float[B, 5] z)
  <float other = {99}> {
  gaps = IsNaN(x)  y = Where(gaps, other, x)  z = Neg(y)
  history_out = Identity(history)  history_length_out = Identity(history_length)
  history_mask_out = Identity(history_mask)
}"""


def rows_of(model, values, name="x"):
    return model.predict([{name: value} for value in values])


@pytest.fixture(scope="module")
def design(tmp_path_factory):
    folder = tmp_path_factory.mktemp("design")
    (folder / "users.json").write_text(f"[5, {2**64 - 2}]")
    (folder / "items.txt").write_text("10\n20\n30\n")
    result = command(folder, DESIGN_GRAPH, DESIGN)
    assert result.exit_code == 0, result.output
    assert "unverified" in result.stderr
    return folder / "out.onnx"


def test_a_spec_with_every_part_feeds_the_graph_over_http_and_counts_unknown_values(design):
    rows = [
        {"user": 2**64 - 2, "plan": "pro", "site": "é.fr", "device": 2**64 - 1, "age": 53, "seen": [10, 20, 4, 30]},
        {"user": 6, "plan": "gold", "seen": [20]},
        {},
    ]
    with serve(design) as server:
        full, sparse, empty = (list(each.values()) for each in server.predict(rows))
        unknown = {name: server.metric("feature_unknown_total", feature=name) for name in ("user", "plan", "seen")}
    assert full == [[1, 1, bucket("murmur3_32", "é.fr", 1000), 615, 1], [2, 0, 3], 3, [True] * 3]
    assert sparse == [[4000, 99, 0, 0, pytest.approx(-0.84)], [0, 0, 2], 1, [False, False, True]]
    assert empty == [sparse[0], [0, 0, 0], 0, [False] * 3]
    assert unknown == {"user": 1, "plan": 1, "seen": 1}


def test_a_wrapped_file_is_format_2_with_the_lookup_kernel_and_is_portable(design, tmp_path):
    model = rawserve.load(design, device="cpu")
    assert (model.manifest.format, sorted(model.kernels)) == (2, ["Count_1", "Lookup_0"])
    assert_portable(design)
    assert place(design, tmp_path).trace[1:] == (3, 0)


@pytest.mark.parametrize(
    ("vocabulary", "options", "expected"),
    [
        (["b", "a"], {}, [2, 1, 0, 0]),
        ({"a": np.int64(5), "b": 0}, {"unknown_row": -1}, [5, 0, -1, -1]),
        (LabelEncoder().fit(["b", "a"]), {"first_row": 0, "unknown_row": 2}, [0, 1, 2, 2]),
        (pd.Series(["b", "a"], dtype="category"), {"first_row": 7}, [7, 8, 0, 0]),
        (pd.CategoricalDtype(["b", "a"]), {"default": "b", "unknown_row": 2}, [1, 0, 2, 0]),
        (OrdinalEncoder().fit([["b"], [None], ["a"]]).categories_[0], {}, [1, 2, 0, 3]),
    ],
    ids=["list", "mapping", "LabelEncoder", "series", "default", "with a gap"],
)
def test_each_source_of_a_vocabulary_gives_its_rows_and_one_unknown_value(tmp_path, vocabulary, options, expected):
    model = wrap(tmp_path, echo("int64[B] x"), {"x": {"kind": "category", "vocabulary": vocabulary, **options}})
    reply = model.answer([{"x": value} for value in ["a", "b", "c", None]], explain=True)
    assert reply["predictions"] == expected
    assert [each["unknown"] for each in reply["explained"]] == [{}, {}, {"x": 1}, {}]


def test_yaml_keeps_keys_as_they_are_written(tmp_path):
    spec = "features:\n  no: {kind: category, vocabulary: [NO, 010, 1e3, 2024-01-01], default: 010}\ninputs: {x: no}"
    assert command(tmp_path, echo("int64[B] x"), spec).exit_code == 0
    model = rawserve.load(tmp_path / "out.onnx")
    assert rows_of(model, ["NO", "010", "1e3", "2024-01-01", "false", "8", None], "no") == [1, 2, 3, 4, 0, 0, 2]


@pytest.mark.parametrize("unsigned", [False, True])
@pytest.mark.parametrize("function", FUNCTIONS)
def test_hashes_and_modulos_give_pythons_rows_and_a_missing_value_the_unknown_row(tmp_path, function, unsigned):
    buckets = {"buckets": 1000, "unsigned": unsigned}
    features = {
        "a": {"kind": "category", "hash": function, "first_row": 1, **buckets},
        "b": {"kind": "id", "hash": function, "unknown_row": math.nan, **buckets},
        "c": {"kind": "id", "first_row": 2, "unknown_row": 1, **buckets},
        "d": {"kind": "id", "unknown_row": 7, **buckets},
    }
    model, texts = wrap(tmp_path, NAN_AS_99, features, {"x": list(features)}), ["", "中国", *map(str, IDS[2:])]
    rows = [{"a": text, "b": key, "c": key, "d": key} for text, key in zip(texts, IDS, strict=True)]
    expected = [
        [
            bucket(function, row["a"], 1000, unsigned) + 1,
            bucket(function, row["b"], 1000, unsigned),
            (remainder := (row["c"] % 2**64 if unsigned else (row["c"] + 2**63) % 2**64 - 2**63) % 1000) + 2,
            remainder,
        ]
        for row in rows
    ]
    assert model.predict([*rows, {}]) == [*expected, [0, 99, 1, 7]]


def test_a_modulo_in_the_graph_is_warned_of_and_unsigned_buckets_give_trainings_rows(tmp_path):
    graph = f"g (int64[B] x) => (float[B] y) <{TABLE}, int64 n = {{3}}> {{ at = Mod(x, n)  y = Gather(table, at) }}"
    assert "unsigned: true" in command(tmp_path, graph, "features: {x: {kind: id}}").stderr
    model = wrap(tmp_path, graph, {"x": {"kind": "id", "buckets": 3, "unsigned": True}})
    assert rows_of(model, IDS) == [10 * (key % 2**64 % 3) for key in IDS]


def test_numbers_are_scaled_in_float64(tmp_path):
    model = wrap(tmp_path, echo("float[B, 1] x"), {"x": {"kind": "number", "shift": 1.7e9, "scale": 2, "default": 0}})
    assert rows_of(model, [1_700_000_001, "NA"]) == [[0.5], [-8.5e8]]


@pytest.mark.parametrize(
    "graph",
    [
        "g (float[B, 2] x) => (float[B, 1] y) <float[2, 1] w = {1, 1}> { z = MatMul(x, w)  y = Relu(z) }",
        "g (float[B, 2] x) => (int64[B, 1] y) { y = ArgMax<axis = 1>(x) }",
    ],
    ids=["network", "label"],
)
def test_a_missing_number_takes_its_default_or_is_a_400_that_names_it(tmp_path, graph):
    model = wrap(
        tmp_path, graph, {"age": {"kind": "number"}, "n": {"kind": "number", "default": 3}}, {"x": ["age", "n"]}
    )
    assert model.predict({"age": 1}) == model.predict({"age": 1, "n": 3})
    with serve(model.path) as server:
        reply = server.client.post("/predict", json={"instances": [{"n": 1}]})
    assert (reply.status_code, reply.json()["error"].partition(":")[0]) == (400, "instances[0].age")


def test_lists_vectors_and_lengths_are_packed_in_order(tmp_path):
    features = {
        "tags": {
            "kind": "category_list",
            "vocabulary": ["a", "b"],
            "max_length": 2,
            "padding_row": 9,
            "separator": "|",
        },
        "spot": {"kind": "vector", "size": 2, "scale": 2},
        "times": {"kind": "number_list", "max_length": 2, "overflow": "keep_first", "side": "left", "shift": 1},
    }
    inputs = {"x": ["spot", "tags", {"length": "tags"}, "times", {"mask": "times"}]}
    model = wrap(tmp_path, echo("float[B, 9] x"), features, inputs)
    rows = [{"tags": "b", "spot": [2, 4], "times": [5]}, {"tags": ["z", "a"], "times": [2, 3, 4]}]
    assert model.predict(rows) == [[1, 2, 2, 9, 1, 0, 4, 0, 1], [0, 0, 0, 1, 2, 1, 2, 1, 1]]


def test_lists_with_one_free_size_are_padded_alike_and_weights_are_checked(tmp_path):
    graph = f"""g (int64[B, L] x, float[B, L] w) => (float[B] y) <{TABLE}, int64[1] axes = {{1}}> {{
      found = Gather(table, x)  scaled = Mul(found, w)  y = ReduceSum<keepdims = 0>(scaled, axes)
    }}"""
    features = {"x": {"kind": "id_list", "vocabulary": [7, 8], "weights": "w"}, "w": {"kind": "number_list"}}
    model = wrap(tmp_path, graph, features)
    assert model.predict([{"x": [7, 8, 8], "w": [1, 2, 3]}, {}]) == [110, 0]
    with pytest.raises(rawserve.InputError, match="one weight for each"):
        model.predict({"x": [7], "w": [1, 2]})


def test_offsets_feed_a_bag_of_hashed_values(tmp_path):
    features = {"tags": {"kind": "category_list", "hash": "crc32", "buckets": 4}}
    model = wrap(tmp_path, CLOSED_BAG, features, {"x": "tags", "at": {"offsets": "tags"}})
    lists = [["a", "b", ""], [], ["é"]]
    assert rows_of(model, lists, "tags") == [sum(10 * bucket("crc32", tag, 4) for tag in tags) for tags in lists]


def test_a_feature_may_have_the_name_of_an_output_or_of_a_converted_input(tmp_path):
    graph = "g (float[B] home_town, float[B] b) => (float[B] y) { y = Sub(home_town, b) }"
    model = wrap(tmp_path, graph, {"home.town": {"kind": "number"}, "y": {"kind": "number"}}, {"b": "y"})
    assert model.predict({"home.town": 5, "y": 2}) == [3]


@pytest.mark.parametrize("opset", [13, 17, 21, 23])
def test_the_graph_keeps_its_own_opset(tmp_path, opset):
    graph = f'<ir_version: 10, opset_import: ["": {opset}]> {SUMMED}'
    model = wrap(tmp_path, graph, {"x": {"kind": "id_list", "vocabulary": [7, 8], "side": "left"}})
    assert rows_of(model, [[7, 8, 1], []]) == [30, 0]
    assert_portable(model.path)


PACKED = f"""g (float[B, 2] x) => (float[B] y) <{TABLE}, int64 a = {{0}}, int64 b = {{1}}> {{
  rows = Cast<to = 7>(x)  one = Gather<axis = 1>(rows, a)  two = Gather<axis = 1>(rows, b)
  first = Gather(table, one)  second = Gather(table, two)  y = Add(first, second)
}}"""
A, B = "a: {kind: id, buckets: 4}", "b: {kind: id, vocabulary: [1, 2, 3]"
MISFITS = [
    (PACKED, f"{A}, {B[:-1]}, 4]}}", "x: [a, b]", "'b': vocabulary gives 4 row 4, .*bounds.*first_row: 0"),
    (PACKED, f"{A}, {B}, unknown_row: nan}}", "x: [a, b]", "feature 'b': unknown values go to row nan"),
    (PACKED, f"{A}, {B}, unknown_row: -1}}", "x: [a, b]", "feature 'b'.* row -1, and that counts from the end"),
    (PACKED, f"{A}, b: {{kind: number, default: 1e100}}", "x: [a, b]", "feature 'b'.*float32 cannot hold its default"),
    (SCALAR, "x: {kind: id_list, side: left, weights: w}, w: {kind: number_list}", "", "overflow and side"),
    (echo("string[B, 3] a"), "a: {kind: number_list}", "", "feature 'a'.*takes strings"),
    (PACKED, A, "x: [a]", r"input 'x' has shape \[B, 2\], and the spec gives it a width of 1: a"),
    (PACKED, A, "", "input 'x' is left out"),
    (PACKED, A, "z: a", "no input 'z'; the nearest known one is 'x'"),
    (PACKED, A, "x: [a, c]", "input 'x': 'c' is not a feature"),
    (PACKED, f"{A}, {B}}}", "x: [a, a]", "feature 'b' goes into no input"),
    (PACKED, f"{A}, b: {{kind: id_list, buckets: 3}}", "x: [a, b]", "feature 'b' is packed .* max_length"),
    (PACKED, f"{A}, b: {{kind: id}}", "x: [a, b]", "feature 'b', in input 'x': float32 cannot hold every id"),
    (PACKED, f"{A}, b: {{kind: category}}", "x: [a, b]", "feature 'b'.*need a vocabulary or a hash"),
    (PACKED, A, "x: [a, {length: a}]", "'a' is not a list, so it has no length"),
    (echo("float[B] a"), "a: {kind: id, buckets: 20000000}", "", "feature 'a'.*float32 holds only .*16777216"),
    (echo("int32[B] a"), "a: {kind: id, buckets: 3000000000}", "", "feature 'a'.*int32 holds only"),
    (echo("int64[B] a"), "a: {kind: id, buckets: 3, unknown_row: nan}", "", "row nan, and int64 holds only"),
    (echo("int64[B] a"), "a: {kind: number}", "", "feature 'a'.*cut off fractions"),
    (echo("int64[B, 3] a"), "a: {kind: id_list, max_length: 5}", "", "max_length 5, and its input takes 3"),
    (echo("int64[B] a"), "a: {kind: id_list}", "", "{offsets: a}"),
    (SCALAR, "x: {kind: id, buckets: 5}", "", "feature 'x'.*row 4, and the table 'table' has rows 0..3"),
    (SCALAR, "x: {kind: id, buckets: 4, unknown_row: -1}", "", "row -1, and the table"),
    (SCALAR, "x: {kind: id, vocabulary: {5: 1}, first_row: 0}", "", "feature 'x': first_row is for a list"),
    (SCALAR, "x: {kind: id, vocabulary: [5], hash: md5}", "", "one or the other"),
    (SCALAR, "x: {kind: id, vocabulary: [5], default: 6}", "", "default is 6, which the vocabulary lacks"),
    (SCALAR, "x: {kind: id, vocabulary: [a]}", "", r"feature 'x': vocabulary\[0\]"),
    (SCALAR, "x: {kind: id, vocab: [5]}", "", "no option 'vocab'; the nearest known one is 'vocabulary'"),
    (SCALAR, "x: {kind: id, buckets: 4, unknown_row: 1.5}", "", "a whole number, or nan"),
    (SCALAR, "x: {kind: number, scale: 0}", "", "scale is 0"),
]  # fmt: skip


@pytest.mark.parametrize(("graph", "features", "inputs", "message"), MISFITS, ids=[case[-1] for case in MISFITS])
def test_a_spec_that_does_not_fit_its_graph_is_refused_by_name(tmp_path, graph, features, inputs, message):
    result = command(tmp_path, graph, f"features: {{{features}}}\ninputs: {{{inputs}}}")
    assert (result.exit_code, result.output.count("\n"), (tmp_path / "out.onnx").exists()) == (1, 1, False)
    assert re.search(message, result.output), result.output


def test_python_warns_of_an_unverified_file_and_of_an_empty_list_that_has_no_answer(tmp_path):
    graph = parse("g (float[B] n) => (float[B] y) { y = Div(n, n) }")
    spec = {"features": {"x": {"kind": "id_list"}}, "inputs": {"n": {"length": "x"}}}
    with pytest.warns(UserWarning, match="empty list|unverified") as caught:
        rm.wrap(graph, spec, tmp_path / "out.onnx")
    assert len(caught) == 2


@pytest.mark.parametrize(("kind", "keys", "blank"), [("id", [1, 2], 0), ("category", ["a", "b"], "")])
def test_the_row_that_an_encoder_learnt_for_gaps_goes_to_no_real_value(tmp_path, kind, keys, blank):
    features = {"x": {"kind": kind, "vocabulary": [*keys, math.nan], "first_row": 0, "unknown_row": -1}}
    assert rows_of(wrap(tmp_path, echo("int64[B] x"), features), [keys[1], None, blank]) == [1, 2, -1]


@pytest.mark.parametrize("keys", [[False, True], ["False", "True"], {"TRUE": 2, "FALSE": 1}], ids=str)
def test_a_boolean_is_the_same_in_json_and_as_a_cell(tmp_path, keys):
    model = wrap(tmp_path, echo("float[B] x"), {"x": {"kind": "category", "vocabulary": keys, "default": "False"}})
    assert rows_of(model, [True, "True", "TRUE", False, "false", None]) == [2, 2, 2, 1, 1, 1]


@pytest.mark.parametrize("lower", [False, True])
@pytest.mark.parametrize(
    "keys", [["f", "t"], ["N", "Y"], ["No", "Yes", "Unsure"], {"<unk>": 0, "F": 1, "T": 2}], ids=str
)
def test_a_vocabulary_of_booleans_takes_their_other_spellings(tmp_path, keys, lower):
    model = wrap(tmp_path, echo("float[B] x"), {"x": {"kind": "category", "vocabulary": keys, "lower": lower}})
    assert rows_of(model, [True, "TRUE", "yes", False, "False", 0, "other", None]) == [2, 2, 2, 1, 1, 1, 0, 0]


def test_a_vocabulary_of_codes_takes_no_booleans(tmp_path):
    model = wrap(tmp_path, echo("float[B] x"), {"x": {"kind": "category", "vocabulary": ["F", "M", "T"]}})
    assert rows_of(model, ["F", "T", False, True]) == [1, 3, 0, 0]


def test_yaml_reads_numbers_and_flags_in_every_spelling(tmp_path):
    spec = """features:
      a: {kind: number, shift: .5, default: +3}
      b: {kind: id, buckets: 1_000, unsigned: yes, unknown_row: .nan}
      c: {kind: category, vocabulary: [x, .nan]}
      d: {kind: category, vocabulary: {NO: 7}}
    """
    assert command(tmp_path, NAN_AS_99, spec + "\ninputs: {x: [a, b, c, d]}").exit_code == 0
    assert rawserve.load(tmp_path / "out.onnx").predict([{"b": -1, "d": "NO"}, {}]) == [
        [2.5, 615, 2, 7],
        [2.5, 99, 2, 0],
    ]


def test_a_padding_mask_is_true_for_the_padding(tmp_path):
    model = wrap(tmp_path, echo("bool[B, 3] m"), {"x": {"kind": "id_list"}}, {"m": {"padding_mask": "x"}})
    assert rows_of(model, [[5], []]) == [[False, True, True], [True] * 3]


@pytest.mark.parametrize(
    ("port", "options", "warning"),
    [
        ("int64[B] x", {"vocabulary": ["a", "Pro"], "lower": True}, '1 key.*such as "Pro"'),
        ("int64[B] x", {"vocabulary": ["NA", "b"], "missing_values": ["NA"]}, 'such as "NA"'),
        ("int64[B] x", {"vocabulary": LabelEncoder().fit(["a"]), "unknown_row": 0}, "share row 0.*first_row: 1"),
        ("int64[B, 2] x", {"vocabulary": ["a", "b"], "unknown_row": 2}, 'row 2 with the key "b".*first_row: 0'),
        ("int64[B, 2] x", {"vocabulary": {"a": 0}, "unknown_row": 1}, 'padding shares row 0 with the key "a"'),
        ("int64[B, 2] x", {"vocabulary": {"[PAD]": 0, "a": 1}, "lower": True}, "^the preprocessing is unverified"),
    ],
)
def test_keys_and_rows_that_look_wrong_are_warned_of(tmp_path, port, options, warning):
    spec = {"features": {"x": {"kind": "category_list" if "," in port else "category", **options}}}
    with warnings.catch_warnings(record=True, action="always") as caught:
        rm.wrap(parse(echo(port)), spec, tmp_path / "out.onnx")
    assert re.search(warning, str(caught[0].message))
