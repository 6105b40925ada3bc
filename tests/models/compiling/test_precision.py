"""`--tables` and `--network`, and the proof that they come with."""

import json
import random
import re
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pyarrow
import pytest
import torch

import rawmodel as rm
import rawserve
from rawmodel.compiling import calibration, network, proof, tables
from rawmodel.compiling.draft import Draft
from rawmodel.errors import ExportError
from rawserve.artifact.workload import reason_for_cpu
from rawserve.signature.errors import InputError
from rawserve.signature.reader import Reader
from tests.forms import FORMS, load_on_cuda, open_as
from tests.graphs import HEADER
from tests.models.commands import succeed
from tests.models.compiling.program import Program
from tests.models.compiling.sources import trained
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
TABLE = np.vstack([np.zeros(16), np.random.default_rng(0).normal(size=(99, 16))]).astype(np.float32)
WRAPPED_ROWS = [{"id": 101 + at % 99, "x": 1 + at / 200} for at in range(200)]
BOTH = {"tables": "int8", "network": "int8"}


def as_stream(rows):
    return pyarrow.Table.from_pylist(rows).to_reader()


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


@pytest.fixture(scope="module")
def with_int8_network(ranker):
    """The file, and the lines that were printed."""
    return (out := ranker.with_name("network.onnx")), rm.compile(ranker, out, network="int8", check=ROWS)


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
    assert "ReduceSum" not in {node.op_type for node in onnx.load(out).graph.node}, "no layer needs a guard against NaN"
    user = {name: ROWS[0][name] for name in CONTEXT}
    expected = rawserve.load(ranker, device="cpu").predict(items, context=user)
    for form in FORMS:
        assert error_of(open_as(out, form).predict({"item": list(range(330))}, context=user), expected) < 0.2
    assert_portable(out, check, tolerance=0.01)


def test_an_int8_network_runs_in_integers_and_keeps_its_rows_apart(ranker, with_int8_network, tmp_path):
    out, lines = with_int8_network
    assert "calibrated on 200 rows" in lines[1]
    assert "on 200 rows that did not calibrate it" in lines[2]
    model, rows = rawserve.load(out, device="cpu"), make_rows(200, 2)
    (options := onnxruntime.SessionOptions()).optimized_model_filepath = str(fused := tmp_path / "fused.onnx")
    onnxruntime.InferenceSession(out, options, ["CPUExecutionProvider"])
    operators = [node.op_type for node in onnx.load(fused).graph.node]
    assert (operators.count("QGemm"), operators.count("QuantizeLinear")) == (2, 1)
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
    monkeypatch.setattr(proof, "_LEAST_DIFFERENT_ANSWERS", 2)
    options = {"tables": "int8", "check": [dict.fromkeys(model.signature.positions) | row for row in rows] * 5}
    has_tables = "lightgbm" not in model.path.parent.name
    has_layers = has_tables and not model.path.parent.name.startswith(("wrapped_sequence", "every_kind"))
    lines = rm.compile(model.path, out, network="int8" if has_layers else None, tolerance=0.3, **options)
    assert ("no table changed" not in lines[1]) == has_tables
    assert_portable(out, rows, tolerance=0.05)


@pytest.mark.parametrize(("options", "as_check"), [({"tables": "float16"}, iter), (BOTH, as_stream)])
def test_a_standalone_file_may_have_fewer_bits_and_a_check_that_can_be_read_once(ranker, tmp_path, options, as_check):
    lines = rm.compile(ranker, out := tmp_path / "out.onnx", standalone=True, check=as_check(ROWS), **options)
    assert printed(lines, r"in stock ONNX Runtime, (\d+) rows") == len(ROWS)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out.examples.json", "out.onnx"]
    assert out.stat().st_size < 0.75 * ranker.stat().st_size
    (program := Program(out)).replay()
    assert 0 < error_of(program(ROWS), rawserve.load(ranker, device="cpu").predict(ROWS)) < 0.1


