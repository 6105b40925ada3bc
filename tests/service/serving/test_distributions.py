"""The metrics that show drift, for a model whose score is its `x` times -2."""

import json
import os
from weakref import WeakSet

import msgspec
import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

import rawserve
from rawserve.artifact.manifest import Baseline, Distribution, Label, Manifest, Output, encode_manifest
from rawserve.cli.baselines import score_shifts
from rawserve.serving.metrics.collector import Metrics
from rawserve.serving.metrics.distributions import SamplingBudget
from rawserve.serving.metrics.store import REGION_BYTES, CellStore
from rawserve.signature.batch import Batch
from rawserve.signature.features import Number
from tests.graphs import save_graph, save_rollout
from tests.server import serve, sum_of, wait_for

GRAPH = """g (float[B] x) => (float[B] y) <float zero = {0}, float factor = {-2}> {
  gap = IsNaN(x)
  filled = Where(gap, zero, x)
  y = Mul(filled, factor)
}"""
ROWS = [{"x": x} for x in (-3, 0.5, 1, 1, 7, 1e30, None)]
X_BINS = {"00: below 1": 2, "01: 1 to 2.5": 2, "02: 2.5 or more": 2, "missing": 1}
Y_BINS = {"00: below 0": 5, "01: 0 or more": 2, "missing": 0}


def manifest(edges=(1, 2.5), scores=None):
    x = Distribution(edges=edges, shares=(0.5, 0.25, 0.25), missing=0.2)
    y = Distribution(edges=(0,), shares=(0.9, 0.1), percentiles=scores or ())
    return Manifest(
        features=(Number(name="x", tensor="x"),),
        outputs=(Output(name="y", tensor="y", dtype="float32"),),
        baseline=Baseline(1000, {"x": x, "outputs.y": y}),
    )


def bins(scrape, metric, **labels):
    return {
        sample.labels["bin"]: sample.value
        for family in text_string_to_metric_families(scrape)
        for sample in family.samples
        if sample.name == f"rawserve_{metric}" and labels.items() <= sample.labels.items()
    }


def test_a_version_and_its_shadow_count_each_row_in_its_bin(tmp_path):
    for version in "12":
        save_graph(tmp_path / "m" / version / "model.onnx", GRAPH, manifest())
    save_rollout(tmp_path / "m", "traffic = { 1 = 1 }\nshadow = 2")
    with serve(tmp_path) as server:
        assert server.metric("distribution_total") == 0
        server.predict(ROWS)
        wait_for(lambda: server.metric("distribution_batches_total", version="2"))
        scrape = server.client.get("/metrics").text
    assert sum_of(scrape, "batch_squared_rows_total") == len(ROWS) ** 2
    for version in "12":
        assert bins(scrape, "distribution_total", version=version, name="x") == X_BINS
        assert bins(scrape, "distribution_total", version=version, name="outputs.y") == Y_BINS
        assert list(bins(scrape, "distribution_baseline", version=version, name="x").values()) == [0.4, 0.2, 0.2, 0.2]
        assert sum_of(scrape, "distribution_baseline_rows", version=version) == 1000
        assert sum_of(scrape, "distribution_squared_rows_total", version=version) == len(ROWS) ** 2
        halves = [sum_of(scrape, f"prediction_{half}_total", version=version) for half in ("positive", "negative")]
        assert halves == pytest.approx([6, 2e30])


def record(metrics, version, edges):
    recorded = metrics.of_version("m", version, manifest(edges))
    recorded.set_live("CPU", 1)
    recorded.record_batch(Batch(2, {"x": np.zeros(2, np.float32)}, [2], [0]), [], [np.array([np.nan, -1.0])])
    return recorded


def test_versions_with_ever_new_edges_take_the_same_room_and_show_only_their_own_bins():
    metrics, sizes = Metrics(store := CellStore()), []
    live = record(metrics, "0", (1, 2))
    for number in range(3, 20):
        old, live = live, record(metrics, str(number), (1, number))
        old.set_gone()
        del old
        expected = {"00: below 1": 2, f"01: 1 to {number}": 0, f"02: {number} or more": 0, "missing": 0}
        assert bins(metrics.scrape().decode(), "distribution_total", name="x") == expected
        sizes.append(len(list(store.own)))
    assert len(set(sizes)) == 1


