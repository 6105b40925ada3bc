"""Target statistics: which are chosen, what they hold, that they leak no label, and that every file runs."""

import json
from collections import defaultdict
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch

import rawmodel as rm
import rawserve
from rawmodel.errors import SpecError
from rawmodel.training import train_loop
from rawmodel.training.checkpoint import read_checkpoint, write_checkpoint
from rawmodel.training.metrics import area_under_curve
from rawmodel.training.reporting.report import write_report
from rawmodel.training.splitting import split as splitting
from rawmodel.training.statistics import counting
from rawserve import InputError
from tests.forms import FORMS, open_as
from tests.models.training.runs import fit, plan
from tests.stock import assert_portable

FIXTURES = Path(__file__).parents[2] / "fixtures"
SHORT = "training: {epochs: 2, batch_rows: 200, learning_rate: 0.01}"
NAMED = "training: {epochs: 0.1, pairs: [[user, shop]]}"
LABELS = {
    "binary": lambda taste: int(taste > 0),
    "multiclass": lambda taste: "abc"[int(taste > -1) + int(taste > 1)],
    "regression": lambda taste: 100 + taste,
    "long tail": lambda taste: float(np.exp(taste)),
}


def visits(count, seed=0, task="binary", users=range(40)):
    """Each user has a taste for each shop, which no sum of a few factors gives. `door` and `price` tell nothing."""
    tastes, random = np.random.default_rng(0).normal(size=(80, 25)) * 2, np.random.default_rng(seed)
    drawn = random.choice(users, count), *random.integers(25, size=(2, count)), random.normal(size=count)
    return [
        {
            "time": seed * 10**5 + at + 0.5,
            "user": 2**63 + 1 + user,
            "shop": f"s{shop}",
            "door": door,
            "price": at % 9 / 4,
        }
        | {"y": LABELS[task](float(tastes[user, shop] + user % 2 - 0.5 + noise / 2))}
        for at, (user, shop, door, noise) in enumerate(zip(*(each.tolist() for each in drawn), strict=True))
    ]


def crosses(run):
    return [set(cross) for cross in run.trained.checkpoint.counts.crosses]


def stored_sums(network, rows):
    """Of the last cross."""
    layer = network.statistics
    places = layer.lookup(layer.keys(layer.indices(network.encoder, network.encoder.features.collate(rows))))[-1]
    return np.pad(layer.counts.sums, ((1, 0), (0, 0)))[places.numpy()]


def expected_sums(counted, rows, unit=1):
    sums = defaultdict(lambda: np.zeros(2))
    for row in counted:
        sums[row["user"], row["shop"]] += np.array([1, row["y"]]) * row.get("w", 1) / unit
    return [sums[row["user"], row["shop"]] for row in rows]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("statistics")
    run = fit(folder, visits(4000), spec=SHORT, exclude=["time"])
    run.trained.save(folder / "model.onnx")
    write_checkpoint(run.trained.checkpoint, folder / "model.ckpt")
    return run, folder


@pytest.mark.parametrize("task", LABELS)
def test_the_pair_that_decides_the_label_is_found_and_lowers_the_loss(tmp_path, task):
    rows, options = visits(3000, task=task), {"validation": visits(1000, 1, task), "exclude": ["time"]}
    on, off = (
        fit(tmp_path, rows, spec=spec, **options) for spec in (SHORT, SHORT[:-1] + ", target_statistics: false}")
    )
    assert next(each for each in crosses(on) if len(each) == 2) == {"user", "shop"}
    assert off.trained.network.statistics is None
    assert on.trained.evaluation.loss < 0.85 * off.trained.evaluation.loss


def test_the_totals_are_the_weighted_sums_of_every_row(tmp_path, monkeypatch):
    monkeypatch.setattr(splitting, "BLOCK_ROWS", 200)
    rows = [row | {"w": 1 + at % 3, "shop": row["shop"] if at % 7 else None} for at, row in enumerate(visits(900))]
    network = fit(tmp_path, rows, spec=NAMED, weight="w", split_by="time").trained.network
    unit = network.statistics.counts.outcomes.unit
    assert unit == pytest.approx(2, abs=0.15)
    asked = [*rows, {"user": 1, "shop": "s1"}]
    counted = [row for row in rows if row["shop"]]
    np.testing.assert_allclose(stored_sums(network, asked), expected_sums(counted, asked, unit))


