import csv
import json
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml

import rawserve
from tests.models.commands import run, succeed

COLOURS = ["red", "green", "=blue"]
SHORT = "training: {epochs: 10, batch_rows: 64, learning_rate: 0.02}\n"


def write_csv(path, rows):
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return path


def train(data, out):
    (spec := out.with_name("short.yaml")).write_text(SHORT)
    return succeed("train", data, "--label", "colour", "--spec", spec, "--out", out, "--device", "cpu")


@pytest.fixture(scope="module")
def rows():
    """The code decides the colour, in an order that no quantity explains. The other columns say nothing."""
    random = np.random.default_rng(0)
    colours = random.choice(COLOURS, 60).tolist()
    return [
        {"code": code, "[b]tags": "a|b", "uuid": f"u{index}", "empty": None, "colour": colours[code]}
        for index, code in enumerate(random.integers(0, 60, 900).tolist())
    ]


@pytest.fixture(scope="module")
def trained(tmp_path_factory, rows):
    folder = tmp_path_factory.mktemp("trained")
    data = write_csv(folder / "data.csv", [*rows, {**rows[0], "colour": ""}, {**rows[0], "colour": "rare"}])
    return data, folder / "model.onnx", train(data, folder / "model.onnx")


def test_train_reports_task_features_and_score(trained):
    for part in ("task: multiclass", "skipped 1 row", "epoch", "[b]tags", "category_list", "constant baseline"):
        assert part in trained[2].stdout


def test_train_prints_its_notes_apart_from_its_progress(trained):
    assert 'note: "empty" has no values' in trained[2].stderr
    assert "epoch" not in trained[2].stderr


def test_integer_codes_are_learnt_and_unseen_values_answered(trained, rows):
    model = rawserve.load(trained[1])
    labels = [answer["label"] for answer in model.predict(rows, ignore_unknown=True)]
    assert np.mean([label == row["colour"] for label, row in zip(labels, rows, strict=True)]) > 0.97
    for answer in model.predict([{"code": 39.5, "uuid": "new"}, {}]):
        assert sum(answer["probabilities"]) == pytest.approx(1, abs=1e-5)


def test_same_seed_gives_the_same_file(trained, tmp_path):
    train(trained[0], tmp_path / "again.onnx")
    assert (tmp_path / "again.onnx").read_bytes() == trained[1].read_bytes()


def test_printed_spec_trains_a_binary_model_on_its_features_alone(tmp_path, rows):
    data = write_csv(tmp_path / "data.csv", [row for row in rows if row["colour"] != "green"])
    printed = run("spec", data, "--label", "colour", "--exclude", "uuid,empty").stdout
    assert list(yaml.safe_load(printed)["features"]) == ["code", "[b]tags"]
    (spec := tmp_path / "spec.yaml").write_text(printed + SHORT)
    flags = ["--positive", "red", "--spec", spec, "--exclude", "empty", "--out", tmp_path / "m.onnx"]
    assert 'spec.yaml does not list "uuid", so' in succeed("train", data, "--label", "colour", *flags).stderr
    model = rawserve.load(tmp_path / "m.onnx")
    assert list(model.signature.positions) == ["code", "[b]tags"]
    examples = [next(row for row in rows if row["colour"] == colour) for colour in ("red", "=blue")]
    red, blue = model.predict(examples, ignore_unknown=True)
    assert red > 0.5 > blue


def test_predict_writes_the_same_answers_in_every_format(trained, rows, tmp_path):
    expected = rawserve.load(trained[1], device="cpu").predict(rows, ignore_unknown=True)
    pq.write_table(pa.Table.from_pylist(rows), data := tmp_path / "rows.parquet")
    for name in ("out.jsonl", "out.csv", "out.parquet"):
        assert run("predict", trained[1], data, "--out", tmp_path / name, "--device", "cpu").exit_code == 0
    assert [json.loads(line) for line in (tmp_path / "out.jsonl").read_text().splitlines()] == expected
    assert pq.read_table(tmp_path / "out.parquet").to_pylist() == expected
    cells = list(csv.DictReader((tmp_path / "out.csv").read_text().splitlines()))
    assert [json.loads(row["probabilities"]) for row in cells] == [answer["probabilities"] for answer in expected]
    assert {row["label"] for row in cells} == {"red", "green", "'=blue"}


def test_predict_warns_of_absent_features_and_unknown_values(trained, tmp_path):
    (data := tmp_path / "rows.jsonl").write_text('{"code": 1, "[b]tags": ["A"]}\n')
    warnings = run("predict", trained[1], data, "--out", tmp_path / "out.jsonl", "--force").stderr
    assert 'no row has "uuid"' in warnings
    assert '100% of the values of "[b]tags" are unknown' in warnings


def test_failed_predict_leaves_the_old_output(trained, rows, tmp_path):
    data = write_csv(tmp_path / "rows.csv", [*rows * 5, {**rows[0], "code": "seven"}])
    (out := tmp_path / "out.jsonl").write_text("old")
    assert 'line 4502, column code: "seven"' in run("predict", trained[1], data, "--out", out).stderr
    assert out.read_text() == "old"
    assert set(tmp_path.iterdir()) == {data, out}


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train DATA --label color --out m.onnx", 'the nearest is "colour"'),
        ("train DATA --label colour --out DATA", "is an input"),
        ("train DATA --label colour --out nowhere/m.onnx", "does not exist"),
        ("train DATA --label colour --out m.onnx --exclude uid", 'no column "uid"'),
        ("train DATA --label colour --out m.onnx --task binary", "has 4 classes"),
        ("train DATA --label colour --out m.onnx --task regression", "line 2, column colour"),
        ("train DATA --label colour --out m.onnx --device cuda:99", "cannot use device"),
        ("train DATA --label colour --out m.onnx --spec broken.yaml", "broken.yaml, line"),
        ("train DATA --label colour --out m.onnx --spec leaky.yaml", "is listed as a feature"),
        ("spec absent.csv --label colour", "no such file"),
        ("predict MODEL few.csv --out out.csv", "has no column"),
        ("predict MODEL other.jsonl --out out.csv", "has no column"),
        ("predict MODEL DATA --out out.xlsx", "must end in"),
        ("predict DATA DATA --out out.csv", "data.csv"),
    ],
)
def test_mistake_is_one_line_and_writes_nothing(trained, tmp_path, monkeypatch, command, message):
    files = {
        "broken.yaml": "features: {a: [",
        "leaky.yaml": "features: {colour: {kind: category}}",
        "few.csv": "code\n1\n",
        "other.jsonl": '{"other": 1}',
    }
    monkeypatch.chdir(tmp_path)
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    result = run(*({"DATA": trained[0], "MODEL": trained[1]}.get(word, word) for word in command.split()))
    [line] = result.stderr.splitlines()
    assert result.exit_code == 1
    assert message in line
    assert {path.name for path in tmp_path.iterdir()} == set(files)


def test_without_the_train_extra_predict_works_and_train_says_what_to_install(trained, tmp_path):
    code = "import sys; sys.modules.update(torch=None, pyarrow=None, yaml=None); import rawmodel.__main__"

    def bare(*arguments):
        return subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True)

    assert bare("predict", trained[1], trained[0], "--out", tmp_path / "out.csv").returncode == 0
    [line] = bare("train", trained[0], "--label", "colour", "--out", tmp_path / "m.onnx").stderr.splitlines()
    assert ".[train]" in line