def test_the_baseline_is_of_the_scores_that_the_smaller_file_gives(with_int8_network):
    model = rawserve.load(with_int8_network[0], device="cpu")
    baseline, scores = model.manifest.baseline, np.sort(model.predict(ROWS))
    assert (baseline.rows, set(baseline.distributions)) == (len(ROWS), {"price", "outputs.score"})
    gaps = np.abs(scores.reshape(100, 4) - np.array(baseline.distributions["outputs.score"].percentiles)[:, None])
    assert gaps.min(1).max() < 1e-6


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
        ({"tables": "int8", "check": ROWS[:1] * 100}, "get 1 different answer"),
        ({"network": "int8", "check": ROWS[:2] * 150}, "get 2 different answer"),
        ({"tables": "int8", "check": ROWS, "tolerance": float("nan")}, "more than 0"),
        ({"tables": "float16", "check": ROWS, "tolerance": 1e-9}, "--tables cost most .*, so leave it out$"),
        ({"tables": "int8", "check": ROWS, "tolerance": 1e-9}, "or try float16$"),
        ({"context": ["user"], "tolerance": 0.1}, "is for --tables and --network"),
    ],
)
def test_bad_options_are_named(ranker, tmp_path, options, words):
    with pytest.raises((rm.SpecError, InputError, ExportError), match=words):
        rm.compile(ranker, tmp_path / "out.onnx", **options)
    assert not list(tmp_path.iterdir())


def wrapped(folder, nodes, table=TABLE, outputs="float[B] y"):
    """A graph of `id` and `x`, in which `h` goes through a layer. The table is read behind an `Identity`."""
    text = f"""g (int64[B] id, float[B] x) => ({outputs}) <int64[1] one = {{1}}> {{
        alias = Identity(table) embedded = Gather(alias, id) column = Unsqueeze(x, one) {nodes}
        inner = MatMul(h, weights) best = ArgMax<axis = 1, keepdims = 0>(inner)
        bent = Tanh(inner) y = ReduceSum<keepdims = 0>(bent, one) }}"""
    model = onnx.parser.parse_model(HEADER + text)
    model.graph.initializer.extend(map(onnx.numpy_helper.from_array, (table, TABLE[1:17] / 4), ("table", "weights")))
    onnx.save(model, plain := folder / "plain.onnx")
    vocabulary = {"vocabulary": {100 + at: at for at in range(1, len(table))}, "unknown_row": 0}
    features = {"id": {"kind": "id", **vocabulary}, "x": {"kind": "number", "default": 1}}
    with pytest.warns(UserWarning, match="unverified"):
        rm.wrap(plain, {"features": features}, path := folder / "wrapped.onnx")
    return path


def test_a_table_that_the_type_cannot_hold_stays_as_it_is(tmp_path):
    path = wrapped(tmp_path, "h = Add(embedded, column)", np.vstack([TABLE, TABLE[-1] * 1e6]))
    lines = rm.compile(path, tmp_path / "out.onnx", tables="float16", check=WRAPPED_ROWS)
    assert sum("too large for float16" in line for line in lines) == 1


def test_a_row_that_the_model_fails_on_gets_no_number_from_an_int8_network(tmp_path):
    path = wrapped(tmp_path, "logarithm = Log(column) h = Add(embedded, logarithm)")
    lines = rm.compile(path, out := tmp_path / "out.onnx", check=WRAPPED_ROWS, **BOTH)
    assert "1 table(s)" in lines[1]
    exact, smaller = (rawserve.load(each, device="cpu") for each in (path, out))
    assert 0 < error_of(smaller.predict(WRAPPED_ROWS), exact.predict(WRAPPED_ROWS)) < 0.05
    for model in (exact, smaller):
        with pytest.raises(rawserve.ModelError, match="not finite"):
            model.predict([{"id": 105, "x": -1}])


