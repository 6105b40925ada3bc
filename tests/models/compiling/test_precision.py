"""`--tables` and `--network`, and the proof that they come with."""

import json
import random
import re
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

import rawmodel as rm
import rawserve
from rawmodel.compiling import network, tables
from rawmodel.errors import ExportError
from rawserve.artifact.workload import reason_for_cpu
from rawserve.signature.errors import InputError
from tests.forms import FORMS, load_on_cuda, open_as
from tests.models.commands import succeed
from tests.placement import place
from tests.stock import assert_portable

FIXTURES = Path(__file__).parents[2] / "fixtures"
POOLINGS = ("sum", "mean", "sqrtn", "max")
CONTEXT = ["user", *POOLINGS]


def make_rows(count, seed):
    draw = random.Random(seed)
    return [
        {"user": draw.randrange(330), "item": draw.randrange(330), "price": draw.lognormvariate(0, 1)}
        | {name: draw.choices(range(330), k=draw.choice([0, 1, 4, 20])) for name in POOLINGS}
        for _ in range(count)
    ]


ROWS = make_rows(400, 1)


class Ranker(torch.nn.Module):
    """Its first layer has weights of one size and sign, and so the largest sums that 8 bits can give."""

    def __init__(self):
        super().__init__()
        kinds = {"user": rm.Id(dim=70), "item": rm.Id(dim=16), "price": rm.Number()}
        kinds |= {name: rm.IdList(dim=dim, pooling=name) for name, dim in zip(POOLINGS, (16, 16, 5, 24), strict=True)}
        keys = [{"user": at, "item": at, "price": at / 99} | {name: [at] for name in POOLINGS} for at in range(300)]
        self.encoder = rm.Encoder(rm.Spec(kinds).fit(keys), init_std=0.3)
        layers = [torch.nn.Linear(self.encoder.width, 32), torch.nn.ReLU(), torch.nn.Linear(32, 16), torch.nn.ReLU()]
        layers[0].weight.detach()[:8] = 0.02
        self.head = torch.nn.Sequential(*layers, torch.nn.Linear(16, 1))

    def forward(self, batch):
        return {"score": self.head(self.encoder(batch).concat()).squeeze(1)}


@pytest.fixture(scope="module")
def ranker(tmp_path_factory):
    torch.manual_seed(0)
    rm.export(Ranker(), path := tmp_path_factory.mktemp("ranker") / "ranker.onnx")
    return path


def error_of(found, expected):
    return np.sqrt(np.mean(np.subtract(found, expected) ** 2)) / np.std(expected)


def printed(lines, pattern):
    return float(re.search(pattern, "\n".join(lines))[1])


@pytest.mark.parametrize(("stored", "most_error", "most_size"), [("float16", 0.002, 0.75), ("int8", 0.02, 0.6)])
def test_smaller_tables_give_nearly_the_same_scores_in_every_form(ranker, tmp_path, stored, most_error, most_size):
    lines = rm.compile(ranker, out := tmp_path / "out.onnx", tables=stored, check=ROWS)
    expected, found = (rawserve.load(path, device="cpu").predict(ROWS) for path in (ranker, out))
    assert 0 < error_of(found, expected) < most_error
    assert printed(lines, r"score: error ([\d.e-]+)") == pytest.approx(error_of(found, expected), rel=0.01)
    best = [set(np.argsort(scores)[-40:]) for scores in (expected, found)]
    assert printed(lines, r"(\d+) of the best 40 rows") == len(best[0] & best[1])
    assert out.stat().st_size < most_size * ranker.stat().st_size
    for form in FORMS:
        np.testing.assert_allclose(open_as(out, form).predict(ROWS), found, atol=1e-5)
    assert_portable(out, ROWS)


def test_each_embedding_has_its_own_scale():
    embeddings = np.random.default_rng(0).normal(size=(400, 8)) * 10.0 ** np.linspace(-4, 7, 400)[:, None]
    stored = tables._as_int8(np.vstack([embeddings, np.zeros(8)]).astype(np.float32)).astype(np.int8)
    found = stored[:, :-1] * 1.125 ** stored[:, -1:].astype(float)
    assert (np.abs(found[:-1] - embeddings).max(1) < np.abs(embeddings).max(1) / 220).all()
    assert not found[-1].any()


def test_all_the_options_go_together_and_shrink_the_catalogue(ranker, tmp_path):
    items = [{"item": at, "price": at / 99} for at in range(330)]
    check = [{name: row[name] for name in (*CONTEXT, "item")} for row in ROWS]
    options = {"context": CONTEXT, "catalogue": items, "key": "item", "check": check}
    rm.compile(ranker, out := tmp_path / "out.onnx", tables="int8", network="int8", **options)
    stored = {each.name: each.data_type for each in onnx.load(out).graph.initializer}
    assert stored["catalogue"] == onnx.TensorProto.INT8
    user = {name: ROWS[0][name] for name in CONTEXT}
    expected = rawserve.load(ranker, device="cpu").predict(items, context=user)
    for form in FORMS:
        assert error_of(open_as(out, form).predict({"item": list(range(330))}, context=user), expected) < 0.2
    assert_portable(out, check, tolerance=0.01)


