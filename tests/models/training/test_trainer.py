from collections import Counter

import numpy as np
import pytest
from sklearn.metrics import average_precision_score, roc_auc_score

import rawserve
from rawmodel.errors import SpecError
from rawmodel.training import schedule
from rawmodel.training.metrics import area_under_curve, average_precision
from rawmodel.training.splitting import split as splitting
from rawmodel.training.splitting.blocks import temporary_spool
from tests.models.training.runs import clicks, fit, plan


def test_auc_counts_ordered_pairs_and_half_of_ties():
    random = np.random.default_rng(0)
    scores, positive = random.integers(0, 5, 50), random.random(50) < 0.4
    pairs = [(a > b) + (a == b) / 2 for a in scores[positive] for b in scores[~positive]]
    assert area_under_curve(scores, positive) == pytest.approx(np.mean(pairs))


def test_weighted_areas_are_those_of_scikit_learn():
    random = np.random.default_rng(0)
    scores, positive, weights = random.integers(0, 20, 300), random.random(300) < 0.2, random.integers(0, 4, 300)
    for ours, theirs in [(area_under_curve, roc_auc_score), (average_precision, average_precision_score)]:
        assert ours(scores, positive, weights) == pytest.approx(theirs(positive, scores, sample_weight=weights))


def test_sorted_file_is_split_by_class_and_mixed_into_bounded_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr(splitting, "BLOCK_ROWS", 300)
    made = plan(tmp_path, [{"x": x, "y": "abc"[x // 1000]} for x in range(2001)])
    with temporary_spool() as spool:
        split = splitting.Split(made.dataset, None, made.spec.reader().signature, made.target, spool, 0)
        validation, blocks = split.validation, list(split.training())
    assert Counter(validation.targets) == {0: 150, 1: 150}
    assert all(len(block.rows) < 360 and 0.35 < np.mean(block.targets) < 0.65 for block in blocks)
    pairs = [pair for rows, targets, *_ in [validation, *blocks] for pair in zip(rows.present(0), targets, strict=True)]
    assert sorted(pairs) == [(x, x // 1000) for x in range(2001)]


def test_label_that_only_a_pair_of_features_decides_is_learnt(tmp_path, monkeypatch):
    """The loss stalls at first, which must not stop the run. It then falls for long after the AUC is reached."""
    monkeypatch.setattr(schedule, "_MAX_ROUNDS", 40)
    pairs = np.random.default_rng(0).integers(0, 20, (1500, 2)).tolist()
    rows = [{"a": f"a{a}", "b": f"b{b}", "y": (a + b) % 2} for a, b in pairs]
    area = fit(tmp_path, rows[:1275], validation=rows[1275:]).scores["AUC"]
    assert area.value > 0.95
    assert area.baseline == 0.5


def test_unseen_value_scores_near_the_base_rate(tmp_path):
    run = fit(tmp_path, [{"user": f"u{index % 40}", "y": index % 40 < 10} for index in range(2000)])
    high, low, unseen = run.answers([{"user": "u0"}, {"user": "u39"}, {"user": "new"}])
    assert low < 0.1 < 0.8 < high
    assert unseen == pytest.approx(0.25, abs=0.12)


def test_regression_file_answers_in_the_labels_units(tmp_path):
    xs = np.random.default_rng(0).uniform(-1, 1, 600).tolist()
    fit(tmp_path, [{"x": x, "y": 5000 + 100 * x} for x in xs]).trained.save(tmp_path / "model.onnx")
    found = rawserve.load(tmp_path / "model.onnx").predict([{"x": -0.5}, {"x": 0.5}])
    assert found == pytest.approx([4950, 5050], abs=10)


def test_long_tailed_amounts_are_right_at_both_ends(tmp_path):
    means = {"small": 1, "medium": 30, "large": 1000}
    random = np.random.default_rng(0)
    sizes = random.choice(list(means), 2000, p=[0.6, 0.3, 0.1]).tolist()
    run = fit(tmp_path, [{"size": size, "y": means[size] * random.uniform(0.5, 1.5)} for size in sizes])
    ratios = run.answers([{"size": size} for size in means], "value") / list(means.values())
    assert all(0.5 < ratio < 3 for ratio in ratios)


def test_four_rows_are_enough_to_train_and_a_run_whose_loss_keeps_falling_ends(tmp_path, monkeypatch):
    monkeypatch.setattr(schedule, "_MAX_ROUNDS", 3)
    run = fit(tmp_path, [{"x": "ab"[y], "y": y} for y in (0, 1, 0, 1)])
    low, high = run.answers([{"x": "a"}, {"x": "b"}])
    assert len(run.trained.curve) == 3
    assert low < high


@pytest.mark.parametrize("hidden", [[], [8, 4]])
def test_the_specs_settings_shape_the_network_and_the_run(tmp_path, hidden):
    spec = f"training: {{epochs: 3, batch_rows: 17, learning_rate: 1e-2, hidden: {hidden}}}"
    run = fit(tmp_path, clicks(1000), spec=spec, split_by="time")
    layers = [each for each in (run.trained.network.entry, *run.trained.network.hidden) if hasattr(each, "weight")]
    assert [layer.out_features for layer in layers[:-1]] == hidden
    assert [each.epochs for each in run.trained.curve] == [0.5, 1, 1.5, 2, 2.5, 3]
    assert run.trained.kept.epochs == 3
    assert run.scores["AUC"].value > 0.75


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("{epoch: 3}", "no option 'epoch'; the nearest known one is 'epochs'"),
        ("{epochs: 0}", "training: epochs is 0; it must be a number above 0"),
        ("{hidden: 64}", "hidden is 64; it must be a list"),
        ("{learning_rate: .nan}", "learning_rate is nan"),
        ("[1]", "training must map options to values"),
    ],
)
def test_a_bad_setting_is_named(tmp_path, settings, message):
    with pytest.raises(SpecError, match=f"spec.yaml: .*{message}"):
        plan(tmp_path, clicks(20), spec=f"training: {settings}")
