"""A model that was trained on PostgreSQL's `t` and `f`, asked with other spellings."""

import numpy as np

import rawserve
from tests.forms import FORMS, open_as
from tests.models.commands import succeed


def test_a_boolean_gets_one_answer_in_every_spelling(tmp_path):
    rows = (f"{'tf'[at % 2]},f,{(10 if at % 2 else 90) + at / 200}\n" for at in range(200))
    (data := tmp_path / "users.csv").write_text("member,deleted,spend\n" + "".join(rows))
    succeed("train", data, "--label", "spend", "--out", model := tmp_path / "m.onnx", "--device", "cpu")
    spellings = [("t", "f"), (True, False), ("TRUE", "FALSE"), (1, 0)]
    asked = [{"member": member, "deleted": pair[1]} for pair in spellings for member in pair]
    for each in (rawserve.load(model, device="cpu", kernels=False), *(open_as(model, form) for form in FORMS)):
        answers = each.predict(asked)
        np.testing.assert_allclose(answers[:2], [90.5, 10.5], atol=5)
        np.testing.assert_allclose(answers, answers[:2] * len(spellings), atol=1e-4)
