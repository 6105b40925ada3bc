"""No command takes a mistake in silence, spoils a good file, or lets a user's text act as a command."""

import csv
import os
import signal
import stat
import subprocess
import sys
import tempfile
from html import unescape

import pytest
import typer
from typer.testing import CliRunner

import rawmodel.cli
import rawserve.cli.commands
from rawmodel.training.splitting.blocks import temporary_spool
from rawserve.artifact.manifest import Manifest, Output
from rawserve.signature.features import Category, Number
from tests.graphs import save_graph
from tests.models.commands import run, succeed
from tests.models.training.runs import write_rows
from tests.server import wait_for

APPS = {"rawmodel": rawmodel.cli.app, "rawserve": rawserve.cli.commands.app}
TOWN, LABEL = "to\x1b]0;title\x07wn\x9b2J\u202e", "wo\x1b[8mn"
UNSAFE = "\x1b\x07\x9b\u202e"
ROWS = [
    {TOWN: f"t{at % 4}", "size": at % 7 + 0.5, "seen": [at % 3], "coupon": None if at % 10 else "c", LABEL: at % 2}
    for at in range(200)
]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """Its folder and what it printed. It replaces files that only their group may read."""
    folder = tmp_path_factory.mktemp("trained")
    outputs = {"--out": folder / "m.onnx", "--checkpoint": folder / "m.ckpt", "--report": folder / "m.html"}
    for path in outputs.values():
        path.touch(0o640)
    (spec := folder / "spec.yaml").write_text("training: {epochs: 1}")
    words = [word for pair in outputs.items() for word in pair]
    result = succeed("train", write_rows(folder / "rows.jsonl", ROWS), "--label", LABEL, "--spec", spec, *words)
    return folder, result.output


@pytest.fixture
def exported(tmp_path):
    """A model with no record of its training, whose score is x."""
    graph = "g (float[B] x, string[B] day) => (float[B] score) { score = Identity(x) }"
    features = Number(name="x", tensor="x"), Category(name="day", tensor="day")
    outputs = (Output(name="score", tensor="score", dtype="float32"),)
    save_graph(tmp_path / "exported.onnx", graph, Manifest(features=features, outputs=outputs))
    return tmp_path / "exported.onnx"


@pytest.mark.parametrize("program", APPS)
def test_every_flag_that_takes_one_value_refuses_a_second(program):
    commands = typer.main.get_command(APPS[program]).commands
    flags = [
        (name, each.opts[0])
        for name, command in commands.items()
        for each in command.params
        if each.param_type_name == "option" and not each.multiple and not each.is_flag
    ]
    assert {name for name, _ in flags} == set(commands)
    for name, flag in flags:
        result = CliRunner().invoke(APPS[program], [name, flag, "1", f"{flag}=2"])
        assert (result.exit_code, f"'{flag}': it is given 2 times" in result.stderr) == (2, True), result.stderr


