"""A value means the same in every file format, in `rawserve.load` and over HTTP."""

import csv
import json
import time
import unicodedata

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import rawmodel as rm
import rawserve
from tests.graphs import save_graph
from tests.models.commands import succeed
from tests.models.networks import Network, score
from tests.server import serve

SUFFIXES = [".csv", ".jsonl", ".parquet"]
SPEC = rm.Spec(
    {
        "id": rm.Id(missing_values=["-999"]),
        "amount": rm.Number(missing_values=["-999"]),
        "code": rm.Category(tidy=True, missing_values=["-999"]),
        "tags": rm.CategoryList(tidy=True),
        "note": rm.Text(),
    }
)
KNOWN = {"id": 7, "amount": 1.5, "code": "a", "tags": ["12.0"], "note": "a"}
GAPS = dict.fromkeys(["id", "amount", "code"])
MARKS = "a" + "\u0301" * 131_000 + "\u0316" * 131_000
MOST_CPU_SECONDS = 20
"""Python's own `normalize` takes minutes over `MARKS`."""


def write(path, rows):
    if path.suffix == ".csv":
        with path.open("w", encoding="utf-8", newline="") as file:
            writer = csv.writer(file)
            writer.writerow(rows[0])
            writer.writerows([json.dumps(v) if isinstance(v, list) else v for v in row.values()] for row in rows)
    elif path.suffix == ".jsonl":
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    else:
        pq.write_table(pa.Table.from_pylist(rows), path)
    return path


def from_file(model, path, rows):
    succeed("predict", model, write(path, rows), "--out", out := path.with_name("out.jsonl"), "--device", "cpu")
    return list(map(json.loads, out.read_text().splitlines()))


def from_everywhere(model, server, folder, rows):
    answers = [from_file(model, folder / f"in{suffix}", rows) for suffix in SUFFIXES]
    reply = server.client.post("/predict", content=json.dumps({"instances": rows}))  # httpx refuses to spell NaN.
    return [*answers, rawserve.load(model, device="cpu").predict(rows), reply.json()["predictions"]]


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    model = tmp_path_factory.mktemp("values") / "model.onnx"
    rm.export(Network(SPEC.fit([KNOWN, KNOWN | {"amount": 9, "tags": ["12"]}]), score).eval(), model)
    with serve(model, "--device", "cpu") as server:
        yield model, server


@pytest.mark.parametrize(
    ("sent", "meant"),
    [
        (dict.fromkeys(GAPS, -999), GAPS),
        (dict.fromkeys(GAPS, "-999"), GAPS),
        ({"amount": -999.0}, {"amount": None}),
        ({"amount": " "}, {"amount": None}),
    ],
)
def test_marker_or_blank_number_is_missing_everywhere(served, tmp_path, sent, meant):
    expected = rawserve.load(served[0], device="cpu").predict(KNOWN | meant)
    np.testing.assert_allclose(from_everywhere(*served, tmp_path, [KNOWN | sent]), [expected] * 5, atol=1e-6)


def test_list_item_keeps_its_decimal_point_everywhere(served, tmp_path):
    answers = from_everywhere(*served, tmp_path, [KNOWN, KNOWN | {"tags": ["12"]}])
    assert abs(answers[0][0] - answers[0][1]) > 1e-5
    np.testing.assert_allclose(answers, [answers[0]] * 5, atol=1e-6)


@pytest.mark.parametrize("marker", [-999, "-999"])
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_fitting_skips_a_marker_and_keeps_a_list_item_as_written(tmp_path, suffix, marker):
    features = SPEC.fit(write(tmp_path / f"in{suffix}", [KNOWN | dict.fromkeys(GAPS, marker)]))
    found = {name: list(keys) for name, keys in features.vocabularies.items()}
    assert found == {"id": [], "code": [], "tags": ["12.0"], "note": ["a"]}
    assert features.statistics["amount"].centre == 0


def test_negative_marker_leaves_the_other_ids_unsigned():
    features = rm.Spec({"id": rm.Id(missing_values=["-999"])}).fit([{"id": -999}, {"id": 2**63}])
    assert features.vocabularies["id"].unsigned


def test_gap_in_a_plain_files_vector_reaches_the_graph_as_nan(tmp_path):
    graph = "g (float[B, 3] x) => (float[B, 3] gaps) { found = IsNaN(x)  gaps = Cast<to = 1>(found) }"
    rows = [{"x": [1.0, None, 1.0]}, {"x": [np.nan, 1.0, 1.0]}]
    with serve(model := save_graph(tmp_path / "plain.onnx", graph), "--device", "cpu") as server:
        assert from_everywhere(model, server, tmp_path, rows) == [[[0, 1, 0], [1, 0, 0]]] * 5


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_long_run_of_combining_marks_takes_linear_time(served, tmp_path, suffix):
    row, start = KNOWN | {"code": MARKS, "tags": [MARKS], "note": MARKS}, time.process_time()
    path = write(tmp_path / f"in{suffix}", [row | {"y": MARKS}, KNOWN | {"y": "b"}, KNOWN | {"y": "c"}])
    (key,) = SPEC.fit(path).vocabularies["code"].keys[1:]
    assert key == unicodedata.normalize("NFC", "a\u0301") + "\u0316" * 131_000 + "\u0301" * 130_999
    succeed("spec", path, "--label", "y")
    assert len(from_file(served[0], path, [row])) == 1
    assert time.process_time() - start < MOST_CPU_SECONDS
