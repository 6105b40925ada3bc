"""A model whose training file wrote 1234 as `1.234`, asked with values as that file had them."""

import pytest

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
    assert read_checkpoint(folder / "m.ckpt").thousands_points == ["km"]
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
