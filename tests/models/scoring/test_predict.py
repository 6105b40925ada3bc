import csv
import json
import random
import re

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import rawserve
from rawmodel.readers.arrow import ArrowColumn
from rawmodel.readers.chunks import Chunk, ObjectColumn
from rawmodel.readers.cleaning import clean_chunk
from rawmodel.readers.dialect import Dialect
from rawmodel.scoring.scorecard import Scorecard
from rawmodel.scoring.scorer import Scorer
from rawserve.artifact.devices import choose_device
from rawserve.artifact.manifest import Label, Manifest, Output
from rawserve.artifact.model import Model
from rawserve.signature.batch import Signature
from rawserve.signature.errors import InputError
from rawserve.signature.features import Category, Id, Number, Vector
from rawserve.signature.lists import CategoryList, IdList, NumberList, Text, VectorList
from tests.graphs import TABLE, save_graph
from tests.models.commands import run
from tests.models.wrapping.graphs import echo, wrap

GRAPH = """
g (float[B] x, string[B] day) => (float[B] score, int64[1] __unknown) <int64 zero = {0}> {
  score = Identity(x)
  row = ai.onnx.ml.LabelEncoder<
    keys_strings = ["2024-01-30", "2024-01-31", "Monday"], values_int64s = [1, 2, 3], default_int64 = 0>(day)
  absent = Equal(row, zero)
  ones = Cast<to = 7>(absent)
  __unknown = ReduceSum(ones)
}"""
IDS = [2**64 - 1, 2**53 + 1, 0]


@pytest.fixture
def predict(tmp_path, monkeypatch):
    """Runs the command on a model whose score is its input x."""
    manifest = Manifest(
        features=(Number(name="x", tensor="x"), Category(name="day", tensor="day")),
        outputs=(Output(name="score", tensor="score", dtype="float32"),),
        counted=("day",),
        label=Label(column="won", task="binary", classes=("no", "yes")),
        validation_unknown_rates={"day": 0.02},
    )
    # A missing x is NaN, which warm-up passes through and no test sends.
    save_graph(tmp_path / "m.onnx", GRAPH, manifest)
    monkeypatch.chdir(tmp_path)
    return lambda words: run("predict", "m.onnx", *words.split(), "--device", "cpu")


def save(path, **columns):
    columns = {"day": ["Monday"] * len(columns["x"]), **columns}
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    path.parent.mkdir(exist_ok=True)
    if path.suffix == ".parquet":
        pq.write_table(pa.table({k: pa.array(v, pa.uint64() if v == IDS else None) for k, v in columns.items()}), path)
    elif path.suffix == ".jsonl":
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    else:
        with path.open("w", newline="") as file:
            csv.writer(file).writerows([columns, *(row.values() for row in rows)])


def load(path):
    if path.suffix == ".parquet":
        return pq.read_table(path).to_pylist()
    with path.open(newline="") as file:
        return list(csv.DictReader(file) if path.suffix == ".csv" else map(json.loads, file))


@pytest.mark.parametrize("out", ["csv", "jsonl", "parquet"])
@pytest.mark.parametrize("data", ["csv", "jsonl", "parquet"])
def test_kept_columns_are_exact_and_never_hide_an_output(predict, tmp_path, data, out):
    save(tmp_path / f"in.{data}", x=[0.5, 0.25, 0.75], id=IDS, zip=["00501", "b", "c"], score=[7, 8, 9])
    assert "input_score" in predict(f"in.{data} --keep id,zip,score,DAY --out out.{out}").stderr
    rows = load(tmp_path / f"out.{out}")
    assert list(rows[0]) == ["id", "zip", "input_score", "DAY", "score"]
    assert [str(row["id"]) for row in rows] == list(map(str, IDS))
    assert list(map(str, rows[0].values()))[1:] == ["00501", "7", "Monday", "0.5"]


def test_csv_output_holds_no_formula_and_keeps_negative_numbers(predict, tmp_path):
    formulas, numbers = ["=1", "+A1", "-1+2", "@SUM(A1)", " =A1", "\tx"], ["-1", "-1.5e-07", "+3"]
    save(tmp_path / "in.parquet", x=[-0.5] * 9, **{"=note": formulas + numbers})
    predict("in.parquet --keep =note --out out.csv")
    expected = [f"'{text}" for text in formulas] + numbers
    assert load(tmp_path / "out.csv") == [{"'=note": text, "score": "-0.5"} for text in expected]


