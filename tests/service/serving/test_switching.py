"""What is put in service for the files that are there. Version N multiplies by N."""

import asyncio

import pytest

from rawserve.artifact.devices import choose_device
from rawserve.serving.metrics.collector import Metrics
from rawserve.serving.metrics.store import CellStore
from rawserve.serving.repository import version_loader
from rawserve.serving.repository.registry import Registry
from rawserve.serving.repository.reloading import Reloader
from rawserve.settings import Settings
from tests.graphs import save_graph, save_rollout, scaled


@pytest.fixture
def registry(tmp_path):
    return Registry(Settings(path=tmp_path, threads=1), Metrics(CellStore()))


@pytest.fixture
def folder(tmp_path):
    for number in (9, 10):
        save_graph(tmp_path / f"m/{number}/model.onnx", scaled(number))
    return tmp_path / "m"


@pytest.fixture
def reload(folder, registry):
    """Starts on version 9 alone. Gives a function that writes a rollout file and has it followed."""
    save_rollout(folder, "traffic = { 9 = 1 }")
    with asyncio.Runner() as runner:
        reloader = Reloader(registry, choose_device("cpu"))
        runner.run(reloader.start())

        def follow(text):
            save_rollout(folder, text)
            runner.run(reloader.poll(is_asked=True))

        yield follow


def test_of_versions_with_equal_shares_the_lowest_number_leads(registry, reload):
    reload("traffic = { 10 = 1, 9 = 1 }")
    assert (registry.find("m").version, list(registry.versions["m"])) == ("9", ["9", "10"])


def test_version_that_takes_traffic_keeps_its_share_as_the_shadow(registry, reload):
    reload("traffic = { 9 = 3, 10 = 1 }\nshadow = 10")
    assert registry.rollouts["m"].shares == {"9": 0.75, "10": 0.25}


def test_shadow_starts_and_stops_although_no_version_or_share_changes(registry, reload):
    for line, shadow in [("", None), ("shadow = 10", "10"), ("", None)]:
        reload("traffic = { 9 = 1, 10 = 0 }\n" + line)
        assert registry.rollouts["m"].shadow == shadow


def test_file_that_is_replaced_while_it_loads_is_served_only_as_it_is_afterwards(folder, registry, reload, monkeypatch):
    open_warm = version_loader.open_warm

    def open_and_replace(*arguments):
        model = open_warm(*arguments)
        save_graph(folder / "10/model.onnx", scaled(100))
        return model

    with monkeypatch.context() as patch:
        patch.setattr(version_loader, "open_warm", open_and_replace)
        reload("traffic = { 10 = 1 }")
    assert registry.find("m").model.predict({"x": 1}) == [9]
    reload("traffic = { 10 = 1 }")
    assert registry.find("m").model.predict({"x": 1}) == [100]