def inputs_in_training(folder, monkeypatch, rows, **flags):
    """What the first run gives the network for each training row, by the row's `time`, with a mean that stays put."""
    seen, collate = {}, train_loop.collate
    batches = []
    with monkeypatch.context() as patch:
        patch.setattr(train_loop, "collate", lambda *given: batches.append(made := collate(*given)) or made)
        fit(folder, rows, spec=NAMED, **flags)
    for time, values in zip(batches[0][0]["time"].tolist(), batches[0][0].columns["statistics"], strict=True):
        seen[time] = values.tolist()
    return seen


def swapped(rows, one, other):
    return [row | {"y": rows[{one: other, other: one}.get(at, at)]["y"]} for at, row in enumerate(rows)]


def test_a_rows_own_label_never_reaches_its_statistics(tmp_path, monkeypatch):
    rows, flags = visits(600, users=range(4)), {"validation": visits(50, 1)}
    other = next(at for at, row in enumerate(rows) if row["y"] != rows[0]["y"] and row["user"] != rows[0]["user"])
    before, after = (
        inputs_in_training(tmp_path, monkeypatch, each, **flags) for each in (rows, swapped(rows, 0, other))
    )
    changed = {time for time in before if before[time] != after[time]}
    assert changed
    assert changed.isdisjoint(rows[at]["time"] for at in (0, other))


def test_with_a_split_by_time_no_later_label_reaches_a_rows_statistics(tmp_path, monkeypatch):
    rows = visits(800, users=range(4))
    other = next(at for at in range(301, 800) if rows[at]["y"] != rows[300]["y"])
    later = [row | {"y": 1 - row["y"]} if at >= 680 else row for at, row in enumerate(swapped(rows, 300, other))]
    before, after = (inputs_in_training(tmp_path, monkeypatch, each, split_by="time") for each in (rows, later))
    assert len(before) == 680
    assert min(time for time in before if before[time] != after[time]) > rows[other]["time"]


def test_a_log_that_is_nearly_all_one_date_ships_a_file_as_good_as_its_score(tmp_path):
    rows = [row | {"time": int(at >= 2800)} for at, row in enumerate(visits(3000))]
    run, (later, labels) = fit(tmp_path, rows, spec=SHORT, split_by="time", exclude=["time"]), requests_with_labels()
    assert {"user", "shop"} in crosses(run)
    assert area_under_curve(run.answers(later), labels) > run.scores["AUC"].value - 0.03


def requests_with_labels():
    rows = visits(1000, 3)
    return rows, np.array([row["y"] for row in rows], bool)


def test_noise_in_many_columns_gets_no_statistics(tmp_path):
    drawn = np.random.default_rng(0).integers(40, size=(3000, 17)).tolist()
    rows = [{f"c{at}": f"v{value}" for at, value in enumerate(row[1:])} | {"y": row[0] % 2} for row in drawn]
    assert fit(tmp_path, rows, spec="training: {epochs: 0.1}").trained.network.statistics is None


@pytest.mark.parametrize("new_rows", [0, 2000])
def test_going_on_refuses_rows_that_were_counted(tmp_path, trained, new_rows):
    with pytest.raises(InputError, match=r"seems to have learnt about \d+% of these rows"):
        fit(tmp_path, visits(4000) + visits(new_rows, 1), init=trained[1] / "model.ckpt")


def test_going_on_takes_new_rows_that_are_alike_by_nature(tmp_path):
    options = {"spec": NAMED, "exclude": ["time", "door", "price"]}
    write_checkpoint(fit(tmp_path, visits(2000), **options).trained.checkpoint, path := tmp_path / "a.ckpt")
    counts = fit(tmp_path, visits(2000, 1), init=path).trained.checkpoint.counts
    assert counts.sketch.rows.sum() == 4000


def test_copies_of_a_row_do_not_tell_it_its_label(tmp_path, monkeypatch):
    random = np.random.default_rng(0)
    rows = [{"time": at + 0.5, "user": 2**60 + at, "shop": f"s{at}", "y": int(random.integers(2))} for at in range(200)]
    assert not np.any(list(inputs_in_training(tmp_path, monkeypatch, rows * 4).values()))


