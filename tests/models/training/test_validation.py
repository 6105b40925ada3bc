"""Which rows a run validates on, how they count, and when it says that a score may mislead."""

import re

import numpy as np
import pytest
from sklearn.metrics import log_loss, roc_auc_score

import rawserve
from rawmodel.training.splitting import split as splitting
from rawserve import InputError
from rawserve.artifact.manifest import stored_manifest
from tests.models.training.runs import clicks, fit

BRIEF = "training: {epochs: 0.1}"
SHORT = "training: {epochs: 4}"
TIMES = {
    "text": lambda number, row: row["time"],
    "mixed offsets": lambda number, row: f"{np.datetime64(row['time']) + 18_000}+05:00" if number % 2 else row["time"],
    "nanoseconds": lambda number, row: (1_700_000_000 + number) * 10**9,
    "fractions": lambda number, row: number / 1000,
}


@pytest.mark.parametrize("spelling", TIMES)
def test_the_latest_rows_teach_the_file_but_not_the_model_that_is_scored(tmp_path, spelling):
    rows = [row | {"time": TIMES[spelling](at, row), "price": at % 7 + 0.5} for at, row in enumerate(clicks(200))]
    rows[170:] = [row | {"item": "late", "price": 1e9} for row in rows[170:]]
    run = fit(tmp_path, rows[1::2] + rows[::2], spec=BRIEF, split_by="time")
    trained, late = run.trained, rows[170:]
    assert (trained.validation.rows, trained.evaluation.unknown_rates["item"]) == (30, 1)
    assert "late" in list(trained.features.vocabularies["item"])
    assert "time" in trained.features.spec.kinds
    other = [row | {"y": 1 - row["y"]} if row in late else row for row in rows]
    flipped = fit(tmp_path, other[1::2] + other[::2], spec=BRIEF, split_by="time").trained
    scores = trained.baseline.outputs["score"]
    np.testing.assert_array_equal(flipped.baseline.outputs["score"], scores)
    labels = [row["y"] for row in late[1::2] + late[::2]]
    assert run.scores["log loss"].value == pytest.approx(log_loss(labels, scores))


