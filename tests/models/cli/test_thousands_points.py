"""A model whose training file wrote 1234 as `1.234`, asked with values as that file had them."""

import pytest
import torch

import rawmodel as rm
import rawserve
from rawmodel.training.checkpoint import read_checkpoint
from tests.models.commands import run, succeed
from tests.models.readers.files import save


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("points")
    rows = "".join(f"{1 + at % 9}.{100 + at};{at % 7},05 €;{int(at % 9 > 3)}\n" for at in range(100))
    data, spec = save(folder / "a.csv", f"km;fee;y\n{rows}"), save(folder / "spec.yaml", "training: {epochs: 5}")
    flags = ["--spec", spec, "--checkpoint", folder / "m.ckpt", "--out", folder / "m.onnx", "--device", "cpu"]
    succeed("train", data, "--label", "y", *flags)
    assert read_checkpoint(folder / "m.ckpt").features.thousands_points == {"km"}
    return folder / "m.onnx"


def test_a_request_with_a_cell_as_the_file_had_it_is_refused(model):
    loaded = rawserve.load(model, device="cpu")
    with pytest.raises(rawserve.InputError, match=r'km: "8\.150" is ambiguous'):
        loaded.predict({"km": "8.150"})
    with pytest.raises(rawserve.InputError, match=r"fee: .* no thousands separator, decimal comma or unit"):
        loaded.predict({"fee": "3,05 €"})
    assert loaded.predict({"km": "8.15", "fee": "1.234"}) == loaded.predict({"km": 8.150, "fee": 1.234})


@pytest.mark.parametrize(
    ("text", "km"), [("km\tfee\n8.150\t0,5\n", 8150), ("km,fee\n8.150,0.5\n", 8.15), ("km,fee\n8.150,5\n", None)]
)
def test_a_file_is_scored_if_its_other_cells_settle_the_point(model, tmp_path, text, km):
    result = run("predict", model, save(tmp_path / "b.csv", text), "--out", out := tmp_path / "out.jsonl")
    if km is None:
        assert (result.exit_code, "may be 8.150 or 8150" in result.stderr) == (1, True)
    else:
        [expected] = rawserve.load(model, device="cpu").predict({"km": km, "fee": 0.5})
        assert float(out.read_text()) == pytest.approx(expected, abs=1e-5)


class Total(torch.nn.Module):
    def __init__(self, features):
        super().__init__()
        self.encoder = rm.Encoder(features)

    def forward(self, batch):
        return self.encoder(batch).concat().sum(1)


def test_features_that_were_fitted_on_such_a_file_keep_its_points_until_they_are_exported(tmp_path):
    spec = rm.Spec({name: rm.Number() for name in ("km", "kg", "fee")})
    spec.fit(save(tmp_path / "a.csv", "km;kg;fee\n2.500;1;0,5\n730;2;1,25\n")).save(tmp_path / "features")
    grown = rm.Features.load(tmp_path / "features").extend(save(tmp_path / "b.csv", "km;kg;fee\n9;4.100;0,5\n"))
    rm.export(Total(grown), tmp_path / "m.onnx")
    loaded = rawserve.load(tmp_path / "m.onnx", device="cpu")
    for name in ("km", "kg"):
        with pytest.raises(rawserve.InputError, match=rf'{name}: "2\.500" is ambiguous'):
            loaded.predict({name: "2.500"})
    assert loaded.predict({"fee": "2.500"}) == loaded.predict({"fee": 2.5})
