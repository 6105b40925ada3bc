import json
from collections import Counter

import numpy as np
import pytest
import torch

import rawmodel as rm
import rawserve
from rawmodel.features.profiling.survey import Survey, TrainingData
from rawmodel.training import rows as split_rows
from rawmodel.training.tasks import area_under_curve
from rawmodel.training.trainer import train
from rawmodel.training.workers import Workers


def prepare(tmp_path, rows):
    (path := tmp_path / "data.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    survey = Survey(data := TrainingData(path, "y"))
    return data, rm.Spec.from_dict(survey.infer()[0]), survey.label.target("data", None, None)


def fit(tmp_path, rows):
    return train(*prepare(tmp_path, rows), Workers(torch.device("cpu")), 0, print)


def answers(trained, rows, output):
    return trained.network(trained.features.collate(rows))[output].numpy()


def test_auc_counts_ordered_pairs_and_half_of_ties():
    random = np.random.default_rng(0)
    scores, positive = random.integers(0, 5, 50), random.random(50) < 0.4
    pairs = [(a > b) + (a == b) / 2 for a in scores[positive] for b in scores[~positive]]
    assert area_under_curve(scores, positive) == pytest.approx(np.mean(pairs))


def test_sorted_file_is_split_by_class_and_mixed_into_bounded_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr(split_rows, "BLOCK_ROWS", 300)
    data, spec, target = prepare(tmp_path, [{"x": x, "y": "abc"[x // 1000]} for x in range(2001)])
    with split_rows.temporary_file() as file:
        split = split_rows.SplitRows(data, spec.reader().signature, target, split_rows.Spool(file), 0)
        validation, blocks = split.validation(), list(split.training())
    assert Counter(validation.targets) == {0: 150, 1: 150}
    assert all(len(block.rows) < 360 and 0.35 < np.mean(block.targets) < 0.65 for block in blocks)
    pairs = [pair for rows, targets in [validation, *blocks] for pair in zip(rows.present(0), targets, strict=True)]
    assert sorted(pairs) == [(x, x // 1000) for x in range(2001)]


def test_label_that_only_a_pair_of_features_decides_is_learnt(tmp_path):
    pairs = np.random.default_rng(0).integers(0, 20, (1500, 2)).tolist()
    trained = fit(tmp_path, [{"a": f"a{a}", "b": f"b{b}", "y": (a + b) % 2} for a, b in pairs])
    assert trained.scores[0].value > 0.95
    assert trained.scores[0].baseline == 0.5


def test_unseen_value_scores_near_the_base_rate(tmp_path):
    trained = fit(tmp_path, [{"user": f"u{index % 40}", "y": index % 40 < 10} for index in range(2000)])
    high, low, unseen = answers(trained, [{"user": "u0"}, {"user": "u39"}, {"user": "new"}], "score")
    assert low < 0.1 < 0.8 < high
    assert unseen == pytest.approx(0.25, abs=0.12)


def test_regression_file_answers_in_the_labels_units(tmp_path):
    xs = np.random.default_rng(0).uniform(-1, 1, 600).tolist()
    fit(tmp_path, [{"x": x, "y": 5000 + 100 * x} for x in xs]).save(tmp_path / "model.onnx")
    found = rawserve.load(tmp_path / "model.onnx").predict([{"x": -0.5}, {"x": 0.5}])
    assert found == pytest.approx([4950, 5050], abs=10)


def test_long_tailed_amounts_are_right_at_both_ends(tmp_path):
    means = {"small": 1, "medium": 30, "large": 1000}
    random = np.random.default_rng(0)
    sizes = random.choice(list(means), 2000, p=[0.6, 0.3, 0.1]).tolist()
    trained = fit(tmp_path, [{"size": size, "y": means[size] * random.uniform(0.5, 1.5)} for size in sizes])
    ratios = answers(trained, [{"size": size} for size in means], "value") / list(means.values())
    assert all(0.5 < ratio < 3 for ratio in ratios)


def test_four_rows_are_enough_to_train(tmp_path):
    trained = fit(tmp_path, [{"x": "ab"[y], "y": y} for y in (0, 1, 0, 1)])
    low, high = answers(trained, [{"x": "a"}, {"x": "b"}], "score")
    assert low < high