@pytest.mark.parametrize("split_by", [None, "time"])
@pytest.mark.parametrize("pairs", ["null", "[[user, shop]]"])
def test_noise_with_an_id_for_nearly_every_row_scores_as_chance(tmp_path, split_by, pairs):
    random = np.random.default_rng(0)
    drawn = enumerate(random.integers(10_000, size=(4000, 3)).tolist())
    rows = [{"time": at, "user": 2**60 + user, "shop": f"s{shop % 3}", "y": y % 2} for at, (user, shop, y) in drawn]
    spec = f"{SHORT[:-1]}, pairs: {pairs}}}\nfeatures: {{user: {{kind: id}}, shop: {{kind: category}}}}"
    run = fit(tmp_path, rows, spec=spec, split_by=split_by)
    assert run.scores["AUC"].value == pytest.approx(0.5, abs=2.5 * np.sqrt(1 / (3 * 600)))
    assert (run.trained.network.statistics is None) == (pairs == "null")


def test_past_the_limit_the_most_frequent_keys_are_kept_with_their_whole_sums(tmp_path, monkeypatch):
    monkeypatch.setattr(splitting, "BLOCK_ROWS", 200)
    monkeypatch.setattr(counting, "MOST_SUMS", 2 * 30)
    rows = visits(450) + visits(450, 1, users=[79])
    network = fit(tmp_path, rows, spec=NAMED, split_by="time").trained.network
    assert network.statistics.sizes() == [30]
    np.testing.assert_allclose(stored_sums(network, rows[450:]), expected_sums(rows, rows[450:]))


def test_going_on_adds_new_keys_and_new_rows_to_the_sums(tmp_path):
    old, new = visits(500), visits(900, 1, users=range(20, 60))
    write_checkpoint(fit(tmp_path, old, spec=NAMED, split_by="time").trained.checkpoint, path := tmp_path / "a.ckpt")
    network = fit(tmp_path, old[300:] + new, init=path, split_by="time").trained.network
    np.testing.assert_allclose(stored_sums(network, old + new), expected_sums(old + new, old + new))


def test_a_day_that_is_held_back_adds_as_little_to_the_sums(tmp_path, trained):
    run, folder = trained
    rows = [row | {"y": at % 2} for at, row in enumerate(visits(25, 1))]
    damped = fit(tmp_path, rows, init=folder / "model.ckpt", split_by="time")
    share = float(damped.said.partition("keeps only ")[2].partition("%")[0]) / 100
    before, after = (each.trained.checkpoint.counts for each in (run, damped))
    assert (after.sums - before.for_keys(after.keys).sums)[:, 0].sum() == pytest.approx(
        share * len(rows) * len(after.crosses), rel=0.05
    )


def test_a_stored_checkpoint_gives_its_answers_and_trains_on(tmp_path):
    """Never write this fixture again: a new format gets a new one."""
    stored, path = json.loads((FIXTURES / "training-2.json").read_text()), FIXTURES / "training-2.ckpt"
    checkpoint = read_checkpoint(path)
    found = checkpoint.network(checkpoint.features.collate(stored["rows"]))["score"].detach()
    np.testing.assert_allclose(found, stored["scores"], rtol=1e-5)
    run = fit(tmp_path, visits(600, 1, users=range(8)), init=path, split_by="time")
    assert run.trained.checkpoint.counts.sums[:, 0].sum() > checkpoint.counts.sums[:, 0].sum()


def test_a_checkpoint_of_release_2_goes_on_with_the_network_that_it_has(tmp_path):
    rows = json.loads((FIXTURES / "release-2/answers.json").read_text())["rows"]
    start = read_checkpoint(path := FIXTURES / "release-2/trained.ckpt")
    label = start.network.task.target.label
    rows = [row | {label.column: label.classes[at % 2]} for at, row in enumerate(rows * 4)]
    run = fit(tmp_path, rows, init=path, label=label.column, weight=None, spec="training: {epochs: 1}", force=True)
    write_checkpoint(run.trained.checkpoint, tmp_path / "a.ckpt")
    after = read_checkpoint(tmp_path / "a.ckpt").network
    assert after.statistics is None
    assert not torch.equal(after.linear.weight, start.network.linear.weight)


