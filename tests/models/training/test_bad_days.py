"""A run that goes on from a checkpoint, on rows that would make the model worse."""

import json
import zipfile

import numpy as np
import pytest

from rawmodel.training import guard
from rawmodel.training.checkpoint import read_checkpoint, write_checkpoint
from rawmodel.training.splitting.blocks import Block
from rawserve import InputError
from tests.models.commands import run
from tests.models.training.runs import clicks, fit, write_rows

SHORT = "training: {epochs: 8, batch_rows: 200, hidden: [8], learning_rate: 0.05}"
ROWS, BAD_ROWS = 2000, 1650
LABELS = {
    "binary": lambda row: row["y"],
    "multiclass": lambda row: "abc"[(row["user"] + row["y"]) % 3],
    "regression": lambda row: row["user"] % 50 + 3.5 * row["y"],
}
SPOILT = {"binary": lambda y: 1 - y, "multiclass": lambda y: "a", "regression": lambda y: y * 100}


def day(seed, task="binary"):
    """Few rows have a coupon."""
    rows = enumerate(clicks(ROWS, seed))
    return [row | {"y": LABELS[task](row), "coupon": None if at % 10 else "c"} for at, row in rows]


def start(folder, task):
    trained = fit(folder, day(0, task), spec=SHORT, split_by="time", exclude=["time"]).trained
    write_checkpoint(trained.checkpoint, folder / "latest.ckpt")
    return folder / "latest.ckpt"


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    return start(tmp_path_factory.mktemp("first"), "binary")


def spoilt_day(task):
    return [row | {"y": SPOILT[task](row["y"])} if at < BAD_ROWS else row for at, row in enumerate(day(1, task))]


@pytest.mark.parametrize("task", LABELS)
def test_bad_labels_in_most_of_a_day_or_at_its_end_are_refused_and_a_sound_day_is_not(tmp_path, task):
    path = start(tmp_path, task)
    assert "checkpoint" not in fit(tmp_path, day(1, task), init=path, split_by="time").said
    with pytest.raises(InputError, match=r"clearly worse than the checkpoint.*--force"):
        fit(tmp_path, spoilt_day(task), init=path, split_by="time")
    rows = [row | {"y": SPOILT[task](row["y"])} if at >= 0.92 * ROWS else row for at, row in enumerate(day(1, task))]
    with pytest.raises(InputError, match=r"of the latest rows .* late or broken.*--force"):
        fit(tmp_path, rows, init=path, split_by="time")


def test_the_command_keeps_every_file_of_the_last_run(tmp_path, checkpoint):
    (latest := tmp_path / "latest.ckpt").write_bytes(checkpoint.read_bytes())
    (model := tmp_path / "m.onnx").write_text("served")
    data = write_rows(tmp_path / "day.jsonl", spoilt_day("binary"))
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    words = ["--label", "y", "--split-by", "time", "--init", latest, "--checkpoint", latest, "--out", model]
    assert run("train", data, *words, "--report", tmp_path / "day.html").exit_code == 1
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
    forced = run("train", data, *words, "--force")
    assert (forced.exit_code, "warning: the new model is clearly worse" in forced.stderr) == (0, True)
    assert all(path.read_bytes() != before[path] for path in (latest, model))


def test_labels_joined_to_the_wrong_rows_are_refused(tmp_path, checkpoint):
    rows = day(1)
    labels = np.random.default_rng(0).permutation([row["y"] for row in rows]).tolist()
    with pytest.raises(InputError, match="these rows contradict the checkpoint"):
        fit(tmp_path, [row | {"y": y} for row, y in zip(rows, labels, strict=True)], init=checkpoint, split_by="time")


def test_labels_that_are_inverted_all_day_are_refused(tmp_path, checkpoint):
    with pytest.raises(InputError, match="these rows contradict the checkpoint"):
        fit(tmp_path, [row | {"y": 1 - row["y"]} for row in day(1)], init=checkpoint, split_by="time")


def test_rows_that_lack_a_feature_are_refused_unless_it_always_was_rare(tmp_path, checkpoint):
    rows = [row | {"item": None if at % 5 else row["item"]} for at, row in enumerate(day(1))]
    with pytest.raises(InputError, match=r'"item" is empty in 80% of the rows, though 100% .* had it\. Nothing'):
        fit(tmp_path, rows, init=checkpoint, split_by="time")
    assert '"item" is empty in 80%' in fit(tmp_path, rows, init=checkpoint, split_by="time", force=True).said


def test_a_checkpoint_with_no_record_refuses_only_a_feature_that_no_row_has(tmp_path, checkpoint):
    with zipfile.ZipFile(checkpoint) as new, zipfile.ZipFile(path := tmp_path / "old.ckpt", "w") as old:
        header = json.loads(new.read("checkpoint.json"))
        del header["missing_rates"]
        for name in new.namelist():
            old.writestr(name, json.dumps(header) if name == "checkpoint.json" else new.read(name))
    assert "coupon" not in fit(tmp_path, day(1), init=path, split_by="time").said
    with pytest.raises(InputError, match='"item" is empty in 100% of the rows'):
        fit(tmp_path, [row | {"item": None} for row in day(1)], init=path, split_by="time")


def log_loss(network, rows):
    scores = network(network.encoder.features.collate(rows))["score"].detach().numpy()
    return -np.log(np.where([row["y"] for row in rows], scores, 1 - scores)).mean()


