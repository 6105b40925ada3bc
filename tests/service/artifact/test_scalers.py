"""A converted scaler in front of trees is named, with remedies that give scikit-learn's answers."""

import numpy as np
import pytest
from skl2onnx import to_onnx
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler, RobustScaler, StandardScaler

import rawmodel as rm
import rawserve

RANDOM = np.random.default_rng(0)
AGES = RANDOM.integers(18, 80, (600, 2)).astype(np.float32)
TARGETS = AGES.sum(1) / 100 + RANDOM.normal(size=600)
SPEC = {"features": {"X": {"kind": "vector", "size": 2}}}


def forest():
    return RandomForestRegressor(5, random_state=0)


def convert(path, *steps, options=None):
    """Returns scikit-learn's answers, for rows of which half are new."""
    model = make_pipeline(*steps).fit(AGES[:300], TARGETS[:300])
    path.write_bytes(to_onnx(model, AGES[:1], options=options).SerializeToString())
    return model.predict(AGES)


@pytest.mark.parametrize("scaler", [StandardScaler, RobustScaler, MaxAbsScaler])
def test_the_load_and_wrap_name_the_scaler(tmp_path, caplog, scaler):
    scores = convert(path := tmp_path / "m.onnx", scaler(), forest())
    rawserve.load(path, device="cpu")
    assert "its scaler (node 'Scaler')" in caplog.text
    with pytest.warns(UserWarning, match="its scaler"), pytest.raises(rm.ExportError, match="without the scaler"):
        rm.wrap(path, SPEC, tmp_path / "w.onnx", check=[{"X": row} for row in AGES.tolist()], against=scores)


@pytest.mark.parametrize("kind", [StandardScaler, RobustScaler, MaxAbsScaler])
@pytest.mark.parametrize("case", ["no scaler", "division", "no trees"])
def test_the_remedies_give_the_same_answers_and_no_warning(tmp_path, caplog, case, kind):
    steps = [scaler := kind(), Ridge() if case == "no trees" else forest()][case == "no scaler" :]
    options = {id(scaler): {"div": "div"}} if case == "division" else None
    scores = convert(path := tmp_path / "m.onnx", *steps, options=options)
    np.testing.assert_allclose(np.ravel(rawserve.load(path, device="cpu").predict({"X": AGES})), scores, atol=1e-5)
    assert "its scaler" not in caplog.text
