import json
import zipfile
from pathlib import Path

import numpy as np
import pytest

from rawmodel.errors import SpecError
from rawmodel.training.checkpoint import read_checkpoint, write_checkpoint
from rawmodel.training.metrics import area_under_curve
from rawserve import InputError
from tests.models.training.runs import clicks, fit, plan

FIXTURES = Path(__file__).parents[2] / "fixtures"
SHORT = "training: {epochs: 6, hidden: [8]}"


def save(run, path):
    write_checkpoint(run.trained.checkpoint, path)
    return path


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    folder = tmp_path_factory.mktemp("first")
    run = fit(folder, clicks(2000), spec=SHORT, split_by="time")
    return run, save(run, folder / "first.ckpt")


def test_a_stored_checkpoint_gives_its_answers_and_trains_on(tmp_path):
    """Never write this fixture again: a new format gets a new one."""
    stored, path = json.loads((FIXTURES / "training-1.json").read_text()), FIXTURES / "training-1.ckpt"
    checkpoint = read_checkpoint(path)
    found = checkpoint.network(checkpoint.features.collate(stored["rows"]))["value"].detach()
    np.testing.assert_allclose(found, stored["values"], rtol=1e-5)
    run = fit(tmp_path, stored["rows"], init=path, spec="training: {epochs: 0.01, learning_rate: 1e-9}")
    np.testing.assert_allclose(run.answers(stored["rows"], "value"), stored["values"], rtol=1e-4)


def test_going_on_learns_new_users_and_keeps_those_who_stay_away(tmp_path, first):
    run = fit(tmp_path, clicks(2000, 1, range(50, 100)), init=first[1], split_by="time")
    before, after = (list(each.trained.features.vocabularies["user"]) for each in (first[0], run))
    assert (after[:50], len(after), run.trained.plan.settings) == (before, 100, first[0].trained.plan.settings)

    def area(each, users):
        rows = clicks(2000, 2, users)
        return area_under_curve(each.answers(rows), np.array([row["y"] for row in rows], bool))

    assert area(run, range(50)) > area(first[0], range(50)) - 0.01
    assert area(run, range(50, 100)) > area(first[0], range(50, 100)) + 0.05


def test_rows_that_the_checkpoint_has_learnt_are_skipped(tmp_path, first):
    learnt, new = clicks(2000)[1500:], clicks(400, 1)
    run = fit(tmp_path, [row | {"item": "again"} for row in learnt] + new, init=first[1], split_by="time")
    assert f'skipped 500 row(s) with "time" up to {learnt[-1]["time"]}Z' in run.said
    assert (run.trained.training.rows, run.trained.validation.rows) == (340, 60)
    assert "again" not in list(run.trained.features.vocabularies["item"])
    assert str(read_checkpoint(save(run, tmp_path / "a.ckpt")).latest) == f"{new[-1]['time']}Z"
    assert fit(tmp_path, new, init=first[1]).trained.latest == first[0].trained.latest


def test_rows_that_are_all_learnt_are_refused_and_force_sets_the_time_back(tmp_path, first):
    rows = clicks(300)
    with pytest.raises(InputError, match=r'has learnt the rows with "time" up to 2025-03-25T07:00:00Z.*--force'):
        fit(tmp_path, rows, init=first[1], split_by="time")
    trained = fit(tmp_path, rows, init=first[1], split_by="time", force=True).trained
    assert (trained.training.rows, str(trained.latest)) == (255, f"{rows[-1]['time']}Z")