@pytest.mark.parametrize("split_by", ["time", None])
@pytest.mark.parametrize("count", [30, 70])
def test_a_day_cut_short_does_no_harm(tmp_path, checkpoint, count, split_by):
    rows, future = day(3)[:count], day(9)
    before = log_loss(read_checkpoint(checkpoint).network, future)
    damped, forced = (fit(tmp_path, rows, init=checkpoint, split_by=split_by, force=each) for each in (False, True))
    assert "too few to show that the new model is no worse" in damped.said
    assert log_loss(damped.trained.network, future) < 1.02 * before
    assert log_loss(forced.trained.network, future) > 1.05 * before


def test_a_day_that_ends_with_one_unusual_user_passes(tmp_path, checkpoint):
    """The validation rows are all that user's, who dislikes nearly everything."""
    rows = [row | {"user": 7, "y": int(at % 12 == 0)} if at >= 1700 else row for at, row in enumerate(day(1))]
    assert "checkpoint" not in fit(tmp_path, rows, init=checkpoint, split_by="time").said


def test_a_rise_in_the_loss_of_one_burst_of_rows_proves_less_than_one_throughout():
    ones, times = np.ones(1000), np.arange(1000.0)
    sound = guard.Comparison(Block(None, ones, ones, times), ones, ones, ones)
    burst, throughout = (sound._replace(new=ones + rises) for rises in (times < 150, times % 7 == 0))
    assert guard.find_regression(sound, burst) is None
    assert "clearly worse" in guard.find_regression(sound, throughout)


def rare_clicks(count, rate, expected):
    """The checkpoint answers `expected` for every row, and the constant is 2%."""
    labels = (np.arange(1, count + 1) * rate % 1 < rate).astype(float)
    old, constant = (-np.log(np.where(labels, each, 1 - each)) for each in (expected, 0.02))
    return guard.Comparison(Block(None, labels, np.ones(count), np.arange(count)), old, old, constant)


@pytest.mark.parametrize(
    ("count", "rate", "expected", "is_bad"),
    [(2000, 0, 0.02, True), (200, 0, 0.02, False), (2000, 0, 0.001, False), (20_000, 0.005, 0.02, False)],
)
def test_an_ending_with_no_click_is_bad_only_if_many_were_expected(count, rate, expected, is_bad):
    fault = guard.find_bad_ending(rare_clicks(5000, 0.02, 0.02), rare_clicks(count, rate, expected))
    assert bool(fault) == is_bad


@pytest.mark.parametrize("fault", ["a number that moves in steps", "a failed join"])
def test_bad_last_hours_are_not_excused_as_a_burst(tmp_path, fault):
    def day(seed):
        return [row | {"warmth": seed + np.sin(at // 60)} for at, row in enumerate(clicks(3000, seed))]

    spec = "training: {epochs: 2, batch_rows: 200, learning_rate: 0.01}"
    options = {"split_by": "time", "exclude": ["time", *["warmth"] * (fault == "a failed join")]}
    write_checkpoint(fit(tmp_path, day(1), spec=spec, **options).trained.checkpoint, path := tmp_path / "a.ckpt")
    broken = {"y": 0, "item": None} if fault == "a failed join" else {"y": 0}
    rows = [row | broken if at >= 2820 else row for at, row in enumerate(day(2))]
    with pytest.raises(InputError, match="their labels may be late or broken"):
        fit(tmp_path, rows, init=path, split_by="time")


def test_a_few_heavy_rows_among_many_are_too_little_evidence():
    ones = np.ones(1000)
    even, uneven = (Block(None, ones, weights, ones) for weights in (ones, np.where(np.arange(1000) < 5, 1e4, 1)))
    assert [guard.is_shown_safe(guard.Comparison(each, ones, ones, ones)) for each in (even, uneven)] == [True, False]


def sales(seed, level=1, unit=1):
    """The price matters less than the item, so the checkpoint beats a constant in any unit. `serial` only grows."""
    random = np.random.default_rng(seed)
    drawn = zip(random.integers(2, size=ROWS).tolist(), (level * random.lognormal(3, 0.6, ROWS)).tolist(), strict=True)
    return [
        {
            "item": "ab"[item],
            "price": price * unit,
            "serial": seed * ROWS + at + 0.5,
            "y": int(random.logistic() < 4 * item - 2 - 1.5 * (np.log(price) - 3)),
        }
        for at, (item, price) in enumerate(drawn)
    ]


def test_a_number_in_another_unit_is_refused_until_forced_and_true_growth_is_not(tmp_path):
    write_checkpoint(fit(tmp_path, sales(0), spec=SHORT).trained.checkpoint, path := tmp_path / "latest.ckpt")
    for unit in (0.01, 0.2, 100):
        with pytest.raises(InputError, match=r'"price" seems to have another unit.*--force'):
            fit(tmp_path, sales(1, unit=unit), init=path)
    for level in (1, 0.4, 2.5):
        assert "another unit" not in fit(tmp_path, sales(2, level), init=path).said
    forced = fit(tmp_path, sales(1, unit=0.2), init=path, force=True)
    assert "another unit" in forced.said
    write_checkpoint(forced.trained.checkpoint, path)
    assert "another unit" not in fit(tmp_path, sales(2, unit=0.2), init=path).said
