"""Version 1 of each model answers the clients, and version 2 is its shadow."""

import asyncio
import gzip
import json
import sys
from functools import partial
from time import monotonic
from unittest.mock import patch

import pytest

import rawserve
from rawserve.serving.batching.spare_time import SpareTime
from rawserve.serving.metrics.collector import Metrics
from rawserve.serving.metrics.store import CellStore
from rawserve.serving.observers.shadow import Shadow
from rawserve.serving.repository.registry import Registry
from rawserve.serving.repository.rollout import Rollout
from rawserve.settings import Settings
from tests.graphs import FOR_EVER, ROOT, SLOW, TABLE, save_graph, save_rollout, scaled
from tests.server import serve, sum_of, wait_for
from tests.wire import post

AS_FLOAT = "g (int64[B] id) => (float[B] y) { y = Cast<to = 1>(id) }"
AS_STRING = "g (string[B] id) => (string[B] y) { y = Identity(id) }"


def save_pair(folder, live, shadow):
    save_graph(folder / "1/model.onnx", live)
    save_graph(folder / "2/model.onnx", shadow)
    save_rollout(folder, "traffic = { 1 = 1 }\nshadow = 2")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """Each test has a model of its own."""
    folder = tmp_path_factory.mktemp("shadowed")
    save_pair(folder / "m", scaled(1), scaled(3))
    save_pair(folder / "refusing", AS_STRING, TABLE)
    save_pair(folder / "failing", AS_FLOAT, TABLE)
    save_pair(folder / "infinite", scaled(1), ROOT)
    with serve(folder, "--device=cpu", "--default-model=m", "--max-batch-rows=8") as server:
        yield server


def settled(server, model, rows):
    """What became of so many rows, once all are accounted for."""

    def counts():
        total = partial(sum_of, server.client.get("/metrics").text, model=model)
        found = {each: total("shadow_skipped_total", reason=each) for each in ("busy", "refused", "failed")}
        found["scored"] = total("prediction_count", version="2")
        return sum(found.values()) == rows and {name: count for name, count in found.items() if count}

    return wait_for(counts)


def test_shadow_scores_every_form_of_request_and_is_in_none_of_the_models_counts(server):
    """Each request is scored before the next is sent, since a shadow that is behind may skip one."""
    tensor = {"name": "x", "shape": [2], "datatype": "FP32", "data": [1, 2]}
    ranked = {"instances": [{"x": x} for x in range(20)], "parameters": {"top_k": 1}}
    padded = json.dumps({"x": 5}).encode() + b" " * 300_000
    send, metric = server.client.post, partial(server.metric, model="m")
    assert server.predict([]) == []
    assert server.predict([{"x": 100}], "/models/m/versions/1/predict") == [100]
    assert send("/predict", json={"x": "a"}).status_code == 400
    assert send("/v2/models/m/infer", json={"inputs": [tensor]}).json()["outputs"][0]["data"] == [1, 2]
    assert settled(server, "m", 2) == {"scored": 2}
    assert send("/v1/models/m:predict", json={"inputs": [-4]}).json() == {"outputs": [-4]}
    assert settled(server, "m", 3) == {"scored": 3}
    assert send("/predict", json=ranked).json()["predictions"] == [19]
    assert settled(server, "m", 23) == {"scored": 23}
    assert send("/predict", content=gzip.compress(padded), headers={"content-encoding": "gzip"}).is_success
    assert settled(server, "m", 24) == {"scored": 24}
    assert metric("prediction_sum", version="2") == 3 * (3 - 4 + 190 + 5)
    assert metric("shadow_difference_count", version="2", output="y") == 24
    assert metric("shadow_difference_sum", version="2", output="y") == 2 * (3 + 4 + 190 + 5)
    assert metric("version_requests_total", version="2") == 0
    assert metric("feature_values_total") == metric("batch_rows_sum") == 25
    assert server.predict([{"x": 1}], "/models/m/versions/2/predict") == [3]


def test_rows_that_a_shadow_with_other_features_refuses_are_counted_and_not_quoted(server):
    path, metric = "/models/refusing/predict", partial(server.metric, model="refusing")
    assert server.predict([{"id": "secret"}, {"id": "1"}], path) == ["secret", "1"]
    assert server.predict([{"id": "1"}], path) == ["1"]
    assert settled(server, "refusing", 3) == {"refused": 2, "scored": 1}
    assert metric("requests_total") == metric("requests_total", status="200") == 2
    assert "the shadow, refusing version 2, refused a request" in server.log
    assert "secret" not in server.log


@pytest.mark.parametrize(("model", "name"), [("failing", "id"), ("infinite", "x")])
def test_request_on_which_the_shadow_fails_costs_the_others_nothing(server, connect, model, name):
    values = [1, 1, -9, 1, 1]
    wire = connect(server, b"".join(post({name: value}, f"/models/{model}/predict") for value in values))
    assert [wire.read().json()["predictions"][0] for _ in values] == values
    assert settled(server, model, 5) == {"failed": 1, "scored": 4}


def test_shadow_that_hangs_takes_nothing_from_clients_and_holds_a_bounded_amount(tmp_path):
    save_pair(tmp_path / "m", "g (int64[B] steps) => (int64[B] same) { same = Identity(steps) }", SLOW)
    with serve(tmp_path, "--device=cpu", "--stuck-s=0.2", "--drain-s=0") as server:
        assert server.predict([{"steps": FOR_EVER}]) == [FOR_EVER]
        wait_for(lambda: "the shadow, m version 2, is stuck" in server.log)
        body = b'{"steps": 1}' + b" " * 2**20
        for _ in range(40):
            assert server.client.post("/predict", content=body).json()["predictions"] == [1]
        assert server.metric("shadow_skipped_total", reason="busy") >= 8
        assert server.is_ready()
        server.stop()


def test_batch_that_outlasts_a_tick_leaves_no_spare_time(plain_folder):
    async def scenario():
        model, registry = (
            rawserve.load(plain_folder / "root.onnx", device="cpu"),
            Registry(Settings(), Metrics(CellStore())),
        )
        registry.deploy("m", {"1": model, "2": model}, Rollout({"1": 1, "2": 0}, "2"))
        registry.tick(now := monotonic())
        registry.find("m").batcher.running_since = now
        with patch.object(Shadow, "work") as work:
            registry.tick(now + 1)
        assert work.call_args.args[0] == pytest.approx(0.02)

    asyncio.run(scenario())


@pytest.mark.parametrize(("busy", "expected"), [([], 0.072), ([(0, 0.02), (0.01, 0.04)], 0.032), ([(0, 0.08)], 0.002)])
def test_spare_time_is_what_requests_leave_beyond_a_margin(monkeypatch, busy, expected):
    monkeypatch.setattr(sys.modules[SpareTime.__module__], "thread_time", lambda: 0)
    spare = SpareTime(0)
    for since, until in busy:
        spare.note_busy(since, until)
    assert spare.settle(0.1) == pytest.approx(expected)
