import asyncio
import shutil
import weakref

import pytest

from rawserve.artifact.devices import choose_device
from rawserve.artifact.manifest import Manifest, Output, Probe
from rawserve.serving.metrics.collector import Metrics
from rawserve.serving.metrics.store import CellStore
from rawserve.serving.repository.registry import Registry
from rawserve.serving.repository.reloading import Reloader
from rawserve.settings import Settings
from rawserve.signature.features import Number
from tests.graphs import graph_bytes, save_graph, scaled
from tests.server import serve, wait_for

TRIPLING = Manifest(
    features=(Number(name="x", tensor="x"),),
    outputs=(Output(name="y", tensor="y", dtype="float32"),),
    probe=Probe(rows=[{"x": 1}], outputs={"y": [3]}),
)


def ask(server, path="/predict"):
    reply = server.client.post(path, json={"x": 1})
    assert reply.status_code == 200, reply.text
    return reply.json()["version"], *reply.json()["predictions"]


def test_versions_take_over_only_when_whole_and_right_and_roll_back(tmp_path):
    save_graph(tmp_path / "m/1/model.onnx", scaled(1))
    with serve(tmp_path, "--poll-s", 0.02) as server:

        def wait_for_failures(count):
            wait_for(lambda: ask(server) and server.metric("model_loads_total", result="failure") == count)

        whole = graph_bytes(scaled(2))
        # The file appears with its first bytes, since a poll that met it empty would count a failure of its own.
        (tmp_path / ".2").mkdir()
        (tmp_path / ".2/model.onnx").write_bytes(whole[:40])
        (tmp_path / ".2").rename(tmp_path / "m/2")
        with (tmp_path / "m/2/model.onnx").open("ab", buffering=0) as file:
            wait_for_failures(1)
            assert ask(server) == ("1", 1)
            file.write(whole[40:])
        wait_for(lambda: ask(server) == ("2", 2))

        save_graph(tmp_path / "m/10/model.onnx", scaled(4), TRIPLING)
        wait_for_failures(2)
        assert ask(server) == ("2", 2)
        save_graph(tmp_path / "m/10/model.onnx", scaled(3), TRIPLING)
        wait_for(lambda: ask(server) == ("10", 3))

        shutil.rmtree(tmp_path / "m/10")
        wait_for(lambda: ask(server) == ("2", 2))
        assert server.metric("model_loads_total", result="failure") == server.log.count("cannot load") == 2
        assert server.metric("model_info") == server.metric("model_info", version="2") == 1
        assert ask(server, "/models/m/versions/2/predict") == ("2", 2)
        assert server.client.post("/models/m/versions/1/predict", json={"x": 1}).status_code == 404


def test_kubernetes_symlink_swap_reloads(tmp_path):
    def publish(folder, factor):
        save_graph(tmp_path / folder / "m.onnx", scaled(factor))
        (tmp_path / "..next").symlink_to(folder)
        (tmp_path / "..next").replace(tmp_path / "..data")

    publish("..one", 1)
    (tmp_path / "m.onnx").symlink_to("..data/m.onnx")
    with serve(tmp_path, "--poll-s", 0.02) as server:
        publish("..two", 2)
        shutil.rmtree(tmp_path / "..one")
        wait_for(lambda: ask(server)[1] == 2)


@pytest.fixture
def watched():
    """Starts a loader on a path. Gives the registry, and a function that polls and returns each model's answer to 1."""
    with asyncio.Runner() as runner:

        def start(path):
            registry = Registry(Settings(path=path, threads=1), Metrics(CellStore()))
            loader = Reloader(registry, choose_device("cpu"))
            runner.run(loader.start())

            def poll(times=2):
                for _ in range(times):
                    runner.run(loader.poll())
                return {name: served.model.predict({"x": 1})[0] for name, served in registry.leads.items()}

            return registry, poll

        yield start


def test_lone_file_reloads_when_replaced_and_survives_removal_and_damage(watched, tmp_path):
    registry, poll = watched(path := save_graph(tmp_path / "m.onnx", scaled(1)))
    first = registry.leads["m"].version
    path.unlink()
    assert poll(5) == {"m": 1}
    path.write_text("damaged")
    assert poll() == {"m": 1}
    save_graph(path, scaled(2))
    assert poll() == {"m": 2}
    assert registry.leads["m"].version != first


def test_serving_version_that_is_overwritten_badly_does_not_roll_back(watched, tmp_path):
    for version in (1, 2):
        path = save_graph(tmp_path / f"m/{version}/model.onnx", scaled(version))
    _, poll = watched(tmp_path)
    path.write_text("damaged")
    assert poll(4) == {"m": 2}


def test_highest_version_that_loads_serves_from_the_start_and_a_misnamed_one_is_reported(watched, tmp_path, caplog):
    for version in ("1", "9", "10", "latest"):
        save_graph(tmp_path / f"m/{version}/model.onnx", scaled(len(version) + 10 * (version == "9")))
    (tmp_path / "m/10/model.onnx").write_text("damaged")
    assert watched(tmp_path)[1]() == {"m": 11}
    assert caplog.text.count("is ignored") == caplog.text.count("latest/model.onnx is ignored") == 1


def test_models_come_and_go_and_a_broken_newcomer_changes_nothing(watched, tmp_path):
    save_graph(tmp_path / "a.onnx", scaled(1))
    registry, poll = watched(tmp_path)
    (tmp_path / "b.onnx").write_text("damaged")
    assert (poll(), registry.resolve(None)) == ({"a": 1}, "a")
    save_graph(tmp_path / "b.onnx", scaled(2))
    assert poll() == {"a": 1, "b": 2}
    (tmp_path / "a.onnx").unlink()
    assert (poll(1), poll(2), registry.resolve(None)) == ({"a": 1, "b": 2}, {"b": 2}, "b")


def test_plain_file_that_cannot_run_does_not_displace_one_that_can(watched, tmp_path):
    _, poll = watched(save_graph(tmp_path / "m.onnx", scaled(1)))
    save_graph(tmp_path / "m.onnx", "g (float[B] x) => (float[N] y) <int64[2] to = {7, -1}> { y = Reshape(x, to) }")
    assert poll() == {"m": 1}


def test_replaced_versions_are_freed(watched, tmp_path):
    registry, poll = watched(save_graph(tmp_path / "m.onnx", scaled(0)))
    replaced = []
    for factor in range(1, 5):
        replaced.append(weakref.ref(registry.leads["m"].model))
        save_graph(tmp_path / "m.onnx", scaled(factor))
        assert poll() == {"m": factor}
    wait_for(lambda: not any(model() for model in replaced))
