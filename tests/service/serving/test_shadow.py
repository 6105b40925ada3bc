"""Version 1 multiplies by 1, and version 2 is its shadow."""

import asyncio
import gzip
import json
import sys
from contextlib import contextmanager
from time import monotonic
from unittest.mock import patch

import pytest

import rawserve
from rawserve.server.settings import Settings
from rawserve.serving.metric_store import CellStore
from rawserve.serving.metrics import Metrics
from rawserve.serving.registry import Registry
from rawserve.serving.rollout import Rollout
from rawserve.serving.shadow import Shadow
from rawserve.serving.spare_time import SpareTime
from tests.graphs import FOR_EVER, ROOT, SLOW, TABLE, save_graph, save_rollout, scaled
from tests.server import serve, wait_for

AS_FLOAT = "g (int64[B] id) => (float[B] y) { y = Cast<to = 1>(id) }"


@contextmanager
def shadowed(folder, shadow, *flags, live=None):
    save_graph(folder / "m/1/model.onnx", live or scaled(1))
    save_graph(folder / "m/2/model.onnx", shadow)
    save_rollout(folder / "m", "traffic = { 1 = 1 }\nshadow = 2")
    with serve(folder, "--device", "cpu", *flags) as server:
        yield server


def settled(server, rows):
    """What became of so many rows, once all are accounted for."""

    def counts():
        found = {each: server.metric("shadow_skipped_total", reason=each) for each in ("busy", "refused", "failed")}
        found["scored"] = server.metric("prediction_count", version="2")
        return sum(found.values()) == rows and {name: count for name, count in found.items() if count}

    return wait_for(counts)


def test_shadow_scores_every_form_of_request_and_is_in_none_of_the_models_counts(tmp_path):
    tensor = {"name": "x", "shape": [2], "datatype": "FP32", "data": [1, 2]}
    ranked = {"instances": [{"x": x} for x in range(20)], "parameters": {"top_k": 1}}
    padded = json.dumps({"x": 5}).encode() + b" " * 300_000
    with shadowed(tmp_path, scaled(3), "--max-batch-rows", 8) as server:
        post = server.client.post
        assert post("/v2/models/m/infer", json={"inputs": [tensor]}).json()["outputs"][0]["data"] == [1, 2]
        assert post("/v1/models/m:predict", json={"inputs": [-4]}).json() == {"outputs": [-4]}
        assert post("/predict", json=ranked).json()["predictions"] == [19]
        assert post("/predict", content=gzip.compress(padded), headers={"content-encoding": "gzip"}).is_success
        assert server.predict([]) == []
        assert server.predict([{"x": 100}], "/models/m/versions/1/predict") == [100]
        assert post("/predict", json={"x": "a"}).status_code == 400
        assert settled(server, 24) == {"scored": 24}
        assert server.metric("prediction_sum", version="2") == 3 * (3 - 4 + 190 + 5)
        assert server.metric("shadow_difference_count", version="2", output="y") == 24
        assert server.metric("shadow_difference_sum", version="2", output="y") == 2 * (3 + 4 + 190 + 5)
        assert server.metric("version_requests_total", version="2") == 0
        assert server.metric("feature_values_total") == server.metric("batch_rows_sum") == 25
        assert server.predict([{"x": 1}], "/models/m/versions/2/predict") == [3]


def test_rows_that_a_shadow_with_other_features_refuses_are_counted_and_not_quoted(tmp_path):
    with shadowed(tmp_path, TABLE, live="g (string[B] id) => (string[B] y) { y = Identity(id) }") as server:
        assert server.predict([{"id": "secret"}, {"id": "1"}]) == ["secret", "1"]
        assert server.predict([{"id": "1"}]) == ["1"]
        assert settled(server, 3) == {"refused": 2, "scored": 1}
        assert server.metric("requests_total") == server.metric("requests_total", status="200") == 2
        assert "the shadow, m version 2, refused a request" in server.log
        assert "secret" not in server.log


@pytest.mark.parametrize(("live", "shadow", "name"), [(AS_FLOAT, TABLE, "id"), (scaled(1), ROOT, "x")])
def test_request_on_which_the_shadow_fails_costs_the_others_nothing(tmp_path, live, shadow, name):
    with shadowed(tmp_path, shadow, live=live) as server:
        values = [1, 1, -9, 1, 1]
        assert [server.predict([{name: value}])[0] for value in values] == values
        assert settled(server, 5) == {"failed": 1, "scored": 4}


def test_shadow_that_hangs_takes_nothing_from_clients_and_holds_a_bounded_amount(tmp_path):
    live = "g (int64[B] steps) => (int64[B] same) { same = Identity(steps) }"
    with shadowed(tmp_path, SLOW, "--stuck-s", 0.2, "--drain-s", 0, live=live) as server:
        assert server.predict([{"steps": FOR_EVER}]) == [FOR_EVER]
        body = b'{"steps": 1}' + b" " * 2**20
        for _ in range(70):
            assert server.client.post("/predict", content=body).json()["predictions"] == [1]
        assert server.metric("shadow_skipped_total", reason="busy") >= 6
        wait_for(lambda: "the shadow, m version 2, is stuck" in server.log)
        assert server.is_ready()
        server.process.terminate()
        assert server.process.wait(30) == 0


def test_batch_that_outlasts_a_tick_leaves_no_spare_time(plain_folder):
    async def scenario():
        model, registry = (
            rawserve.load(plain_folder / "root.onnx", device="cpu"),
            Registry(Settings().policy(), Metrics(CellStore())),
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
