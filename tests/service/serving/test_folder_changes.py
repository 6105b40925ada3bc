"""Ordinary changes in the folder harm no service, and what is ignored is logged. Version N multiplies by N."""

import asyncio
import logging
import os
import shutil
import signal
import threading

import pytest

from rawserve import ModelError
from rawserve.artifact.devices import choose_device
from rawserve.serving.metrics.collector import Metrics
from rawserve.serving.metrics.store import CellStore
from rawserve.serving.repository import scanning, version_loader
from rawserve.serving.repository.journal import Journal
from rawserve.serving.repository.registry import Registry
from rawserve.serving.repository.reloading import Reloader
from rawserve.settings import Settings
from tests.graphs import save_graph, save_rollout, scaled
from tests.server import serve, wait_for

ENDLESS = """g (float[B] x) => (float[B] y) <bool go = {1}> {
  y = Loop("", go, x) <body = b (int64 turn, bool on, float[B] held) => (bool next, float[B] kept) {
    next = Identity(on)
    kept = Identity(held)
  }>
}"""


def add_versions(folder, *numbers):
    for number in numbers:
        save_graph(folder / f"{number}/model.onnx", scaled(number))


class Worker:
    """The part of a process that follows the folder."""

    def __init__(self, runner, path, journal, **settings):
        self.registry = Registry(Settings(path=path, threads=1, **settings), Metrics(CellStore()))
        self._runner, self._reloader = runner, Reloader(self.registry, choose_device("cpu"), journal)
        runner.run(self._reloader.start())

    def poll(self, times=3, is_asked=False):
        for _ in range(times):
            self._runner.run(self._reloader.poll(is_asked))
        return {name: served.model.predict({"x": 1})[0] for name, served in self.registry.leads.items()}


@pytest.fixture
def start(tmp_path_factory, tmp_path):
    """Starts workers on `tmp_path`, which share a journal."""
    with asyncio.Runner() as runner, (tmp_path_factory.mktemp("shared") / "journal").open("a+b") as file:
        yield lambda has_peers=False, **settings: Worker(
            runner, tmp_path, Journal(file.fileno(), has_peers), **settings
        )


@pytest.fixture
def held_loads(monkeypatch):
    """A file in a folder named 9 loads only once the event is set. Also gives the paths that have begun to load."""
    release, begun, open_warm = threading.Event(), [], version_loader.open_warm

    def open_late(path, *arguments):
        begun.append(path)
        if path.parent.name == "9":
            release.wait(60)
        return open_warm(path, *arguments)

    monkeypatch.setattr(version_loader, "open_warm", open_late)
    yield release, begun
    release.set()


def test_new_workers_keep_the_default_model_and_a_rollout_whose_file_is_gone(tmp_path):
    add_versions(tmp_path / "m", 1, 2, 3)
    save_rollout(tmp_path / "m", "traffic = { 2 = 1 }\nshadow = 3")
    with serve(tmp_path, "--workers=2", "--poll-s=0.05") as server:
        server.wait_for_workers(2)
        shutil.copytree(tmp_path / "m", tmp_path / ".copy").rename(tmp_path / "a-copy")
        (tmp_path / "m/rollout.toml").rename(tmp_path / "m/rollout.toml.old")
        wait_for(lambda: server.log.count("/predict stays with m") == server.log.count("it is gone") == 2)
        server.close_clients()
        for pid in server.worker_pids():
            os.kill(pid, signal.SIGKILL)
        server.wait_for_workers(4)
        server.client.headers["connection"] = "close"
        replies = [server.client.post("/predict", json={"x": 1}).json() for _ in range(20)]
        assert replies == [{"predictions": [2], "model": "m", "version": "2"}] * 20
        assert "rollout.toml.old is ignored" in server.log


@pytest.mark.parametrize("first", ["traffic = { 2 = 1 }", None])
@pytest.mark.parametrize("bad", ["traffic = { 1 = 1", "traffic = { 1 = 1, 6 = 1 }"])
def test_new_worker_serves_what_the_others_do_while_the_rollout_file_is_bad(start, tmp_path, first, bad):
    add_versions(tmp_path / "m", 1, 2)
    if first:
        save_rollout(tmp_path / "m", first)
    old = start()
    save_rollout(tmp_path / "m", bad)
    add_versions(tmp_path / "m", 3)
    assert old.poll() == start(has_peers=True).poll() == {"m": 2}


@pytest.mark.parametrize("harmed", ["m/2/model.onnx", "other.onnx"])
def test_new_worker_gives_up_if_it_cannot_load_what_the_others_serve(start, tmp_path, harmed):
    add_versions(tmp_path / "m", 1, 2)
    save_graph(tmp_path / "other.onnx", scaled(5))
    start()
    (tmp_path / harmed).write_text("damaged")
    for _ in range(2):
        with pytest.raises(ModelError, match="leaves that to the workers that have it"):
            start(has_peers=True)
    assert start().poll() == start(has_peers=True).poll() == ({"m": 1, "other": 5} if "/" in harmed else {"m": 2})


def test_rollout_ends_with_its_file_once_the_rejected_version_is_removed(start, tmp_path):
    add_versions(tmp_path / "m", 1, 2)
    save_rollout(tmp_path / "m", "traffic = { 1 = 1 }\nshadow = 2")
    worker = start()
    (tmp_path / "m/rollout.toml").unlink()
    assert worker.poll() == worker.poll(1, is_asked=True) == {"m": 1}
    shutil.rmtree(tmp_path / "m/2")
    assert worker.poll() == {"m": 1}
    add_versions(tmp_path / "m", 3)
    assert worker.poll() == {"m": 3}