def test_files_and_folders_are_scored_in_order(predict, tmp_path):
    save(tmp_path / "z.parquet", x=list(range(2500)))
    save(tmp_path / "parts/a.csv", x=[2500])
    save(tmp_path / "parts/b.parquet", x=[2501])
    predict("z.parquet parts --keep x --out out.parquet")
    assert load(tmp_path / "out.parquet") == [{"x": x, "score": x} for x in range(2502)]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("parts --out parts/out.csv", "inside the input folder"),
        ("parts/a.jsonl parts/b.parquet --out parts/b.parquet", "is an input"),
        ("parts/a.jsonl --keep dya --out out.csv", 'the nearest is "day"'),
        ("parts/b.parquet --keep dya --out out.csv", 'the nearest is "day"'),
        ("parts/b.parquet --out out.parquet", "b.parquet, row 1501, column x"),
    ],
)
def test_mistake_is_named_and_changes_no_file(predict, tmp_path, words, message):
    save(tmp_path / "parts/a.jsonl", x=[1])
    save(tmp_path / "parts/b.parquet", x=[1.0] * 1500 + [1e300])
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.*")}
    result = predict(words)
    assert result.exit_code == 1
    assert message in result.stderr
    assert {path: path.read_bytes() for path in tmp_path.rglob("*.*")} == before


@pytest.mark.parametrize("data", ["csv", "parquet"])
def test_score_is_printed_when_the_label_is_in_the_file(predict, tmp_path, data):
    generator = np.random.default_rng(0)
    x = generator.uniform(0.01, 0.99, 1500).round(2)
    won = generator.random(1500) < x
    save(tmp_path / f"in.{data}", x=[*x.tolist(), 0.5, 0.5], Won=[*np.where(won, "YES", "No").tolist(), None, "maybe"])
    result = predict(f"in.{data} --out out.jsonl")
    auc = (np.sign(x[won, None] - x[~won]).mean() + 1) / 2
    loss = -np.log(np.where(won, x, 1 - x)).mean()
    assert "1,500 row(s) (1 with no label" in result.stdout
    assert f"AUC {auc:.4g}, accuracy {((x > 0.5) == won).mean():.4g}, log loss {loss:.4g}" in result.stdout
    assert '"maybe"' in result.stderr


def test_regression_and_multiclass_have_their_own_scores():
    amounts = Scorecard(Label(column="y", task="regression"))
    amounts.add(["1", 2.0, [3]], np.array([2.0, -5.0, 0.0]))
    assert amounts.summary().endswith("RMSE 5, mean absolute error 4")
    classes = Scorecard(Label(column="y", task="multiclass", classes=("a", "b", "c")))
    classes.add(["A", "c"], np.array([[0.5, 0.25, 0.25], [0.1, 0.7, 0.2]]))
    assert classes.summary().endswith(f"accuracy 0.5, log loss {-np.log([0.5, 0.2]).mean():.4g}")


def test_warning_puts_unknown_values_beside_their_known_spellings(predict, tmp_path):
    save(tmp_path / "in.csv", x=[1] * 5, day=["MONDAY", "MONDAY", "31/1/2024", "Monday", None])
    first, *table = predict("in.csv --out out.jsonl").stderr.splitlines()
    assert '75% of the values of "day" are unknown, against 2% in validation. For example:' in first
    pairs = [["unknown", "known"], ['"MONDAY"', '"Monday"'], ['"31/1/2024"', '"2024-01-31"']]
    assert [line.split()[:2] for line in table] == pairs


def test_warning_finds_the_known_spellings_of_a_format_2_file(predict, tmp_path):
    features = {"x": {"kind": "id", "vocabulary": [1]}, "day": {"kind": "category", "vocabulary": ["Monday"]}}
    wrap(tmp_path, echo("int64[B] x", "int64[B] day"), features).path.replace(tmp_path / "m.onnx")
    save(tmp_path / "in.csv", x=[1], day=["MONDAY"])
    assert predict("in.csv --out out.jsonl").stderr.splitlines()[-1].split()[:2] == ['"MONDAY"', '"Monday"']


PADDED_GRAPH = """
g (int64[N] a__values, int64[M] a__offsets) => (int64[B] first) <int64[1] start = {0}, int64[1] end = {-1}> {
  starts = Slice(a__offsets, start, end)
  first = Gather(a__values, starts)
}"""


@pytest.mark.parametrize("data", ["csv", "parquet"])
def test_one_long_row_does_not_pad_a_whole_batch(tmp_path, monkeypatch, data):
    outputs = (Output(name="first", tensor="first", dtype="int64"),)
    manifest = Manifest(features=(IdList(name="a", tensor="a", padded=True),), outputs=outputs)
    model, made = Model(save_graph(tmp_path / "m.onnx", PADDED_GRAPH, manifest), choose_device("cpu")), []
    monkeypatch.setattr(model, "run", lambda batch: made.append(batch) or Model.run(model, batch))
    lists = [[number] * (5000 if number == 700 else 2) for number in range(1024)]
    save(path := tmp_path / f"in.{data}", x=list(range(1024)), a=lists)
    scored = list(Scorer(model, [path], Dialect(), ["x"]))
    assert max(each.rows * np.diff(each.tensors["a__offsets"]).max() for each in made) <= 2**16
    assert len(made) < 12
    assert [value for each in scored for value in each.arrays[0]] == list(range(1024))


