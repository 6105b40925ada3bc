"""Ids over all 64 bits, from a file through `train` to `predict` and HTTP."""

import csv
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.models.commands import succeed
from tests.server import serve

# Neighbours have opposite labels, so a reader that rounds an id through a float cannot learn them.
LABELS = {start + step: step % 2 for start in (0, 2**53, 2**63 - 2, 2**64 - 4) for step in range(4)}
UNSIGNED = list(LABELS)
SIGNED = np.array(UNSIGNED, np.uint64).view(np.int64).tolist()


def make_rows(ids):
    """Each id stands once alone and once in a list, so both features must be learnt."""
    pairs = list(zip(ids, LABELS.values(), strict=True))
    alone = [{"user": each, "seen": [], "click": label} for each, label in pairs]
    return alone + [{"user": None, "seen": [each], "click": label} for each, label in pairs]


def write(path, rows):
    if path.suffix == ".csv":
        with path.open("w", newline="") as file:
            writer = csv.DictWriter(file, list(rows[0]))
            writer.writeheader()
            writer.writerows(rows)
    elif path.suffix == ".jsonl":
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    else:
        id_type = pa.int64() if any((row["user"] or 0) < 0 for row in rows) else pa.uint64()
        schema = pa.schema({"user": id_type, "seen": pa.list_(id_type), "click": pa.int64()})
        pq.write_table(pa.Table.from_pylist(rows, schema), path)
    return path


@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".parquet"])
def test_a_model_trained_on_unsigned_ids_knows_them_in_both_spellings(tmp_path, suffix):
    model, out = tmp_path / "model.onnx", tmp_path / "out.jsonl"
    (spec := tmp_path / "spec.yaml").write_text("training: {epochs: 4, learning_rate: 0.02}")
    data = write(tmp_path / f"train{suffix}", make_rows(UNSIGNED) * 30)
    succeed("train", data, "--label", "click", "--spec", spec, "--out", model, "--device", "cpu")

    answers = []
    with serve(model, "--device", "cpu") as server:
        for ids in (UNSIGNED, SIGNED):
            rows = make_rows(ids)
            succeed("predict", model, write(tmp_path / f"new{suffix}", rows), "--out", out, "--device", "cpu")
            answers.append([json.loads(line) for line in out.read_text().splitlines()])
            for spell in (int, str):
                sent = [{"user": spell(each), "seen": []} for each in ids] + [{"seen": [spell(each)]} for each in ids]
                answers.append(server.predict(sent))

    assert [int(score > 0.5) for score in answers[0]] == [*LABELS.values()] * 2
    np.testing.assert_allclose(answers, [answers[0]] * len(answers), atol=1e-6)
