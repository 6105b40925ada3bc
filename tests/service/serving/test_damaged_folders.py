"""What a real process does when its folder of models cannot be read, or holds the unexpected."""

import os
import shutil
import signal
import sys
from itertools import count

import pytest

from rawserve.serving.repository.attempts import LoadRetries
from tests.graphs import graph_bytes, save_graph, scaled
from tests.server import UNPRIVILEGED, serve, wait_for

COLD = "g (int64[B] x) => (float[B] y) <float[2] t = {5, 7}, int64 nine = {9}> { at = Sub(x, nine) y = Gather(t, at) }"
# Fails in the place that $FAULT names, while the file $SWITCH exists.
FAULTY = """
import os, pkgutil
from rawserve.cli.commands import main
owner, _, name = os.environ["FAULT"].rpartition(".")
owner = pkgutil.resolve_name(owner)
real = getattr(owner, name)
def faulty(*arguments, **options):
    if os.path.exists(os.environ["SWITCH"]):
        raise MemoryError
    return real(*arguments, **options)
setattr(owner, name, faulty)
main()
"""


def version(server, model="m"):
    return server.client.post(f"/models/{model}/predict", json={"x": 9}).json().get("version")


def failures(server, model="m"):
    return server.metric("model_loads_total", model=model, result="failure")


def wait_for_polls(server, folder):
    """By having another model come and go, which takes five."""
    save_graph(folder / "tick.onnx", scaled(1))
    wait_for(lambda: version(server, "tick"))
    (folder / "tick.onnx").unlink()
    wait_for(lambda: not version(server, "tick"))


@pytest.fixture
def models(tmp_path):
    for number in (1, 2):
        save_graph(tmp_path / f"models/m/{number}/model.onnx", scaled(number))
    save_graph(tmp_path / "models/other.onnx", scaled(1))
    return tmp_path / "models"


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    save_graph((folder := tmp_path_factory.mktemp("damaged")) / "other.onnx", scaled(1))
    with serve(folder, "--poll-s=0.02", command=UNPRIVILEGED) as server:
        yield server, folder, count()


@pytest.fixture
def served(shared, models):
    """The module's server, and the folder of a new model there, which serves the second of its two versions."""
    server, folder, numbers = shared
    own = (models / "m").rename(folder / f"m{next(numbers)}")
    wait_for(lambda: version(server, own.name) == "2")
    yield server, own
    own.rename(models / "m")
    wait_for(lambda: not version(server, own.name))


@pytest.mark.parametrize("hidden", ["2/model.onnx", "2", ".", ".."], ids=["file", "version", "model", "all models"])
def test_what_cannot_be_read_goes_on_serving_and_is_one_failure_with_its_cause(served, hidden):
    server, own = served
    path, denials = (own / hidden).resolve(), server.log.count("Permission denied")
    mode = path.stat().st_mode
    path.chmod(0)
    try:
        wait_for(lambda: version(server, own.name) != "2" or failures(server, own.name))
        if hidden != "..":
            wait_for_polls(server, own.parent)
        assert (version(server, own.name), failures(server, own.name)) == ("2", 1)
        assert server.log.count("Permission denied") == denials + 1
    finally:
        path.chmod(mode)
    save_graph(own / "3/model.onnx", scaled(3))
    wait_for(lambda: version(server, own.name) == "3")


def test_odd_files_are_passed_over_and_reloading_goes_on(served):
    server, own = served
    (own.parent / os.fsdecode(b"caf\xe9.onnx")).write_bytes(graph_bytes(scaled(1)))
    save_graph(own.parent / os.fsdecode(b"\xff/1/model.onnx"), scaled(1))
    (own / "8").mkdir()
    os.mkfifo(own / "8/model.onnx")
    (own / "9").symlink_to("9")
    wait_for(lambda: server.log.count("with a NAME in UTF-8") == 2 and failures(server, own.name))
    save_graph(own / "3/model.onnx", scaled(3))
    wait_for(lambda: version(server, own.name) == "3")


def faulty_server(models, place):
    switch = models.parent / "switch"
    env = {"FAULT": place, "SWITCH": str(switch)}
    return serve(models, "--poll-s=0.02", command=[sys.executable, "-c", FAULTY], env=env), switch


def test_poll_that_fails_in_any_way_is_counted_and_the_next_one_runs(models):
    starting, switch = faulty_server(models, "rawserve.serving.repository.reloading.scan")
    with starting as server:
        switch.touch()
        wait_for(lambda: server.metric("task_failures_total", task="models") > 2)
        assert server.log.count("checking the models failed") == 1
        save_graph(models / "m/3/model.onnx", scaled(3))
        switch.unlink()
        wait_for(lambda: version(server) == "3")


def test_load_that_failed_for_a_cause_that_passes_is_tried_again(models):
    starting, switch = faulty_server(models, "onnxruntime.SessionOptions")
    with starting as server:
        switch.touch()
        save_graph(models / "m/3/model.onnx", scaled(3))
        wait_for(lambda: failures(server) == 1)
        switch.unlink()
        wait_for(lambda: version(server) == "3")


def test_pause_between_tries_doubles_up_to_ten_minutes_and_only_a_new_cause_is_news():
    retries, tries, news = LoadRetries(), [], []
    for now in range(2300):
        if retries.is_due("file", now):
            tries.append(now)
            news.append(retries.note("file", "no memory" if now < 5 else "no permission", now))
    assert tries == [0, 1, 3, 7, 15, 31, 63, 127, 255, 511, 1023, 1623, 2223]
    assert [at for at, is_news in zip(tries, news, strict=True) if is_news] == [0, 7]


def test_readiness_may_need_every_model_that_was_there_at_the_start(models):
    (models / "other.onnx").write_text("damaged")
    with serve(models, "--poll-s=0.02", env={"RAWSERVE_REQUIRE_ALL_MODELS": "true"}, ready=False) as server:
        wait_for(lambda: "not ready" in server.log)
        assert "--require-all-models" in server.client.get("/readyz").text
        assert (server.is_ready(), server.client.get("/healthz").status_code, version(server)) == (False, 200, "2")
        save_graph(models / "other.onnx", scaled(1))
        wait_for(server.is_ready)
        (models / "later.onnx").write_text("damaged")
        wait_for(lambda: failures(server, "later"))
        assert server.is_ready()


def test_removal_rolls_back_even_to_a_version_that_refuses_made_up_values(served):
    server, own = served
    save_graph(own / "1/model.onnx", COLD)
    shutil.rmtree(own / "2")
    wait_for(lambda: version(server, own.name) == "1")


def test_last_model_that_serves_stays_when_only_a_broken_one_is_left(models):
    (models / "other.onnx").write_text("damaged")
    with serve(models, "--poll-s=0.02") as server:
        shutil.rmtree(models / "m")
        for times in range(2, 6):
            (models / "other.onnx").write_text("damaged" * times)
            wait_for(lambda times=times: failures(server, "other") >= times)
        assert version(server) == "2"


@pytest.mark.parametrize("workers", [1, 2])
def test_sighup_reloads_and_ends_nothing(models, workers):
    with serve(models, "--poll-s=0", "--workers", workers) as server:
        server.wait_for_workers(workers)
        save_graph(models / "m/3/model.onnx", scaled(3))
        (models / "other.onnx").unlink()
        server.process.send_signal(signal.SIGHUP)
        wait_for(lambda: server.is_ready() and server.log.count("serving m version 3") == workers)
        wait_for(lambda: server.log.count("other is dropped") == workers)
        assert server.metric("worker_restarts_total") == 0