def test_one_large_column_does_not_cost_the_others_their_precision(tmp_path, monkeypatch):
    path = wrapped(tmp_path, "h = Mul(embedded, column)", TABLE * np.float32([40, *[1] * 15]) / 16)

    def error():
        lines = rm.compile(path, tmp_path / "out.onnx", network="int8", check=WRAPPED_ROWS, tolerance=1)
        return printed(lines, r"y: error ([\d.e-]+)")

    evened = error()
    monkeypatch.setattr(calibration, "_UNEVEN", np.inf)
    assert evened < error() / 2


def test_an_output_of_labels_is_held_to_the_tolerance_beside_one_of_scores(tmp_path):
    path = wrapped(tmp_path, "h = Add(embedded, column) z = Neg(x)", outputs="float[B] z, int64[B] best")
    rows = [row | {"x": 1000 * row["x"] * (at % 9 == 0) + at / 999} for at, row in enumerate(WRAPPED_ROWS)]
    with pytest.raises(ExportError, match="output 'best' has an error"):
        rm.compile(path, tmp_path / "out.onnx", network="int8", check=rows)


def test_an_int8_network_covers_the_items_that_the_check_lacks(tmp_path):
    path = wrapped(tmp_path, "h = Mul(embedded, column)", TABLE * np.float32([0.1] * 97 + [0.5] * 3)[:, None])
    items, check = [{"id": at} for at in range(101, 200)], [row for row in WRAPPED_ROWS * 2 if row["id"] < 197]
    rm.compile(
        path, out := tmp_path / "out.onnx", context=["x"], catalogue=items, key="id", network="int8", check=check
    )
    found, expected = (
        rawserve.load(each, device="cpu").predict(items[-3:], context={"x": 1.5}) for each in (out, path)
    )
    assert found == pytest.approx(expected, abs=0.05)


def test_the_error_within_a_request_counts_where_the_context_sets_most_of_the_score(tmp_path):
    path = wrapped(tmp_path, "h = Add(embedded, column)", TABLE * np.float32([1] * 17 + [0.01] * 83)[:, None])
    options = {"network": "int8", "check": [{"id": 117 + at % 83, "x": at / 200} for at in range(400)]}
    rm.compile(path, tmp_path / "out.onnx", **options)
    with pytest.raises(ExportError, match=r"error of [\d.]+ within a request"):
        rm.compile(path, tmp_path / "out.onnx", context=["x"], **options)


def test_a_check_of_unknown_ids_calibrates_nothing_and_is_doubted(tmp_path):
    path, rows = wrapped(tmp_path, "h = Mul(embedded, column)"), [{"id": at, "x": 1} for at in range(-300, 0)]
    lines = rm.compile(path, tmp_path / "out.onnx", tables="int8", check=rows + WRAPPED_ROWS[:100])
    assert "75% of the values of 'id' are unknown" in lines[-1].replace('"', "'")
    draft = Draft(path, manifest := rawserve.load(path, device="cpu").manifest)
    with pytest.raises(InputError, match="no number but 0"):
        network.NetworkPass(None).apply(draft, [Reader(manifest.signature()).read_rows(rows)])


def test_rows_with_the_label_give_the_score_before_and_after(tmp_path, monkeypatch):
    monkeypatch.setattr(proof, "_LEAST_DIFFERENT_ANSWERS", 2)
    rows = trained(model := tmp_path / "model.onnx") * 3
    label, labels = rawserve.load(model).manifest.label, np.arange(len(rows)) % 7 < 3
    labelled = [row | {label.column: label.classes[int(each)]} for row, each in zip(rows, labels, strict=True)]
    labelled.append(rows[0] | {label.column: "maybe"})
    (data := tmp_path / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in labelled))
    output = succeed(
        "compile", model, "--tables", "int8", "--check", data, "--out", out := tmp_path / "out.onnx"
    ).output
    assert "the score leaves out 1 row(s)" in output
    for when, path in (("before", model), ("after", out)):
        scores = np.array(rawserve.load(path).predict(rows))
        auc = np.mean(np.sign(np.round(scores[labels, None] - scores[~labels], 6)) + 1) / 2
        assert printed([output], rf"{when}, against .+ on 120 row\(s\): AUC ([\d.]+)") == pytest.approx(auc, abs=1e-3)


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
