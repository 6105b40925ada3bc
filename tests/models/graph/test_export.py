"""What `export` accepts, refuses and leaves behind."""

import numpy as np
import onnx
import pytest
import torch

import rawmodel as rm
import rawserve
from rawmodel.graph.export import export_model
from rawserve.artifact.manifest import Label
from tests.models.networks import Network, assert_same, by_name, pytorch_answers, score

ROWS = [{"x": value % 3, "bag": [value] * (value % 4)} for value in range(9)]


@pytest.fixture(scope="module")
def features():
    return rm.Spec({"bag": rm.IdList(dim=2), "x": rm.Id(dim=2)}).fit(ROWS)


def test_export_is_quiet_repeatable_and_leaves_the_model_as_it_was(features, tmp_path, capfd, recwarn):
    model = Network(features, score).train()
    model.linear.eval()
    (tmp_path / "plain").touch()
    for name in ("a.onnx", "b.onnx"):
        rm.export(model, tmp_path / name, examples=[{**row, "label": 1} for row in ROWS])
    assert (tmp_path / "a.onnx").read_bytes() == (tmp_path / "b.onnx").read_bytes()
    assert (tmp_path / "a.onnx").stat().st_mode == (tmp_path / "plain").stat().st_mode
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.onnx", "b.onnx", "plain"]
    assert (model.training, model.encoder.training, model.linear.training) == (True, True, False)
    assert (*capfd.readouterr(), len(recwarn)) == ("", "", 0)
    expected = model.eval()(features.collate(ROWS)).tolist()
    assert rawserve.load(tmp_path / "a.onnx", device="cpu").predict(ROWS) == pytest.approx(expected, abs=1e-6)


def test_clashing_names_unused_features_and_empty_vocabularies_work(tmp_path):
    names = ["score", "output", "x__values", "__unknown", "linear.weight", "LabelEncoder_0_0", "größe in €"]
    kinds = {"x": rm.IdList(dim=2), **dict.fromkeys(names, rm.Id(dim=2))}
    kinds |= {"unused": rm.Text(), "no_ids": rm.IdList(min_count=99), "no_strings": rm.Category(min_count=99)}
    rows = [
        {**dict.fromkeys(names, at), "x": [at, 1], "unused": "hi", "no_ids": [0], "no_strings": ""} for at in range(4)
    ]

    def head(model, batch):
        encoded = model.encoder(batch)
        used = torch.cat([encoded[name] for name in encoded if name != "unused"], 1) + model.linear.weight[0, 0]
        return {"score": used, "output": used, "score_2": batch["score"]}

    model = Network(rm.Spec(kinds).fit(rows), head)
    rm.export(model, tmp_path / "model.onnx")
    saved = rawserve.load(tmp_path / "model.onnx", device="cpu")
    assert_same(by_name(saved.predict(rows)), pytorch_answers(model, rows))
    assert set(saved.manifest.counted) == set(kinds) - {"unused"}


def test_own_lookups_repeated_encoders_and_class_names_export(features, tmp_path):
    def head(model, batch):
        logits = model.encoder(batch)["bag"] @ model.encoder.table("bag").weight.T
        return {"label": model.lookup(batch["x"]), "logits": logits + model.encoder(batch)["bag"].sum(1, keepdim=True)}

    model, label = Network(features, head), Label(column="y", task="multiclass", classes=("no", "é", "c"))
    model.lookup = rm.Lookup({0: 2, 2: 1})
    path = tmp_path / "new" / "model.onnx"
    export_model(
        model, path, label=label, validation_unknown_rates={"bag": 0.25}, class_outputs={"label": label.classes}
    )
    saved = rawserve.load(path, device="cpu")
    predictions = saved.predict(ROWS)
    assert [row["label"] for row in predictions] == ["c", "no", "é"] * 3
    np.testing.assert_allclose(
        [row["logits"] for row in predictions], pytorch_answers(model, ROWS)["logits"], atol=1e-5
    )
    assert (saved.manifest.label, saved.manifest.validation_unknown_rates) == (label, {"bag": 0.25})
    assert [node.op_type for node in onnx.load(path).functions[0].node].count("LabelEncoder") == 2


@pytest.mark.parametrize(
    ("head", "message"),
    [
        (lambda model, batch: score(model, batch) * batch.columns["weight"], r"reads batch\.columns"),
        (lambda model, batch: score(model, batch).reshape(len(batch["x"]), 1), r"x\.shape\[0\]"),
        (lambda model, batch: score(model, batch) * (2 if batch.rows > 1000 else 1), "branch on a size"),
        (lambda model, batch: score(model, batch) * (2 if batch["x"].sum() > 0 else 1), r"torch\.where"),
        (lambda model, batch: score(model, batch).softmax(0), "changes with the other rows"),
        (lambda model, batch: score(model, batch) + torch.rand(batch.rows), "does not match PyTorch"),
        (lambda model, batch: score(model, batch) * torch.nan, "NaN or infinite"),
        (lambda model, batch: score(model, batch).sum(), "first axis must be the rows"),
        (lambda model, batch: [score(model, batch)], "dict of named tensors"),
        (lambda model, batch: {"__x": score(model, batch)}, "cannot name an output"),
    ],
)
def test_a_model_that_would_serve_wrongly_is_refused_and_the_old_file_kept(features, tmp_path, head, message):
    (path := tmp_path / "model.onnx").write_text("old")
    model = Network(features, head)
    with pytest.raises(rm.ExportError, match=message):
        rm.export(model, path)
    assert (path.read_text(), list(tmp_path.iterdir()), model.training) == ("old", [path], True)


def test_a_model_with_no_encoder_or_a_folder_for_a_path_is_refused(features, tmp_path):
    with pytest.raises(rm.ExportError, match=r"no rawmodel\.Encoder"):
        rm.export(torch.nn.Linear(1, 1), tmp_path / "model.onnx")
    with pytest.raises(rm.ExportError, match="is a folder"):
        rm.export(Network(features, score), tmp_path)