VALUES = {
    pa.int64(): [0, -1, 7, 2**63 - 1, -(2**63), 2**53 + 2**29 + 1],
    pa.uint64(): [0, 2**64 - 1, 2**63],
    pa.int8(): [-128, 0, 1, 12],
    pa.float64(): [0.1, 12.0, -0.0, 3.0, 1e-60, 7e4, np.nan, 1e39, np.inf],
    pa.float32(): [0.5, 2.0**30, np.nan],
    pa.bool_(): [True, False],
    pa.string(): ["a", " A ", "", "NA", "12", "e\u0301", "a b", "x\0"],
    pa.large_string(): ["a", "B|c"],
}
CLEANING = {"tidy": True, "lower": True, "missing_values": ("NA", "12")}
KINDS = [
    *[(Id, {"missing": 5, **more}, 0) for more in ({}, {"dtype": "int32"}, {"dtype": "uint8"}, {"required": True})],
    *[(Category, {"missing": "?\0", **more}, 0) for more in ({}, CLEANING, {"column": True})],
    *[(Number, more, 0) for more in ({}, {"dtype": "float16"}, {"dtype": "float64"})],
    (Number, {"dtype": "bool", "required": True}, 0),
    (Text, {"max_length": 1, "overflow": "keep_last"}, 0),
    *[(IdList, more, 1) for more in ({}, {"max_length": 1}, {"max_length": 1, "overflow": "keep_last"})],
    *[(CategoryList, more, 1) for more in ({}, CLEANING)],
    (IdList, {"weights": "w"}, 1),
    (NumberList, {}, 1),
    (Vector, {"shape": (2,)}, 1),
    (VectorList, {"shape": (2,)}, 2),
]


def narrowed(value, element):
    """`to_pylist` widens a float32, which would then pass for an exact id."""
    if isinstance(value, list):
        return [narrowed(item, element) for item in value]
    return np.float32(value) if element == pa.float32() and value is not None else value


@pytest.mark.parametrize(("kind", "options", "depth"), KINDS)
def test_arrow_columns_give_the_tensors_of_python_objects(kind, options, depth):
    draw, accepted = random.Random(0), 0
    weights = [NumberList(name="w", tensor="w")] * ("weights" in options)
    signature = Signature([kind(name="a", tensor="a", **options), *weights])

    def value(choices, levels):
        if draw.random() < 0.08:
            return None
        return (
            [value(choices, levels - 1) for _ in range(draw.choice([0, 1, 2, 2, 2]))]
            if levels
            else draw.choice(choices)
        )

    for element, choices in list(VALUES.items()) * 25:
        arrow_type, count = element, draw.randint(2, 4)
        for _ in range(depth):
            arrow_type = draw.choice([pa.list_, pa.large_list])(arrow_type)
        column = pa.array([value(choices, depth) for _ in range(count)], arrow_type)
        if element == pa.string() and not depth and draw.random() < 0.3:
            column = column.dictionary_encode()
        others = pa.array([value([0.5], 1) for _ in range(count)], pa.list_(pa.float32()))
        arrow = {"a": ArrowColumn(column[1:], ""), "w": ArrowColumn(others[1:], "")}
        objects = {name: ObjectColumn(narrowed(each.array.to_pylist(), element)) for name, each in arrow.items()}
        try:
            expected = signature.collate(clean_chunk(Chunk(objects, range(count - 1), ""), signature))
        except InputError as error:
            with pytest.raises(InputError, match=f"^{re.escape(str(error))}$"):
                clean_chunk(Chunk(arrow, range(count - 1), ""), signature)
            continue
        accepted += 1
        batch = signature.collate(clean_chunk(Chunk(arrow, range(count - 1), ""), signature))
        assert (batch.rows, batch.missing, *batch.tensors) == (expected.rows, expected.missing, *expected.tensors)
        for name, tensor in expected.tensors.items():
            np.testing.assert_array_equal(batch.tensors[name], tensor, strict=True)
    assert accepted


def test_row_that_fails_inside_the_graph_is_named_by_its_line(tmp_path):
    (data := tmp_path / "rows.csv").write_text("id\n1\n99\n2\n")
    model = rawserve.load(save_graph(tmp_path / "table.onnx", TABLE))
    with pytest.raises(rawserve.ModelError, match=r"rows\.csv, line 3: the model failed"):
        list(Scorer(model, [data], Dialect()))
