"""The table options in the exported file."""

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

import rawmodel as rm
import rawserve
from rawmodel.graph import fusion
from rawserve.signature.reader import Reader
from tests.models.networks import EDGE_IDS, EDGE_KEYS, Network, assert_same, by_name, pytorch_answers
from tests.models.tables import WORDS, float_answers, make_rows, split_answers
from tests.placement import place


@pytest.mark.parametrize("rows", [*(make_rows(count, count) for count in (1, 3, 257)), [{}] * 2], ids=len)
def test_the_file_gives_pytorchs_answers_and_raw_keys(tables_model, tables_file, rows):
    floats, decoded = split_answers(tables_file.predict(rows))
    assert_same(floats, float_answers(tables_model, rows), 1e-4)
    assert decoded["same_word"] == [row["word"] if row.get("word") in WORDS else "" for row in rows]
    assert decoded["big_id"] == [(row.get("bigs") or [0])[0] for row in rows]
    for found, row in zip(decoded["recent_ids"], rows, strict=True):
        sent = [None, None, None, *row.get("recent", [])][-3:]
        assert [key if key in EDGE_KEYS else None for key in found] == [k if k in EDGE_KEYS else None for k in sent]


def test_ids_in_unknown_buckets_count_as_unknown_and_missing_ones_do_not(tables_model, tables_file):
    rows = make_rows(50, seed=2)
    clean = Reader(tables_file.signature).read_rows(rows)
    result = tables_file.run(tables_file.signature.collate(clean))
    counts = dict(zip(tables_file.manifest.counted, result.unknown, strict=True))
    assert counts["item"] == sum(row["item"] not in EDGE_KEYS for row in rows if "item" in row)
    assert counts["history"] == sum(key not in EDGE_KEYS for row in rows for key in row.get("history", []))
    assert counts == {name: each[0] for name, each in tables_model.encoder.features.count_unknown(clean).items()}


def test_stock_onnx_runtime_takes_extreme_ids_modulo_n(tables_model, tables_file, tables_path):
    rows = [{"hashed": key} for key in EDGE_IDS]
    tensors = tables_file.signature.collate(Reader(tables_file.signature).read_rows(rows)).tensors
    session = onnxruntime.InferenceSession(tables_path, providers=["CPUExecutionProvider"])
    (tensor,) = (output.tensor for output in tables_file.manifest.outputs if output.name == "hashed")
    table = tables_model.encoder.table("hashed").weight.detach().numpy()
    np.testing.assert_array_equal(session.run([tensor], tensors)[0], table[[key % 7 for key in EDGE_IDS]])


def test_each_vocabulary_is_stored_once(tables_path):
    stored = [each.name for node in onnx.load(tables_path).graph.node for each in node.attribute]
    assert [name for name in stored if name.startswith("keys_")] == ["keys_0", "keys_1", "keys_2"]


def top_items(model, batch):
    encoded = model.encoder(batch)
    scores = (encoded["seen"] + encoded["item"]) @ model.encoder.table("item").weight[1:].T
    return {"best": scores.amax(1), "ids": model.encoder.decode("item", scores.topk(3).indices + 1)}


def test_a_tied_table_is_stored_once_and_the_top_ids_are_raw(tmp_path, monkeypatch):
    monkeypatch.setattr(fusion, "_LARGEST_COPY_BYTES", 0)  # As for a table too large to copy at load.
    ids = [2**63 + 7 * number for number in range(500)]
    features = rm.Spec({"item": rm.Id(dim=128), "seen": rm.IdList(share="item")}).fit([{"item": ids[0], "seen": ids}])
    model = Network(features, top_items).eval()
    rm.export(model, path := tmp_path / "model.onnx")
    assert path.stat().st_size < 1.2 * 501 * 128 * 4
    rows = [{"item": ids[5], "seen": ids[7:30]}, {"item": ids[-1]}]
    predictions, expected = rawserve.load(path, device="cpu").predict(rows), pytorch_answers(model, rows)
    assert [row["ids"] for row in predictions] == expected["ids"].tolist()
    assert [row["ids"][0] for row in predictions] == [ids[5], ids[-1]]
    np.testing.assert_allclose(by_name(predictions)["best"], expected["best"], rtol=1e-4)


def test_export_refuses_to_compute_with_decoded_strings(tmp_path):
    def head(model, batch):
        return torch.stack([model.encoder.decode("a", batch["a"]), batch["a"]], 1)

    with pytest.raises(rm.ExportError, match="make `decode` its last step"):
        rm.export(Network(rm.Spec({"a": rm.Category()}).fit([{"a": "x"}]), head), tmp_path / "model.onnx")


def test_only_strings_and_index_arithmetic_stay_on_the_cpu(tables_path, tmp_path):
    placed = place(tables_path, tmp_path)
    assert (placed.on_cpu["Lookup_0"], placed.on_cpu["Gather"]) == (1, 1)  # The one string vocabulary, both ways.
    assert placed.on_cuda.keys() >= {"LabelEncoder", "Gather", "MatMul", "ScatterElements"}
    assert not placed.on_cpu.keys() & {"LabelEncoder", "MatMul", "ScatterElements"}