def test_rows_of_one_time_stay_together_and_those_with_none_are_trained_on(tmp_path):
    rows = [row | {"time": [None, "2025-01-01", "2025-01-02"][at // 100]} for at, row in enumerate(clicks(300))]
    run = fit(tmp_path, rows, spec=BRIEF, split_by="time", exclude=["time"])
    assert (run.trained.training.rows, run.trained.validation.rows, run.trained.plan.ignored) == (200, 100, ["time"])
    assert '100 row(s) have no "time"' in run.said
    assert "33% of the rows are held out" in run.said


def test_a_large_validation_side_is_scored_on_a_sample_and_learnt_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(splitting, "BLOCK_ROWS", 25)
    rows = [row | {"user": at} for at, row in enumerate(clicks(2000))]
    trained = fit(tmp_path, rows, spec=f"{BRIEF}\nfeatures: {{user: {{kind: id}}}}", split_by="time").trained
    assert (trained.training.rows, trained.validation.rows) == (1700, pytest.approx(100, abs=25))
    assert sorted(trained.features.vocabularies["user"]) == list(range(2000))


def test_the_file_knows_the_last_days_items_and_its_baseline_does_not(tmp_path):
    rows = [{"day": day, "item": f"i{day}-{at % 10}", "y": at % 2} for day in range(20) for at in range(100)]
    fit(tmp_path, rows, spec=SHORT, split_by="day", exclude=["day"]).trained.save(path := tmp_path / "m.onnx")
    never, always = rawserve.load(path).predict([{"item": "i19-0"}, {"item": "i19-1"}])
    assert always - never > 0.3
    percentiles = stored_manifest(path).baseline.distributions["outputs.score"].percentiles
    assert percentiles == pytest.approx([0.5] * 100, abs=0.1)


def test_a_validation_file_is_scored_by_weight_against_the_training_rows_constant(tmp_path):
    rows, apart = ([row | {"w": 1 + at % 5} for at, row in enumerate(clicks(*each))] for each in [(600, 0), (300, 1)])
    run = fit(tmp_path, rows, spec=SHORT, validation=apart, weight="w")
    labels, weights = ([row[name] for row in apart] for name in "yw")
    constant = np.average([row["y"] for row in rows], weights=[row["w"] for row in rows])
    assert (run.trained.training.rows, run.trained.plan.ignored) == (600, ["w"])
    assert not run.trained.refit
    assert run.scores["AUC"].value == pytest.approx(roc_auc_score(labels, run.answers(apart), sample_weight=weights))
    assert run.scores["log loss"].baseline == pytest.approx(log_loss(labels, [constant] * 300, sample_weight=weights))


def test_weights_undo_the_sampling_of_negatives(tmp_path):
    random, rates = np.random.default_rng(0), {"low": 0.02, "high": 0.1}
    drawn = [(name, random.random() < rates[name]) for name in random.choice(list(rates), 20_000).tolist()]
    rows = [{"x": name, "y": y, "w": 1 if y else 10} for name, y in drawn if y or random.random() < 0.1]
    assert fit(tmp_path, rows, weight="w").answers([{"x": name} for name in rates]) == pytest.approx(
        [0.02, 0.1], rel=0.35
    )


@pytest.mark.parametrize(
    ("change", "flags", "message"),
    [
        ({"time": "03/04/25"}, {"split_by": "time"}, 'line 40, column time: "03/04/25" is ambiguous'),
        ({"time": "03/04/25"}, {"spec": "features: {time: {kind: datetime}}"}, "line 40, column time: .* ambiguous"),
        ({}, {"split_by": "w"}, "column w: has one value"),
        ({}, {"split_by": "y"}, '--split-by: "y" is the label'),
        ({}, {"split_by": "tim"}, 'the nearest is "time"'),
        ({}, {"split_by": "time", "validation": [{"y": 1}]}, "give one of them"),
        ({"w": -1}, {"weight": "w"}, "line 40, column w: -1.0 is negative"),
        ({"w": None}, {"weight": "w"}, "line 40, column w: is empty"),
        ({"w": "heavy"}, {"weight": "w"}, 'line 40, column w: "heavy" is not a number'),
        ({}, {"validation": [{"y": 1}]}, 'apart.jsonl: has no column "time"'),
    ],
)
def test_a_mistake_is_named_with_its_place(tmp_path, change, flags, message):
    *rows, last = [row | {"w": 1} for row in clicks(40)]
    with pytest.raises(InputError, match=message):
        fit(tmp_path, [*rows, last | change], **flags)


def test_latest_rows_whose_labels_have_not_arrived_are_refused(tmp_path):
    with pytest.raises(InputError, match='column y: has no "1" in the validation rows'):
        fit(tmp_path, [row | {"y": row["y"] * (at < 80)} for at, row in enumerate(clicks(100))], split_by="time")


def test_copies_with_random_labels_get_no_better_than_chance(tmp_path):
    random = np.random.default_rng(0)
    rows = [{"a": f"a{a}", "b": f"b{b}", "y": y % 2} for a, b, y in random.integers(5000, size=(500, 3)).tolist()]
    run = fit(tmp_path, rows * 6, spec=SHORT)
    assert run.scores["AUC"].value < 0.65
    assert "100% of the rows are copies" in run.said
    for count in (10, 500):
        assert "100% of the validation rows have a" in fit(tmp_path, rows, spec=BRIEF, validation=rows[:count]).said


@pytest.mark.parametrize("copies", [4, 50])
def test_a_rare_class_that_was_oversampled_gets_no_better_than_chance(tmp_path, copies):
    drawn = np.random.default_rng(0).integers(5000, size=(5060, 2)).tolist()
    rows = [{"a": f"a{a}", "b": f"b{b}", "y": int(at < 60)} for at, (a, b) in enumerate(drawn)]
    run = fit(tmp_path, rows[:60] * copies + rows[60:], spec=SHORT)
    assert run.scores["AUC"].value < 0.8
    assert "rows are copies" in run.said


def test_validation_labels_that_training_lacks_are_counted_or_refused(tmp_path):
    rows = [{"x": name, "y": name} for name in "abc" * 20]
    said = fit(tmp_path, rows, spec=BRIEF, validation=[*rows, *[{"x": "a", "y": "d"}] * 7]).said
    assert re.search('7 row.s. of .*apart.jsonl are not scored: .* "d"', said)
    rows = [{"x": "a", "y": at + 0.5} for at in range(30)]
    with pytest.raises(InputError, match=r'apart\.jsonl, line 31, column y: "1,200\.5" is not a plain number'):
        fit(tmp_path, rows, validation=[*rows, {"x": "a", "y": "1,200.5"}])


def test_epochs_count_rows_when_a_batch_is_larger_than_a_block(tmp_path, monkeypatch):
    monkeypatch.setattr(splitting, "BLOCK_ROWS", 100)
    kept = fit(tmp_path, clicks(400), spec="training: {epochs: 2, batch_rows: 300}", validation=clicks(50)).trained.kept
    assert (kept.steps, kept.epochs) == (8, 2)


@pytest.mark.parametrize("is_noisy", [False, True])
def test_users_who_come_back_are_not_taken_for_copies(tmp_path, is_noisy):
    random = np.random.default_rng(0)
    rows = [{"user": f"u{user}", "y": user % 2} for user in random.integers(300, size=2400).tolist()]
    if is_noisy:
        rows = [{**row, "town": row["user"][-2:], "y": row["y"] ^ (random.random() < 0.2)} for row in rows]
    run = fit(tmp_path, rows, spec=SHORT)
    assert run.scores["AUC"].value > 0.7
    assert "copies" not in run.said


@pytest.mark.parametrize(
    ("change", "flags", "words"),
    [
        (lambda at, row: {}, {}, 'sorted by "time"; .* --split-by time'),
        (lambda at, row: {"time": 1_700_000_000 - at}, {"exclude": ["time"]}, "--split-by time"),
        (
            lambda at, row: {"item": "a" if at < 250 else None},
            {"split_by": "time"},
            '"item" is empty in 100% of the val',
        ),
        (lambda at, row: {"item": None}, {"spec": "features: {item: {kind: id}}"}, '"item" is empty in every training'),
        (lambda at, row: {"time": 500 + at % 9}, {"spec": "features: {time: {kind: datetime}}"}, "near 1970"),
        (lambda at, row: {"y": at % 30 == 0}, {}, "only 2 row.s. of one class"),
        (lambda at, row: {"user": 1, "item": "a", "time": 1}, {}, "no better than a constant"),
        (lambda at, row: {"paid": row["y"] * 9.5}, {"spec": "training: {epochs: 9}"}, 'chiefly through "paid"'),
    ],
)
def test_what_may_mislead_is_said(tmp_path, change, flags, words):
    spec = flags.get("spec", "")
    flags = flags | {"spec": spec if "epochs" in spec else f"{BRIEF}\n{spec}"}
    assert re.search(words, fit(tmp_path, [row | change(at, row) for at, row in enumerate(clicks(300))], **flags).said)


def test_a_sound_run_has_nothing_to_say(tmp_path):
    assert fit(tmp_path, clicks(1000), spec=SHORT, split_by="time").said == ""
