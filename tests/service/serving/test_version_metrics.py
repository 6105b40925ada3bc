import os

import pytest

import rawserve
from rawserve.serving.metrics.collector import Metrics, clear_gauges
from rawserve.serving.metrics.store import REGION_BYTES, CellStore
from tests.server import sum_of


@pytest.fixture
def manifest(plain_folder):
    return rawserve.load(plain_folder / "root.onnx", device="cpu").manifest


def refuse_one(metrics, version, manifest):
    recorded = metrics.of_version("m", version, manifest)
    recorded.set_live("CPU", 1)
    recorded.record_refusal(413, 0.1)
    return recorded


def test_any_number_of_versions_takes_the_same_room_and_none_inherits_a_count(manifest):
    metrics, sizes = Metrics(store := CellStore()), []
    live = refuse_one(metrics, "0", manifest)
    for number in range(1, 30):
        old, live = live, refuse_one(metrics, "9" * (number % 17) + str(number), manifest)
        old.set_gone()
        del old
        scrape = metrics.scrape().decode()
        assert (sum_of(scrape, "version_requests_total"), sum_of(scrape, "requests_total")) == (1, number + 1)
        sizes.append(len(list(store.own)))
    assert len(set(sizes)) == 1


def test_counts_of_a_version_add_up_over_workers_and_outlive_one(manifest, tmp_path):
    with (tmp_path / "0").open("w+b") as first, (tmp_path / "1").open("w+b") as second:
        files = [first.fileno(), second.fileno()]
        for file in files:
            os.ftruncate(file, REGION_BYTES)
        one, other = Metrics(CellStore(files, 0)), Metrics(CellStore(files, 1))
        held = [refuse_one(one, "6", manifest), refuse_one(one, "7", manifest), refuse_one(other, "7", manifest)]
        clear_gauges(CellStore(files).regions[0])
        assert sum_of(other.scrape().decode(), "version_requests_total") == 2
        held.append(refuse_one(Metrics(CellStore(files, 0)), "7", manifest))
        assert sum_of(other.scrape().decode(), "version_requests_total", version="7") == 3