def test_an_int8_network_runs_in_integers_and_keeps_its_rows_apart(ranker, tmp_path):
    lines = rm.compile(ranker, out := tmp_path / "out.onnx", network="int8", check=ROWS)
    assert "calibrated on 200 rows" in lines[1]
    assert "on 200 rows that did not calibrate it" in lines[2]
    model, rows = rawserve.load(out, device="cpu"), make_rows(200, 2)
    (options := onnxruntime.SessionOptions()).optimized_model_filepath = str(fused := tmp_path / "fused.onnx")
    onnxruntime.InferenceSession(out, options, ["CPUExecutionProvider"])
    assert [node.op_type for node in onnx.load(fused).graph.node].count("QGemm") == 2
    assert error_of(found := model.predict(rows), rawserve.load(ranker, device="cpu").predict(rows)) < 0.1
    assert [model.predict([row])[0] for row in rows] == pytest.approx(found, abs=1e-6)
    weights = [each for each in onnx.load(out).graph.initializer if each.data_type == onnx.TensorProto.INT8]
    assert 2 * 255 * max(int(np.abs(onnx.numpy_helper.to_array(each)).max()) for each in weights) < 2**15
    assert ("int8" in reason_for_cpu(out), reason_for_cpu(ranker)) == (True, None)
    assert_portable(out, rows, tolerance=0.01)


def test_layers_inside_sequences_and_wrapped_models_lose_little(source, tmp_path, monkeypatch):
    (model, rows), out = source, tmp_path / "out.onnx"
    monkeypatch.setattr(tables, "_LEAST_NUMBERS", 1)
    monkeypatch.setattr(network, "_LEAST_WIDTH", 4)
    options = {"tables": "int8", "check": [dict.fromkeys(model.signature.positions) | row for row in rows] * 5}
    has_tables = "lightgbm" not in model.path.parent.name
    has_layers = has_tables and not model.path.parent.name.startswith(("wrapped_sequence", "every_kind"))
    lines = rm.compile(model.path, out, network="int8" if has_layers else None, tolerance=0.3, **options)
    assert ("no table changed" not in lines[1]) == has_tables
    assert_portable(out, rows, tolerance=0.05)


def test_past_the_tolerance_nothing_is_written_and_the_costliest_pass_is_named(ranker, tmp_path):
    (out := tmp_path / "out.onnx").write_bytes(b"older")
    with pytest.raises(ExportError, match=r"past the tolerance of 0\.001.*--network cost most"):
        rm.compile(ranker, out, tables="float16", network="int8", check=ROWS, tolerance=0.001)
    assert [(path.name, path.read_bytes()) for path in tmp_path.iterdir()] == [("out.onnx", b"older")]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"tables": "int8"}, "give --check"),
        ({"tables": "int4", "check": ROWS}, "must be float16 or int8"),
        ({"network": "float16", "check": ROWS}, "must be int8"),
        ({"network": "int8", "check": ROWS[:199]}, "199 row.*needs 200"),
        ({"tables": "int8", "check": []}, "0 row.*needs 100"),
        ({"tables": "int8", "check": ROWS[:1] * 100}, "the same answer"),
        ({"tables": "int8", "check": ROWS, "tolerance": float("nan")}, "more than 0"),
        ({"context": ["user"], "tolerance": 0.1}, "is for --tables and --network"),
    ],
)
def test_bad_options_are_named(ranker, tmp_path, options, words):
    with pytest.raises((rm.SpecError, InputError), match=words):
        rm.compile(ranker, tmp_path / "out.onnx", **options)
    assert not list(tmp_path.iterdir())


def test_a_table_that_the_type_cannot_hold_stays_as_it_is(tmp_path):
    (model := Ranker()).encoder.table("user").weight.detach()[7, 0] = 1e6
    rm.export(model, path := tmp_path / "model.onnx")
    lines = rm.compile(path, tmp_path / "out.onnx", tables="float16", check=ROWS)
    assert sum("holds a number that float16 cannot" in line for line in lines) == 1


def test_rows_with_the_label_give_the_score_before_and_after(tmp_path):
    rows = [row | {"click": int(row["item"] % 2 == 0)} for row in make_rows(1500, 3)]
    (data := tmp_path / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    succeed("train", data, "--label", "click", "--out", model := tmp_path / "model.onnx")
    output = succeed(
        "compile", model, "--tables", "int8", "--check", data, "--out", out := tmp_path / "out.onnx"
    ).output
    labels = np.array([row["click"] for row in rows], bool)
    for when, path in (("before", model), ("after", out)):
        scores = np.array(rawserve.load(path).predict(rows, ignore_unknown=True))
        auc = np.mean(scores[labels, None] > scores[~labels])
        assert printed([output], rf"{when}, against .click. on 1,500 row\(s\): AUC ([\d.]+)") == pytest.approx(
            auc, abs=1e-3
        )


def test_int8_tables_are_widened_on_the_gpu_with_no_wait(ranker, tmp_path):
    rm.compile(ranker, out := tmp_path / "out.onnx", tables="int8", check=ROWS)
    placed = place(out, tmp_path, requests=[(ROWS[:50], None)] * 2)
    assert not placed.on_cpu.keys() & {"Split", "Pow", "Mul"}
    assert placed.trace.syncs == 0


@pytest.mark.gpu
@pytest.mark.parametrize("stored", tables.TABLE_TYPES)
@pytest.mark.parametrize("form", FORMS)
def test_smaller_tables_give_the_same_scores_on_a_gpu(ranker, tmp_path, stored, form):
    rm.compile(ranker, out := tmp_path / "out.onnx", tables=stored, check=ROWS)
    np.testing.assert_allclose(load_on_cuda(out, form).predict(ROWS), open_as(out, "file").predict(ROWS), atol=1e-4)


def test_a_stored_file_of_int8_gives_its_recorded_answers():
    recorded = json.loads((FIXTURES / "format-3-int8.json").read_text())
    found = rawserve.load(FIXTURES / "format-3-int8.onnx").predict(recorded["rows"])
    assert found == pytest.approx(recorded["scores"], abs=2e-3)
