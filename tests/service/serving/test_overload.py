import gzip
import json
import socket
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial

import pytest

from tests.graphs import ECHO, save_graph, scaled
from tests.server import serve, wait_for
from tests.wire import Wire, post


class Held:
    """A server whose model can be held mid-run or broken, and which shows what reached the model."""

    def __init__(self, server, switches, stack):
        self.server, self.switches, self.stack = server, switches, stack
        (switches / "runs").write_text("")

    @property
    def runs(self):
        return [json.loads(line) for line in (self.switches / "runs").read_text().splitlines()]

    def send(self, document):
        return self.stack.enter_context(Wire(self.server, post(document)))

    def hold(self, row):
        """Returns the connection of the request that the model is now stuck on."""
        (self.switches / "hold").touch()
        before, wire = len(self.runs), self.send(row)
        wait_for(lambda: len(self.runs) > before)
        return wire

    def release(self):
        (self.switches / "hold").unlink()

    def wait_for_queue(self, rows):
        wait_for(lambda: self.server.metric("queue_rows") == rows)

    def health(self):
        return [self.server.client.get(path).status_code for path in ("/readyz", "/healthz")]


@pytest.fixture
def held(plain_folder, tmp_path):
    @contextmanager
    def start(*flags, path=plain_folder / "table.onnx"):
        command = [sys.executable, "-m", "tests.held_model"]
        with serve(path, *flags, command=command, env={"SWITCHES": str(tmp_path)}) as server, ExitStack() as stack:
            yield Held(server, tmp_path, stack)

    return start


def test_request_that_fails_inside_the_graph_fails_alone_in_few_retries(held):
    with held() as model:
        model.hold({"id": 0})
        ids = [0, 1, 2, 3, 0, 99, 1, 2]
        wires = [model.send({"id": id}) for id in ids]
        model.wait_for_queue(8)
        model.release()
        answers = [wire.read() for wire in wires]
        assert [answer.json().get("predictions") for answer in answers] == [
            None if id == 99 else [id * 10] for id in ids
        ]
        assert answers[5].status == 500
        # The held run, the batch, one check of the session, and two halves at each of three levels.
        assert len(model.runs) == 1 + 1 + 1 + 6
        assert model.health() == [200, 200]


def test_stalled_model_sheds_the_excess_at_once_and_never_runs_expired_work(held):
    with held("--max-queue-rows", 8, "--timeout-ms", 3000) as model:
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
        assert {wire.read().status for wire in [first, *queued]} == {504}
        model.release()
        assert model.server.predict([{"id": 3}]) == [30]
        assert (model.runs, model.server.metric("queue_rows")) == ([[0], [3]], 0)


def test_queue_is_bounded_by_values_too(held, tmp_path):
    with held("--max-queue-values", 100, path=save_graph(tmp_path / "echo.onnx", ECHO)) as model:
        model.hold({"id": 0, "word": ""})
        model.send({"id": 0, "word": "", "tags": [1] * 100})
        model.wait_for_queue(1)
        assert "--max-queue-values" in model.send({"id": 0, "word": ""}).read().json()["error"]


def test_client_that_leaves_costs_nothing_and_its_rows_never_run(held):
    with held() as model:
        running, queued = model.hold({"id": 0}), model.send({"id": 1})
        model.wait_for_queue(1)
        Wire(model.server, post({"id": 2})[:-2]).close()
        running.close()
        queued.close()
        wait_for(lambda: model.server.metric("requests_total", status="499") == 3)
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


def test_broken_session_fails_readiness_then_liveness_and_may_recover(held):
    with held("--stuck-s", 2) as model:
        (model.switches / "break").touch()
        assert model.send({"id": 1}).read().status == 503
        assert model.health() == [503, 200]
        wait_for(lambda: model.health() == [503, 503])
        (model.switches / "break").unlink()
        wait_for(lambda: model.health() == [200, 200])
        assert model.server.log.count("the device is lost") == 1


def test_run_that_hangs_fails_readiness_then_liveness(held):
    with held("--stuck-s", 1) as model:
        model.hold({"id": 0})
        wait_for(lambda: model.health() == [503, 200])
        wait_for(lambda: model.health() == [503, 503])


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
def test_lack_of_memory_is_a_503_for_that_batch_alone(held, place):
    with held() as model:
        (model.switches / f"no-memory-to-{place}").touch()
        refusal = model.send({"id": 1}).read()
        assert (refusal.status, refusal.headers["retry-after"]) == (503, "1")
        assert "out of memory" in refusal.json()["error"]
        (model.switches / f"no-memory-to-{place}").unlink()
        assert model.server.predict([{"id": 3}]) == [30]


def test_client_that_closes_only_its_own_side_waits_as_long_as_any_other(held):
    with held() as model:
        waiting, gone = model.hold({"id": 1}), model.send({"id": 2})
        waiting.socket.shutdown(socket.SHUT_WR)
        gone.close()
        wait_for(lambda: model.server.metric("requests_total", status="499") == 1)
        model.release()
        assert (waiting.read().json()["predictions"], waiting.is_closed()) == ([10], True)


def test_memory_that_a_burst_of_queued_requests_took_is_handed_back(tmp_path, connect):
    path, command = save_graph(tmp_path / "m.onnx", ECHO), [sys.executable, "-m", "tests.held_model"]
    body = json.dumps({"id": 1, "word": "", "tags": [1] * 12_000}).encode()
    with serve(path, "--max-queue-values", 10**8, command=command, env={"SWITCHES": str(tmp_path)}) as server:
        (tmp_path / "hold").touch()
        before = server.resident_bytes()
        for _ in range(800):
            connect(server, post(body))
        wait_for(lambda: server.resident_bytes() > before + 70e6)
        (tmp_path / "hold").unlink()
        wait_for(lambda: server.metric("requests_total", status="200") == 800)
        wait_for(lambda: server.resident_bytes() < before + 35e6, 20)


def test_memory_that_large_bodies_took_on_other_threads_is_handed_back(tmp_path):
    row = json.dumps({"id": 1, "word": "", "tags": []}).encode()
    bodies = [gzip.compress(row.ljust(15_000_000))] * 4 + [gzip.compress(row.ljust(6_000_000))] * 8
    with serve(save_graph(tmp_path / "m.onnx", ECHO)) as server, ThreadPoolExecutor(4) as threads:
        before, post = server.resident_bytes(), partial(server.client.post, headers={"content-encoding": "gzip"})
        assert {each.status_code for each in threads.map(lambda body: post("/predict", content=body), bodies)} == {200}
        wait_for(lambda: server.resident_bytes() < before + 10e6, 10)