def test_a_list_flag_may_repeat_and_a_value_may_look_like_a_flag(exported, tmp_path):
    data = write_rows(tmp_path / "in.jsonl", [{"x": 1, "day": "a", "--out": 7}])
    succeed("predict", exported, data, "--keep", "--out", "--keep", "day", "--out", tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text() == "'--out,day,score\n7,a,1.0\n"


def test_train_keeps_the_mode_of_each_file(trained):
    assert {stat.S_IMODE(path.stat().st_mode) for path in trained[0].glob("m.*")} == {0o640}


def test_names_reach_the_terminal_and_the_report_as_text(trained, tmp_path):
    folder, printed = trained
    other = write_rows(tmp_path / "other.jsonl", [{TOWN: ["a"]}])
    refusal = run("predict", folder / "m.onnx", other, "--out", tmp_path / "out.csv").output
    inspected = CliRunner().invoke(APPS["rawserve"], ["inspect", str(folder / "m.onnx"), "--device=cpu"]).output
    for text in (printed, unescape((folder / "m.html").read_text()), refusal, inspected):
        assert "]0;title" in text
        assert not set(text) & set(UNSAFE)


def test_kept_text_is_one_cell_and_no_formula(exported, tmp_path):
    same = ["a\r@SUM(1)", "b\r\n+1", 'say "hi", then', "c;=1", "d\t=1", "\0", "end\r"]
    guarded = ["\r=1", "\n=1", "\uff1d1+1"]
    data = write_rows(tmp_path / "in.jsonl", [{"x": 1, "day": "a", "no\rte": text} for text in same + guarded])
    succeed("predict", exported, data, "--keep", "no\rte", "--out", out := tmp_path / "out.csv")
    with out.open(newline="", encoding="utf-8") as file:
        cells = [*same, *(f"'{text}" for text in guarded)]
        assert list(csv.reader(file)) == [["no\rte", "score"], *([text, "1.0"] for text in cells)]
    assert b'"c;=1"' in out.read_bytes()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("in.jsonl", "\n\n", "has no rows"),
        ("in.json", "[]", "has no rows"),
        ("in.csv", "x,day\n", "has no rows"),
        ("in.csv", "x,day\n" + "1,\n" * 30, '"day" is empty in 100% of the rows'),
        ("in.jsonl", '{"x": 1, "day": null}\n' * 30, '"day" is empty in 100% of the rows'),
    ],
)
def test_an_empty_or_lacking_input_keeps_the_last_scores(exported, tmp_path, name, content, message):
    (data := tmp_path / name).write_text(content)
    (out := tmp_path / "out.jsonl").write_text("old")
    result = run("predict", exported, data, "--out", out)
    assert (result.exit_code, message in result.stderr, out.read_text()) == (1, True, "old"), result.stderr
    succeed("predict", exported, data, "--out", out, "--force")
    assert out.read_text() != "old"


def test_a_feature_is_lacking_only_if_training_had_it_more_often(trained, tmp_path):
    def predict(rows):
        data = write_rows(tmp_path / "in.jsonl", rows)
        return run("predict", trained[0] / "m.onnx", data, "--out", tmp_path / "out.csv")

    refused = predict([row | {"size": None} if at % 4 else row for at, row in enumerate(ROWS)])
    assert '"size" is empty in 75% of the rows, though 100% of the rows in training had it. No' in refused.stderr
    assert '"size" is in no row' in predict([{TOWN: "t1", "Size in m": 1}]).stderr
    assert '"seen" is empty in 100%' in predict([row | {"seen": []} for row in ROWS]).stderr
    assert list(tmp_path.glob("*out*")) == []
    assert predict(ROWS).exit_code == 0
    assert predict([{TOWN: "t1", "size": 1, "seen": [1]}] * 15).exit_code == 0
    assert predict([ROWS[0] | {"size": None}]).exit_code == 0


@pytest.mark.parametrize("is_ignored", [False, True], ids=["terminal", "nohup"])
def test_a_hangup_leaves_no_draft_and_nohup_survives_it(exported, tmp_path, is_ignored):
    def draft_has_rows():
        return any(path.stat().st_size for path in tmp_path.glob(".draft-*/draft"))

    (data := tmp_path / "in.csv").write_text("x,day\n" + "1.5,a\n" * 400_000)
    command = [sys.executable, "-m", "rawmodel", "predict", exported, data, "--keep=day", "--out", tmp_path / "out.csv"]
    handler = signal.SIG_IGN if is_ignored else signal.SIG_DFL
    with subprocess.Popen([*command, "--device=cpu"], preexec_fn=lambda: signal.signal(signal.SIGHUP, handler)) as job:
        wait_for(draft_has_rows)
        job.send_signal(signal.SIGHUP)
    assert job.returncode == (0 if is_ignored else 128 + signal.SIGHUP)
    assert set(os.listdir(tmp_path)) == {"exported.onnx", "in.csv", *["out.csv"] * is_ignored}


def test_a_temporary_folder_that_cannot_take_the_rows_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "unmounted"))
    with pytest.raises(OSError, match=r"temporary folder .*unmounted.*TMPDIR"), temporary_spool() as spool:
        spool.put(bytes(2**26))