def test_whatever_is_not_served_is_logged_once_and_nothing_else(start, tmp_path, caplog):
    caplog.set_level(logging.INFO)
    add_versions(tmp_path / "m", 3, 5)
    worker = start()
    files = ["m.onnx", "b.ONNX", "m/5/model.onnx.bak", "m/6/1/model.onnx", "m/05/model.onnx", "m/4/model.onnx"]
    files += ["notes.txt", "m/5/labels.txt", "m/7/model.pt", "m/Rollout.toml", ".hidden"]
    for name in files:
        save_graph(tmp_path / name, scaled(9))
    (tmp_path / "link.onnx").symlink_to("nowhere")
    assert worker.poll(4) == {"m": 5}
    named = [line.partition(" is ignored")[0] for line in caplog.messages if " is ignored" in line]
    expected = {*files, "link.onnx", "m/4", "m/6", "m/7"} - {".hidden", "m/4/model.onnx", "m/7/model.pt"}
    assert sorted(named) == sorted(str(tmp_path / name) for name in expected)


def test_only_versions_that_may_load_are_read(start, tmp_path, monkeypatch):
    add_versions(tmp_path / "m", *range(1, 61))
    read, find_data = [], scanning.find_data
    monkeypatch.setattr(scanning, "find_data", lambda path: read.append(path.parent.name) or find_data(path))
    worker = start()
    save_rollout(tmp_path / "m", "traffic = { 7 = 1 }")
    assert (worker.poll(), read) == ({"m": 7}, ["60", "7"])


@pytest.mark.parametrize("when", ["at the start", "when asked", "in polls"])
def test_highest_version_that_loads_is_found_below_many_that_do_not(start, tmp_path, when):
    add_versions(tmp_path / "m", 1)
    worker = None if when == "at the start" else start()
    add_versions(tmp_path / "m", *range(2, 14))
    for number in range(4, 14):
        (tmp_path / f"m/{number}/model.onnx").write_text("damaged")
    polls = {"at the start": 0, "when asked": 1, "in polls": 10}[when]
    assert (worker or start()).poll(polls, is_asked=when == "when asked") == {"m": 3}


def test_model_whose_load_never_ends_holds_up_neither_the_start_nor_a_rollback(tmp_path):
    save_graph(tmp_path / "a.onnx", ENDLESS)
    add_versions(tmp_path / "m", 1, 2)
    with serve(tmp_path, "--default-model=m", "--stuck-s=1", "--poll-s=0.05", "--drain-s=0") as server:
        assert "a.onnx: its load has taken over 1 s (--stuck-s)" in server.log
        assert server.metric("model_loads_total", model="a", result="failure") == 1
        shutil.rmtree(tmp_path / "m/2")
        wait_for(lambda: server.predict([{"x": 1}]) == [1])
        server.stop()


@pytest.mark.parametrize("rollout", [None, "traffic = { 9 = 1 }"])
def test_overdue_load_runs_once_and_serves_when_it_ends(start, tmp_path, held_loads, rollout):
    release, begun = held_loads
    add_versions(tmp_path / "m", 1)
    worker = start(stuck_s=0.5)
    add_versions(tmp_path / "m", 9)
    if rollout:
        save_rollout(tmp_path / "m", rollout)
    assert worker.poll(2, is_asked=True) == {"m": 1}
    release.set()
    wait_for(lambda: worker.poll(1) == {"m": 9})
    assert [path.parent.name for path in begun] == ["1", "9"]


def test_endless_load_is_stopped_when_its_file_goes(start, tmp_path):
    def is_loading():
        return any(thread.name == "rawserve-load" for thread in set(threading.enumerate()) - others)

    add_versions(tmp_path / "m", 1)
    worker, others = start(stuck_s=0.5), set(threading.enumerate())
    save_graph(tmp_path / "m/2/model.onnx", ENDLESS)
    assert (worker.poll(2), is_loading()) == ({"m": 1}, True)
    shutil.rmtree(tmp_path / "m/2")
    assert worker.poll() == {"m": 1}
    wait_for(lambda: not is_loading())


def test_start_with_nothing_else_to_serve_waits_longer_but_not_for_ever(start, tmp_path, held_loads, caplog):
    add_versions(tmp_path / "m", 9)
    with pytest.raises(ModelError, match="its load was stopped after"):
        start(stuck_s=0.01)
    caplog.clear()
    threading.Thread(target=lambda: wait_for(lambda: "waiting up to" in caplog.text) and held_loads[0].set()).start()
    assert start(stuck_s=0.5).poll(0) == {"m": 9}


def test_first_model_gets_predict_back_from_a_backup_that_stood_in(start, tmp_path):
    model = save_graph(tmp_path / "m.onnx", scaled(1))
    worker = start()
    shutil.copy(model, tmp_path / "backup.onnx")
    worker.poll()
    model.unlink()
    assert (worker.poll(5), worker.registry.resolve(None)) == ({"backup": 1}, "backup")
    save_graph(model, scaled(2))
    worker.poll()
    assert [each.registry.resolve(None) for each in (worker, start(has_peers=True))] == ["m", "m"]
