"""`--check`: the team's rows against the team's scores, and what it says when they differ."""

import csv
import json
import math
import random
import re

import numpy as np
import pytest

import rawmodel as rm
import rawserve
from tests.hashes import bucket
from tests.models.wrapping.graphs import command, echo, wrap

WEIGHTS = [0.11, -0.023, 0.7, 0.3, 0.05, -0.17, 0.29]
GRAPH = f"""g (float[B, 7] x) => (float[B, 1] y) <float[7, 1] w = {{{", ".join(map(str, WEIGHTS))}}}> {{
  z = MatMul(x, w)  y = Sigmoid(z)
}}"""
SPEC = """
features:
  user: {kind: id, vocabulary: [10, 11, 12, 13], first_row: 0, unknown_row: 4}
  site: {kind: category, hash: murmur3_32, buckets: 50}
  age: {kind: number, default: 30, shift: 40.5, scale: 12.1}
  price: {kind: number}
  seen: {kind: id_list, vocabulary: [1, 2, 3], max_length: 3, overflow: keep_last, side: left}
inputs:
  x: [user, site, age, price, seen]
"""


def own_score(row):
    seen = [each if each <= 3 else 0 for each in row["seen"][-3:]]
    age = (30 if row["age"] is None else row["age"]) - 40.5
    x = [min(row["user"] - 10, 4), bucket("murmur3_32", row["site"], 50), age / 12.1, row["price"]]
    return 1 / (1 + math.exp(-np.dot(x + [0] * (3 - len(seen)) + seen, WEIGHTS)))


@pytest.fixture
def rows():
    draw = random.Random(0)
    made = [
        {
            "user": draw.randint(10, 15),
            "site": f"site{draw.randrange(40)}",
            "age": draw.choice([None, *range(20, 30)]),
            "price": round(draw.random(), 2),
            "seen": [draw.randint(1, 4) for _ in range(draw.randrange(6))],
        }
        for _ in range(300)
    ]
    return [row | {"score": own_score(row)} for row in made]


def check(folder, rows, spec=SPEC, *options, graph=GRAPH):
    with (folder / "rows.csv").open("w", newline="") as file:
        (writer := csv.DictWriter(file, rows[0])).writeheader()
        writer.writerows(rows)
    return command(folder, graph, spec, "--check", folder / "rows.csv", *(options or ["--against", "score"]))


def test_rows_that_match_are_counted_with_what_they_leave_untried(tmp_path, rows):
    result = check(tmp_path, rows)
    assert (result.exit_code, result.stderr) == (0, "")
    assert "all 300 rows match" in result.stdout
    assert "no row has it: a missing 'user', a missing 'site'\n" in result.stdout
    assert rawserve.load(tmp_path / "out.onnx").predict(rows[:1], ignore_unknown=True) == [
        [pytest.approx(rows[0]["score"])]
    ]


MISTAKES = [
    ("unknown_row: 4", "unknown_row: 0", "'user' is unknown in 100% of them, and in 0%", "'user': unknown_row: 4"),
    ("first_row: 0", "first_row: 1", "'user' is known in 100%", "'user': first_row: 0"),
    ("buckets: 50", "buckets: 50, unsigned: true", "", "'site': unsigned: false"),
    ("murmur3_32", "crc32", "", "'site': hash: murmur3_32"),
    ("default: 30", "default: 0", "'age' is missing in 100%", r"'age': default: (30|29\.999)"),
    ("shift: 40.5, scale: 12.1", "shift: 40, scale: 146.41", "", r"'age': shift: 40\.[45]\d*, scale: 12\.[01]"),
    ("side: left", "side: right", "'seen' is shorter than 3 in 100%", "'seen': side: left"),
    ("keep_last", "keep_first", "'seen' is longer than 3 in 100%", "'seen': overflow: keep_last"),
    ("age, price", "price, age", "", "'price', 'age': each in the other's place"),
]


@pytest.mark.parametrize(("right", "wrong", "shared", "repair"), MISTAKES, ids=[case[1] for case in MISTAKES])
def test_a_mistake_keeps_the_old_file_and_is_traced_to_its_feature(tmp_path, rows, right, wrong, shared, repair):
    (tmp_path / "out.onnx").write_bytes(b"old")
    result = check(tmp_path, rows, SPEC.replace(right, wrong))
    assert (result.exit_code, (tmp_path / "out.onnx").read_bytes()) == (1, b"old")
    assert len(re.findall(r"rows.csv, line \d+: yours [\d.]+, the file's [\d.]+", result.stderr)) == 5
    assert shared in result.stderr
    assert re.search(f"All of the rows tried would match with:\n  {repair}.*\n$", result.stderr), result.stderr


def test_two_mistakes_are_both_found(tmp_path, rows):
    result = check(
        tmp_path, rows, SPEC.replace("side: left", "side: right").replace("unknown_row: 4", "unknown_row: 0")
    )
    assert set(result.stderr.splitlines()[-2:]) == {"  'seen': side: left", "  'user': unknown_row: 4"}