def test_a_features_importance_includes_its_statistics(trained):
    network, rows = trained[0].trained.network, visits(20, 1)
    found = dict(network.shuffled_logits(network.encoder.features.collate(rows)))
    assert found.keys() == {"user", "shop", "door", "price"}
    for name, logits in found.items():
        moved = [row | {name: rows[at - 1][name]} for at, row in enumerate(rows)]
        torch.testing.assert_close(logits, network.logits(network.encoder.features.collate(moved)))


def test_the_report_lists_each_pair_with_its_keys(tmp_path):
    run = fit(tmp_path, rows := visits(300), spec=NAMED)
    write_report(run.trained, run.log, "m.onnx", tmp_path / "a.html")
    keys = len({(row["user"], row["shop"]) for row in rows})
    assert f"<td>user &amp; shop</td><td>{keys}</td>" in (tmp_path / "a.html").read_text()


def requests():
    rows = [{name: row[name] for name in ("user", "shop", "door", "price")} for row in visits(300, 2, users=range(45))]
    return [*rows, {"shop": "s1"}, {"user": 2**63 + 1, "shop": "s2", "door": 0.5}]


def test_every_form_of_the_file_gives_the_networks_answers(trained):
    run, path = trained[0], trained[1] / "model.onnx"
    assert_portable(path, rows := requests())
    for form in FORMS:
        np.testing.assert_allclose(open_as(path, form).predict(rows), run.answers(rows), atol=1e-5)
    later, labels = requests_with_labels()
    assert area_under_curve(run.answers(later), labels) > 0.85


SHOPS = [{"shop": f"s{at}", "door": at} for at in range(25)]
COMPILED = {
    "context": {"context": ["user"]},
    "catalogue": {"catalogue": SHOPS, "key": "shop"},
    "all in the context": {"context": ["user", "shop", "door"]},
    "standalone": {"standalone": True},
    "float16": {"tables": "float16"},
    "together": {"context": ["user"], "catalogue": SHOPS, "key": "shop", "tables": "int8", "network": "int8"},
}


@pytest.mark.parametrize("name", COMPILED)
def test_a_compiled_file_keeps_the_answers_and_the_float32_table(tmp_path, trained, name):
    run, options, rows = trained[0], COMPILED[name], requests()[:300]
    rows = [row | SHOPS[int(row["shop"][1:])] for row in rows]
    rm.compile(trained[1] / "model.onnx", out := tmp_path / "out.onnx", check=rows, **options)
    sent = [{key: value for key, value in row.items() if key != "door" or "key" not in options} for row in rows]
    tolerance = 0.1 if "network" in options else 2e-3 if "tables" in options else 1e-5
    np.testing.assert_allclose(rawserve.load(out, device="cpu").predict(sent), run.answers(rows), atol=tolerance)
    [table] = [each for each in onnx.load(out).graph.initializer if "target_statistics" in each.name]
    np.testing.assert_array_equal(onnx.numpy_helper.to_array(table), run.trained.network.statistics.target_statistics)


def test_a_setting_outside_training_is_sent_there(tmp_path):
    with pytest.raises(SpecError, match="target_statistics is a training setting; put it under the key training"):
        plan(tmp_path, visits(100), spec="target_statistics: false")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("pairs: [[user, shops]]", "'shops' is not a feature; the nearest known one is 'shop'"),
        ("pairs: [[user, price]]", "'price' has the kind number; a pair takes"),
        ("pairs: [[user, user]]", "repeats a feature or a pair"),
        ("pairs: [[user, shop], [shop, user]]", "repeats a feature or a pair"),
        ("pairs: [user, shop]", "it must be a list of up to 64 pairs"),
        ("pairs: [[user, shop]], target_statistics: false", "need target_statistics"),
    ],
)
def test_a_bad_pair_is_named(tmp_path, settings, message):
    with pytest.raises(SpecError, match=f"spec.yaml: training: .*{message}"):
        plan(tmp_path, visits(100), spec=f"training: {{{settings}}}")


@pytest.mark.parametrize(
    ("settings", "message"), [("pairs: []", "was trained with pairs"), ("target_statistics: false", "has target")]
)
def test_going_on_cannot_change_the_statistics(tmp_path, trained, settings, message):
    with pytest.raises(InputError, match=f"model.ckpt: {message}.* without --init"):
        plan(tmp_path, visits(100), init=trained[1] / "model.ckpt", spec=f"training: {{{settings}}}")