@pytest.mark.parametrize(("edges", "rows"), [((1, 2), 4), ((1, 3), 2)])
def test_a_version_that_loads_again_keeps_its_counts_only_if_it_has_the_same_bins(edges, rows):
    metrics = Metrics(CellStore())
    record(metrics, "7", (1, 2))
    record(metrics, "7", edges)
    assert sum_of(metrics.scrape().decode(), "distribution_total", name="x") == rows


def test_a_version_that_loads_again_without_a_baseline_shows_no_bins():
    metrics = Metrics(CellStore())
    live = [record(metrics, version, (1, 2)) for version in "78"]
    live.append(metrics.of_version("m", "8", msgspec.structs.replace(manifest(), baseline=msgspec.UNSET)))
    scrape = metrics.scrape().decode()
    assert [len(bins(scrape, "distribution_baseline", version=version, name="x")) for version in "78"] == [4, 0]


def test_a_scrape_adds_up_the_workers_counts_but_not_their_baselines():
    descriptors = [os.memfd_create("metrics") for _ in range(3)]
    for descriptor in descriptors:
        os.ftruncate(descriptor, REGION_BYTES)
    workers = [Metrics(CellStore(descriptors, own)) for own in range(3)]
    for descriptor, metrics in zip(descriptors, workers, strict=True):
        os.close(descriptor)
        record(metrics, "7", (1, 2))
    scrape = workers[0].scrape().decode()
    assert list(bins(scrape, "distribution_total", name="x").values()) == [6, 0, 0, 0]
    assert list(bins(scrape, "distribution_baseline", name="x").values()) == [0.4, 0.2, 0.2, 0.2]


@pytest.mark.parametrize("versions", [1, 5])
def test_counting_takes_a_hundredth_of_a_busy_workers_time_and_all_of_an_idle_ones_batches(versions):
    def counted(every_s):
        peers, found = WeakSet(), 0
        budgets = [SamplingBudget(peers, 0) for _ in range(versions)]
        for now in np.arange(0, 1000, every_s).tolist():
            for budget in budgets:
                if now >= budget.next_at:
                    budget.spend(0.001, now)
                    found += 1
        return found

    assert counted(every_s=0.02) * 0.001 == pytest.approx(10, rel=0.05)
    assert counted(every_s=1) == 1000 * versions


@pytest.mark.parametrize("damage", [{"edges": [2, 1]}, {"edges": []}, {"shares": [1]}, {"missing": 2}])
def test_a_damaged_baseline_is_refused_with_its_place(tmp_path, damage):
    stored = json.loads(encode_manifest(manifest()))
    stored["baseline"]["distributions"]["x"] |= damage
    with pytest.raises(rawserve.ModelError, match=r"baseline\.distributions"):
        rawserve.load(save_graph(tmp_path / "m.onnx", GRAPH, json.dumps(stored)))


def test_inspect_shows_the_baseline_and_how_far_the_scores_moved(command, tmp_path):
    old = save_graph(tmp_path / "old.onnx", GRAPH, manifest(scores=tuple(range(-90, 10))))
    new = save_graph(tmp_path / "new.onnx", GRAPH, manifest(scores=tuple(range(-50, 50))))
    shown = command("inspect", old)[1]
    assert "baseline, from 1,000 rows" in shown
    assert "below 1: 50%, 1 to 2.5: 25%, 2.5 or more: 25%; missing in 20.0% of the rows" in shown
    status, text, _ = command("inspect", new, "--against", old)
    assert (status, '"outputs.y" has PSI 0.88' in text, "from -80 / -40 / 0 to -40 / 0 / 40" in text) == (0, True, True)
    (shift,) = json.loads(command("inspect", new, "--against", old, "--json")[1])["scores"]
    assert shift["psi"] == pytest.approx((0.5 - 0.9) * np.log(0.5 / 0.9) + (0.5 - 0.1) * np.log(0.5 / 0.1))
    plain = save_graph(tmp_path / "plain.onnx", GRAPH)
    assert "baseline: none" in command("inspect", plain)[1]
    assert f"since {plain} has no baseline" in command("inspect", new, "--against", plain)[1]


def test_scores_of_another_meaning_are_not_compared():
    old, new = (
        msgspec.structs.replace(manifest(scores=(0.5,)), label=Label(column="c", task="binary", classes=classes))
        for classes in (("no", "yes"), ("yes", "no"))
    )
    assert [len(score_shifts(old, each)) for each in (old, new)] == [1, 0]
