"""A wide model's plain features get their nodes after the trace, and answer as PyTorch does."""

from unittest import mock

import numpy as np
import onnx
import pytest
import torch

import rawmodel as rm
import rawserve
from tests.models.networks import Network, assert_same, by_name, pytorch_answers
from tests.models.wide import wide_features, wide_rows
from tests.stock import assert_portable

ROWS = [*wide_rows(40, seed=1, keys=9), {}, {"code1": 2.5, "code2": 3e38, "code3": -(2**24)}]


def mixed_reads(model, batch):
    """Besides the whole encoding, it reads single features, raw values and tables."""
    encoder, encoded = model.encoder, model.encoder(batch)
    return {
        "all": encoded.concat(),
        "one": encoded["code2"],
        "word": encoded["word1"],
        "raw": batch["word2"] + batch["id2"] % 7 + batch.rows * 0,
        "scores": encoded["id3"] @ encoder.table("id3").weight.T,
        "tied": model.tied(encoded["word3"]),
    }


def exported(model, path):
    """Returns how many nodes the exporter was given."""
    with mock.patch.object(torch.onnx, "export", wraps=torch.onnx.export) as export:
        rm.export(model, path)
    return len(export.call_args.args[0].graph.nodes)


@pytest.fixture(scope="module")
def model():
    model = Network(wide_features(), mixed_reads).eval()
    model.tied = torch.nn.Linear(4, 7, bias=False)
    model.tied.weight = model.encoder.table("word3").weight
    model.encoder.table("word4").register_forward_hook(lambda module, inputs, output: output * 2)
    return model


@pytest.fixture(scope="module")
def path(model, tmp_path_factory):
    names = list(model.state_dict())
    rm.export(model, path := tmp_path_factory.mktemp("wide") / "model.onnx")
    assert list(model.state_dict()) == names
    return path


@pytest.mark.parametrize("kernels", [True, False])
def test_the_file_answers_and_counts_unknown_values_as_pytorch_does(model, path, kernels):
    file, features = rawserve.load(path, device="cpu", kernels=kernels), model.encoder.features
    assert_same(by_name(file.predict(ROWS)), pytorch_answers(model, ROWS))
    rows = features.spec.reader().read_rows(known := ROWS[:40])
    counts = dict(zip(file.manifest.counted, file.run(file.signature.collate(rows)).unknown, strict=True))
    for name in ("id0", "id5", "word5", "code0", "code5"):
        assert counts[name] == sum(row[name] not in features.vocabularies[name] for row in known)


def test_the_file_runs_in_stock_onnx_runtime(path):
    assert_portable(path, ROWS[:5])


def test_a_table_that_the_model_also_reads_is_stored_once(model, path):
    stored = [onnx.numpy_helper.to_array(each) for each in onnx.load(path).graph.initializer]
    for name in ("word3", "word5"):
        last = model.encoder.table(name).weight.detach().numpy()[-1]
        copies = [each for each in stored if each.ndim == 2 and each.shape[1] == 4 and (each == last).all(1).any()]
        assert len(copies) == 1


def test_the_exporter_sees_no_more_nodes_for_more_features(tmp_path):
    def size(count):
        model = Network(wide_features(count, others={}), lambda model, batch: model.encoder(batch).concat())
        return exported(model, tmp_path / "model.onnx")

    assert size(7) == size(14)


def test_a_batch_that_the_model_makes_is_encoded_from_its_own_values(tmp_path):
    def doubled(model, batch):
        values = {name: batch[name] for name in batch}
        return {"all": model.encoder(rm.Batch(values | {"plain0": batch["plain0"] * 2})).concat()}

    spec = rm.Spec({f"plain{at}": rm.Number(bins=0) for at in range(32)})
    rows = [dict(zip(spec.kinds, row, strict=True)) for row in np.random.default_rng(0).normal(size=(9, 32)).tolist()]
    rm.export(model := Network(spec.fit(rows), doubled), tmp_path / "model.onnx")
    assert_same({"all": np.array(rawserve.load(tmp_path / "model.onnx").predict(rows))}, pytorch_answers(model, rows))


def with_sentinels_hidden(model, batch):
    for name in ("plain0", "plain3"):
        batch[name].masked_fill_(batch[name] == -999, float("nan"))
    return {"all": model.encoder(batch).concat()}


def on_its_own_device(model, batch):
    return {"all": model.encoder(batch.to(next(model.encoder.parameters()).device)).concat()}


@pytest.mark.parametrize("forward", [with_sentinels_hidden, on_its_own_device])
def test_a_model_may_change_its_batch_in_place_or_look_at_the_encoders_parameters(tmp_path, forward):
    spec = rm.Spec({f"plain{at}": rm.Number(bins=2, dim=2) for at in range(32)})
    rows = [dict(zip(spec.kinds, row, strict=True)) for row in np.random.default_rng(0).normal(size=(9, 32)).tolist()]
    rm.export(model := Network(spec.fit(rows), forward), tmp_path / "model.onnx")
    rows[0] |= {"plain0": -999, "plain3": -999}
    assert_same({"all": np.array(rawserve.load(tmp_path / "model.onnx").predict(rows))}, pytorch_answers(model, rows))
