import gzip
import json
import socket
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from tests.graphs import ECHO, save_graph, scaled
from tests.server import serve, wait_for
from tests.service.held import Held, serve_held
from tests.wire import Wire, post


@pytest.fixture
def held(plain_folder, tmp_path):
    """Starts a server of the test's own."""
    return lambda *flags, path=plain_folder / "table.onnx": serve_held(tmp_path, path, *flags)


@pytest.fixture(scope="module")
def shared(plain_folder, tmp_path_factory):
    with serve_held(tmp_path_factory.mktemp("switches"), plain_folder / "table.onnx", "--max-queue-rows=8") as model:
        yield model


@pytest.fixture
def model(shared):
    """The module's server, which is idle again after each test."""
    with ExitStack() as stack:
        yield Held(shared.server, shared.switches, stack)
    for switch in shared.switches.iterdir():
        switch.unlink()
    wait_for(lambda: shared.server.client.post("/predict", json={"id": 0}).is_success)


def test_request_that_fails_inside_the_graph_fails_alone_in_few_retries(model):
    model.hold({"id": 0})
    ids = [0, 1, 2, 3, 0, 99, 1, 2]
    wires = [model.send({"id": id}) for id in ids]
    model.wait_for_queue(8)
    model.release()
    answers = [wire.read() for wire in wires]
    assert [answer.json().get("predictions") for answer in answers] == [None if id == 99 else [id * 10] for id in ids]
    assert answers[5].status == 500
    # The held run, the batch, one check of the session, and two halves at each of three levels.
    assert len(model.runs) == 1 + 1 + 1 + 6
    assert model.health() == [200, 200]


def test_stalled_model_sheds_the_excess_at_once(model):
    first = model.hold({"id": 0})
    queued = [model.send({"id": 1}) for _ in range(8)]
    model.wait_for_queue(8)
    # Only the headers are sent, so the refusal cannot have waited for the body.
    with Wire(model.server, post({"id": 2})[:-9]) as wire:
        refusal = wire.read()
    assert (refusal.status, refusal.headers["retry-after"]) == (503, "1")
    assert "--max-queue-rows" in refusal.json()["error"]
    assert {model.send({"id": 2}).read().status for _ in range(90)} == {503}
    assert model.health() == [200, 200]
    model.release()
    assert {wire.read().status for wire in [first, *queued]} == {200}
    assert model.runs == [[0], [1] * 8]


def test_stalled_model_never_runs_expired_work(held):
    with held("--timeout-ms", 3000) as model:
        wires = [model.hold({"id": 0}), *(model.send({"id": 1}) for _ in range(8))]
        assert {wire.read().status for wire in wires} == {504}
        model.release()
        assert model.server.predict([{"id": 3}]) == [30]
        assert (model.runs, model.server.metric("queue_rows")) == ([[0], [3]], 0)


def test_queue_is_bounded_by_values_too(held, tmp_path):
    with held("--max-queue-values", 100, path=save_graph(tmp_path / "echo.onnx", ECHO)) as model:
        model.hold({"id": 0, "word": ""})
        model.send({"id": 0, "word": "", "tags": [1] * 100})
        model.wait_for_queue(1)
        assert "--max-queue-values" in model.send({"id": 0, "word": ""}).read().json()["error"]


def test_client_that_leaves_costs_nothing_and_its_rows_never_run(model):
    left = model.server.metric("requests_total", status="499")
    running, queued = model.hold({"id": 0}), model.send({"id": 1})
    model.wait_for_queue(1)
    Wire(model.server, post({"id": 2})[:-2]).close()
    running.close()
    queued.close()
    wait_for(lambda: model.server.metric("requests_total", status="499") == left + 3)
    assert model.server.metric("queue_rows") == 0
    model.release()
    assert model.server.predict([{"id": 3}]) == [30]
    assert model.runs == [[0], [3]]


def test_large_requests_are_split_and_starve_no_one(held, tmp_path):
    def rows(id, count, values=0):
        return [{"id": id, "word": "", "tags": [1] * values}] * count

    flags = ["--max-batch-rows", 32, "--max-batch-values", 1000]
    with held(*flags, path=save_graph(tmp_path / "echo.onnx", ECHO)) as model:
        model.hold(rows(0, 1))
        requests, wires = [rows(1, 70), rows(2, 1, 5000), rows(3, 20), rows(4, 20)], []
        for at, request in enumerate(requests):
            wires.append(model.send(request))
            model.wait_for_queue(sum(map(len, requests[: at + 1])))
        model.release()
        for wire, request in zip(wires, requests, strict=True):
            answers = [(one["same_id"], one["total"]) for one in wire.read().json()["predictions"]]
            assert answers == [(row["id"], len(row["tags"])) for row in request]
        assert model.runs[1:] == [[1] * 32, [2], [3] * 20, [4] * 20, [1] * 32, [1] * 6]


def wait_for_failure(model, path):
    """The probe's error."""
    return wait_for(lambda: model.server.client.get(path).json().get("error"))