def test_one_row_past_the_tolerance_is_enough_and_is_named(tmp_path, rows):
    rows[200]["score"] += 3e-5
    result = check(tmp_path, rows)
    assert re.match(r"error: 1 of 300 rows differ .*\n.*\n.*line 202:", result.stderr)
    assert "No usual change" in result.stderr
    assert check(tmp_path, rows, SPEC, "--against", "y=score", "--tolerance", "1e-4").exit_code == 0


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"score": None}, [], "line 5: its score is empty"),
        ({"score": "0,5"}, [], "line 5: its score for 'y'.*not a number"),
        ({"price": None}, [], "line 5, column price: is missing"),
        ({}, ["--against", "scores"], 'no column "scores"; the nearest is "score"'),
        ({}, ["--against", "z=score"], "no output 'z'"),
        ({}, ["--tolerance", "1"], "--check and --against go together"),
        ({}, ["--against", "score", "--tolerance", "nan"], "from 0 up"),
    ],
)
def test_rows_that_cannot_be_compared_are_named(tmp_path, rows, change, options, message):
    rows[3] |= change
    result = check(tmp_path, rows, SPEC, *options)
    assert (result.exit_code, (tmp_path / "out.onnx").exists()) == (1, False)
    assert re.search(message, result.stderr), result.stderr


def test_an_answer_that_is_not_finite_differs(tmp_path):
    graph, features = "g (float[B] x) => (float[B] y) { y = Sqrt(x) }", {"x": {"kind": "number"}}
    with pytest.raises(rm.ExportError, match=r"1 of 2 rows(.|\n)*row 2: yours 1, the file's nan"):
        wrap(tmp_path, graph, features, check=[{"x": 4}, {"x": -1}], against=[2, 1])


def test_scores_may_be_arrays_vectors_labels_and_the_last_class(tmp_path):
    graph = """g (float[B, 2] x) => (int64[B] label, float[B, 2] p) {
      label = ArgMax<axis = 1, keepdims = 0>(x)  p = Identity(x)
    }"""
    features, matrix = {"x": {"kind": "vector", "size": 2}}, np.array([[0.2, 0.8], [0.9, 0.1]])
    rows = [{"x": list(each), "all": json.dumps(list(each))} for each in matrix.tolist()]
    for against in (matrix, matrix[:, 1], "all", {"label": [1, 0], "p": "all"}):
        assert wrap(tmp_path, graph, features, check=rows, against=against).warm
    for against in (matrix[:, 0], matrix[:, ::-1], {"label": [1, 1], "p": matrix}):
        with pytest.raises(rm.ExportError, match="rows differ"):
            wrap(tmp_path, graph, features, check=rows, against=against)
    for against, message in [([0.8], "row 2: has no score"), ([0.8, 0.1, 0], "3 scores for 2 rows")]:
        with pytest.raises(rawserve.InputError, match=message):
            wrap(tmp_path, graph, features, check=rows, against=against)


def test_no_rows_prove_nothing(tmp_path):
    with pytest.raises(rawserve.InputError, match="no rows"):
        wrap(tmp_path, echo("float[B] x"), {"x": {"kind": "number"}}, check=[], against=[])


def test_one_score_does_not_vouch_for_several_numbers_that_are_no_probabilities(tmp_path):
    with pytest.raises(rawserve.InputError, match=r"its score has 1 value.* has 2"):
        wrap(tmp_path, echo("float[B, 2] x"), {"x": {"kind": "vector", "size": 2}}, check=[{"x": [5, 7]}], against=[7])


def test_an_inverted_mask_and_keys_in_another_spelling_are_pointed_at(tmp_path):
    rows, features = [{"x": [1]}, {"x": [1, 2]}], {"x": {"kind": "id_list"}}
    with pytest.raises(rm.ExportError, match="'x': its padding_mask in the input 'm'"):
        wrap(tmp_path, echo("float[B, 2] m"), features, {"m": {"mask": "x"}}, check=rows, against=[[0, 1], [0, 0]])
    features = {"x": {"kind": "category", "vocabulary": ["3.0", "10.0", "7.0"]}}
    with pytest.raises(rm.ExportError, match="'x' is never in its vocabulary"):
        wrap(tmp_path, echo("float[B] x"), features, check=[{"x": 3}, {"x": 10}, {"x": 7}], against=[1, 2, 3])


def test_cells_of_booleans_that_json_would_spell_otherwise_are_warned_of(tmp_path):
    rows = [{"x": flag, "score": bucket("crc32", str(flag), 9)} for flag in (True, False)]
    result = check(tmp_path, rows, "features: {x: {kind: category, hash: crc32, buckets: 9}}", graph=echo("float[B] x"))
    assert (result.exit_code, "'x': it holds True or False" in result.stderr) == (0, True)
    assert (
        "booleans is a category"
        in check(tmp_path, rows, "features: {x: {kind: number}}", graph=echo("float[B] x")).stderr
    )
