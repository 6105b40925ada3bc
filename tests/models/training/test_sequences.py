"""`rawmodel train` on generated rows whose label only order decides."""

import json
import random

import numpy as np
import pytest

import rawserve
from rawmodel.training.metrics import area_under_curve
from tests.models.commands import succeed


def ordered_rows(count, seed):
    """Every row holds 1 and 2 among other ids, and is positive where 1 comes first."""
    draw = random.Random(seed)
    lists = [[1, 2, *draw.choices(range(3, 20), k=draw.randrange(7))] for _ in range(count)]
    for items in lists:
        draw.shuffle(items)
    return [{"items": items, "label": int(items.index(1) < items.index(2))} for items in lists]


@pytest.mark.parametrize(("pooling", "least", "most"), [("gru", 0.95, 1), ("transformer", 0.95, 1), ("mean", 0.4, 0.6)])
def test_only_a_pooling_that_sees_order_learns_it(pooling, least, most, tmp_path):
    data, spec, out = tmp_path / "rows.jsonl", tmp_path / "spec.yaml", tmp_path / "model.onnx"
    data.write_text("\n".join(map(json.dumps, ordered_rows(2000, seed=0))))
    features = f"features: {{items: {{kind: id_list, pooling: {pooling}, max_length: 8}}}}"
    spec.write_text(f"{features}\ntraining: {{epochs: 6, batch_rows: 64, learning_rate: 0.01}}")
    succeed("train", data, "--label", "label", "--spec", spec, "--out", out, "--device", "cpu")
    rows = ordered_rows(1000, seed=1)
    scores = rawserve.load(out, device="cpu", threads=1).predict(rows, ignore_unknown=True)
    assert least <= area_under_curve(np.array(scores), np.array([row["label"] for row in rows], bool)) <= most