def test_broken_session_fails_readiness_then_liveness_and_may_recover(held):
    with held("--stuck-s", 0.5) as model:
        (model.switches / "break").touch()
        started = time.monotonic()
        assert model.send({"id": 1}).read().status == 503
        assert not model.server.is_ready()
        assert "is failing" in wait_for_failure(model, "/healthz")
        assert time.monotonic() - started >= 0.5
        (model.switches / "break").unlink()
        wait_for(lambda: model.health() == [200, 200])
        assert model.server.log.count("the device is lost") == 1


def test_run_that_hangs_fails_readiness_then_liveness(held):
    with held("--stuck-s", 0.2) as model:
        started = time.monotonic()
        model.hold({"id": 0})
        for path, seconds in {"/readyz": 0.2, "/healthz": 0.4}.items():
            assert f"has run for over {seconds} s" in wait_for_failure(model, path)
            assert time.monotonic() - started >= seconds
        assert wait_for(lambda: model.server.log.count("not ready: a batch of model")) == 1


def test_queued_request_finishes_on_the_version_that_checked_it(held, tmp_path):
    save_graph(tmp_path / "models/m/1/model.onnx", scaled(1))
    with held("--poll-s", 0.05, "--max-wait-ms", 60_000, path=tmp_path / "models") as model:
        queued = model.send({"x": 5})
        model.wait_for_queue(1)
        save_graph(tmp_path / "models/m/2/model.onnx", scaled(2, "renamed"))
        assert queued.read().json() == {"predictions": [5], "model": "m", "version": "1"}
        assert model.server.metric("model_info", version="2") == 1


def test_queue_is_bounded_in_bytes_however_well_the_bodies_compress(held, tmp_path):
    rows = [{"id": 0, "word": "a" * 250_000}] * 60
    request = post(gzip.compress(json.dumps(rows).encode()), "/predict", "content-encoding: gzip")
    with held(path=save_graph(tmp_path / "echo.onnx", ECHO.replace("Identity(word)", "Cast<to = 8>(id)"))) as model:
        model.hold({"id": 0, "word": ""})
        before = model.server.resident_bytes()
        wires = [model.stack.enter_context(Wire(model.server, request)) for _ in range(40)]
        wait_for(lambda: model.server.metric("queue_rows") / len(rows) + sum(map(Wire.has_reply, wires)) == len(wires))
        assert model.server.resident_bytes() - before < 400e6
        assert "--max-queue-bytes" in wires[-1].read().json()["error"]
        model.release()
        assert Counter(wire.read().status for wire in wires[:-1]) == {200: 9, 503: 30}


@pytest.mark.parametrize("place", ["run", "deliver"])
def test_lack_of_memory_is_a_503_for_that_batch_alone(model, place):
    (model.switches / f"no-memory-to-{place}").touch()
    refusal = model.send({"id": 1}).read()
    assert (refusal.status, refusal.headers["retry-after"]) == (503, "1")
    assert "out of memory" in refusal.json()["error"]
    (model.switches / f"no-memory-to-{place}").unlink()
    assert model.server.predict([{"id": 3}]) == [30]


def test_client_that_closes_only_its_own_side_waits_as_long_as_any_other(model):
    left = model.server.metric("requests_total", status="499")
    waiting, gone = model.hold({"id": 1}), model.send({"id": 2})
    waiting.socket.shutdown(socket.SHUT_WR)
    gone.close()
    wait_for(lambda: model.server.metric("requests_total", status="499") == left + 1)
    model.release()
    assert (waiting.read().json()["predictions"], waiting.is_closed()) == ([10], True)


def test_memory_that_a_burst_of_queued_requests_took_is_handed_back(held, tmp_path, connect):
    body = json.dumps({"id": 1, "word": "", "tags": [1] * 12_000}).encode()
    with held("--max-queue-values", 10**8, path=save_graph(tmp_path / "m.onnx", ECHO)) as model:
        server = model.server
        model.hold({"id": 0, "word": ""})
        before = server.resident_bytes()
        for _ in range(800):
            connect(server, post(body))
        model.wait_for_queue(800)
        assert server.resident_bytes() > before + 70e6
        model.release()
        wait_for(lambda: server.metric("requests_total", status="200") == 801)
        wait_for(lambda: server.resident_bytes() < before + 35e6)


def test_memory_that_large_bodies_took_on_other_threads_is_handed_back(tmp_path):
    row = json.dumps({"id": 1, "word": "", "tags": []}).encode()
    bodies = [gzip.compress(row.ljust(15_000_000))] * 4 + [gzip.compress(row.ljust(6_000_000))] * 8
    with serve(save_graph(tmp_path / "m.onnx", ECHO)) as server, ThreadPoolExecutor(4) as threads:

        def send(body):
            return server.client.post("/predict", content=body, headers={"content-encoding": "gzip"}).status_code

        before = server.resident_bytes()
        assert set(threads.map(send, bodies)) == {200}
        wait_for(lambda: server.resident_bytes() < before + 10e6)
