"""The file's functions run on CUDA as standard nodes."""

import json
from pathlib import Path

import rawmodel as rm
from tests.models.networks import Network
from tests.placement import place

FIXTURES = Path(__file__).parents[2] / "fixtures"


def test_only_string_remaps_stay_on_the_cpu(every_kind_path, tmp_path):
    placed = place(every_kind_path, tmp_path)
    assert placed.on_cpu == {"LabelEncoder": 4}
    assert placed.on_cuda.keys() >= {"LabelEncoder", "Gather", "ReduceSum", "ReduceMax", "ScatterElements"}
    assert (placed.copies, placed.syncs) == (4, 0)


def test_the_same_model_has_no_more_copies_or_syncs_than_in_format_1(tmp_path):
    def head(model, batch):
        encoded = model.encoder(batch).concat()
        return {"score": model.linear(encoded).sigmoid()[:, 0], "encoded": encoded}

    stored = json.loads((FIXTURES / "format-1.json").read_text(encoding="utf-8"))
    rm.export(Network(rm.Spec.from_dict(stored["spec"]).fit(stored["fit_rows"]), head), path := tmp_path / "new.onnx")
    old, new = place(FIXTURES / "format-1.onnx", tmp_path), place(path, tmp_path)
    assert new.on_cpu == old.on_cpu
    assert new.copies <= old.copies
    assert new.syncs <= old.syncs