def test_a_log_with_only_dates_goes_on_with_its_one_new_day(tmp_path):
    rows = [row | {"time": at // 400} for at, row in enumerate(clicks(1200))]
    path = save(fit(tmp_path, rows[:800], spec=SHORT, split_by="time", exclude=["time"]), tmp_path / "a.ckpt")
    run = fit(tmp_path, rows[400:], init=path, split_by="time")
    assert run.trained.training.rows + run.trained.validation.rows == 400
    assert (run.trained.latest.value, "random ones are held out" in run.said) == (2, True)


def test_the_time_of_another_column_skips_nothing(tmp_path, first):
    rows = [row | {"serial": at} for at, row in enumerate(clicks(200, 1))]
    assert fit(tmp_path, rows, init=first[1], split_by="serial").trained.training.rows == 170


def test_ignored_columns_stay_ignored_and_a_new_one_is_named(tmp_path):
    rows = [row | {"request": 1} for row in clicks(60)]
    path = save(fit(tmp_path, rows, spec=SHORT, exclude=["request"]), tmp_path / "a.ckpt")
    run = fit(tmp_path, [row | {"device": "tv"} for row in clicks(60)], init=path)
    assert run.trained.plan.ignored == ["request", "device"]
    assert 'the checkpoint lacks "device"' in run.said
    assert "a random split scores too well" in run.said


def test_a_forgotten_weight_is_refused(tmp_path):
    rows = [row | {"w": 2} for row in clicks(60)]
    path = save(fit(tmp_path, rows, spec=SHORT, weight="w"), tmp_path / "a.ckpt")
    with pytest.raises(InputError, match='weighed its rows by "w"; give --weight again'):
        plan(tmp_path, rows, init=path)
    assert "these rows count once each" in fit(tmp_path, clicks(60), init=path).said


def test_a_change_of_spelling_or_unit_is_noted(tmp_path):
    rows = [row | {"price": 5.5 + at % 40} for at, row in enumerate(clicks(300))]
    path = save(fit(tmp_path, rows, spec=SHORT, split_by="time"), tmp_path / "a.ckpt")
    rows = [row | {"time": later["time"]} for row, later in zip(rows, clicks(300, 1), strict=True)]
    assert fit(tmp_path, rows, init=path, split_by="time").log.notes == []
    changed = [row | {"price": row["price"] * 100, "item": row["item"].upper()} for row in rows]
    spelling, unit = fit(tmp_path, changed, init=path, split_by="time").log.notes
    assert spelling.startswith('100% of the values of "item" are new')
    assert unit.startswith('"price" is far from')


def test_the_checkpoint_is_scored_on_the_new_validation_rows(tmp_path, first):
    rows = clicks(400, 1, range(25, 75))
    trained = fit(tmp_path, rows, init=first[1], split_by="time").trained
    late = rows[340:]
    assert trained.cut == f"{late[0]['time']}Z"
    expected = area_under_curve(first[0].answers(late), np.array([row["y"] for row in late], bool))
    assert trained.earlier[0].value == pytest.approx(expected, abs=1e-6)


def test_negative_labels_for_a_long_tailed_amount_get_a_warning(tmp_path):
    rows = [{"x": "a", "y": 1.5 + 900 * (at % 30 == 0) + at} for at in range(90)]
    path = save(fit(tmp_path, rows, spec=SHORT), tmp_path / "a.ckpt")
    assert "has negative labels" in fit(tmp_path, [*rows, {"x": "a", "y": -5}], init=path).said


def test_classes_keep_their_numbers_when_one_is_absent(tmp_path):
    rows = [{"x": name, "y": name.upper()} for name in "abc" * 60]
    path = save(fit(tmp_path, rows, spec=SHORT), tmp_path / "a.ckpt")
    run = fit(tmp_path, [row for row in rows if row["x"] != "a"], init=path, spec="training: {epochs: 1}")
    assert run.answers([{"x": "b"}, {"x": "c"}], "label").tolist() == [1, 2]


@pytest.mark.parametrize(
    ("change", "flags", "message"),
    [
        ({"z": 1}, {"label": "z"}, 'predicts "y", not "z"; .* without --init'),
        ({}, {"exclude": ["item"]}, 'differs in the feature "item"'),
        ({}, {"spec": "features: {time: {kind: category}}"}, 'differs in the feature "time"'),
        ({}, {"spec": "training: {hidden: [9]}"}, r"has hidden: \[8\]"),
        ({"y": 2}, {}, 'has the class "2", which the checkpoint lacks'),
    ],
)
def test_what_the_checkpoint_cannot_take_is_named(tmp_path, first, change, flags, message):
    *rows, last = clicks(30)
    with pytest.raises(InputError, match=message):
        plan(tmp_path, [*rows, last | change], init=first[1], **flags)


def test_a_damaged_or_newer_checkpoint_is_refused(tmp_path, first):
    whole, path = first[1].read_bytes(), tmp_path / "bad.ckpt"
    flipped = whole[:3000] + bytes([whole[3000] ^ 1]) + whole[3001:]
    for content in (whole[:-50], flipped, b"", (FIXTURES / "features-1.zip").read_bytes()):
        path.write_bytes(content)
        with pytest.raises(SpecError, match=r"bad\.ckpt is damaged, or `rawmodel train --checkpoint` did not"):
            read_checkpoint(path)
    with pytest.raises(InputError, match="is a model; --init takes"):
        read_checkpoint(FIXTURES / "format-2.onnx")
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("checkpoint.json", '{"format": 3}')
    with pytest.raises(SpecError, match=r"newer release.*format 3"):
        read_checkpoint(path)


def test_a_write_that_is_cut_short_leaves_the_last_checkpoint(tmp_path, first, monkeypatch):
    (path := tmp_path / "a.ckpt").write_bytes(old := first[1].read_bytes())

    def stop(*arguments, **options):
        assert path.read_bytes() == old  # What a kill at this moment would leave.
        raise KeyboardInterrupt

    monkeypatch.setattr(np, "save", stop)
    with pytest.raises(KeyboardInterrupt):
        save(first[0], path)
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], old)
