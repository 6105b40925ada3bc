import os
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import psutil
import pytest

from rawserve.artifact.resources import usable_cpus
from tests.graphs import FOR_EVER, save_graph
from tests.server import COMMAND, serve, wait_for
from tests.service.held import serve_held
from tests.wire import Wire, post


def ask(server, value=4):
    """On a new connection, which any worker may take."""
    with Wire(server, post({"x": value})) as wire:
        return wire.read().status


@contextmanager
def load(server, stop):
    """Keep-alive clients that go on until `stop` is set. Counts their statuses, and what they raise."""
    outcomes = Counter()

    def client():
        while not stop.is_set():
            try:
                outcomes[server.client.post("/predict", json={"x": 4}).status_code] += 1
            except Exception as error:
                outcomes[repr(error)] += 1

    with ThreadPoolExecutor(8) as pool:
        for _ in range(8):
            pool.submit(client)
        try:
            wait_for(lambda: outcomes[200] > 20)
            yield outcomes
        finally:
            stop.set()


@pytest.mark.parametrize("workers", [1, 2])
def test_sigterm_under_load_fails_no_request(plain_folder, workers):
    stop = threading.Event()
    with serve(plain_folder / "root.onnx", "--workers", workers, "--drain-s", 600) as server:
        server.wait_for_workers(workers)
        with load(server, stop) as outcomes:
            server.process.terminate()
            wait_for(lambda: server.client.get("/readyz").status_code == 503)
            before = outcomes[200]
            wait_for(lambda: outcomes[200] > before + 20)
            assert server.client.get("/healthz").status_code == 200
        assert set(outcomes) == {200}
        server.process.send_signal(signal.SIGINT)
        assert server.process.wait(30) == 0


def close_port(server):
    server.process.terminate()
    listening = psutil.Process(server.process.pid).net_connections
    wait_for(lambda: all(one.status != psutil.CONN_LISTEN for one in listening()))


def test_requests_in_flight_finish_after_the_port_closes_and_an_idle_client_holds_up_nothing(plain_folder, tmp_path):
    upload = post({"x": 9}, "/predict", "expect: 100-continue")
    with serve_held(tmp_path, plain_folder / "root.onnx", "--drain-s=0") as model:
        running = model.hold({"x": 4})
        with Wire(model.server, upload[:-2]) as uploading:
            assert uploading.read().status == 100
            close_port(model.server)
            uploading.send(upload[-2:])
            model.release()
            assert (running.read().status, uploading.read().status) == (200, 200)
        assert model.server.process.wait(30) == 0


def test_ctrl_c_waits_for_neither_the_drain_nor_a_stuck_run(plain_folder):
    with (
        serve(plain_folder / "slow.onnx", "--drain-s=600", "--max-batch-rows=1") as server,
        Wire(server, post([{"steps": FOR_EVER}, {"steps": 1}])),
    ):
        wait_for(lambda: server.metric("queue_rows") == 1)
        server.process.send_signal(signal.SIGINT)
        assert server.process.wait(20) == 0


def test_workers_look_like_one_service_and_a_dead_one_is_replaced(plain_folder):
    with serve(plain_folder / "root.onnx", "--workers", 2) as server:
        server.wait_for_workers(2)
        first, second = server.worker_pids()
        for stopped in (first, second):
            os.kill(stopped, signal.SIGSTOP)
            assert {ask(server) for _ in range(50)} == {200}
            os.kill(stopped, signal.SIGCONT)
        server.client.headers["connection"] = "close"
        server.client.post("/models/stranger/predict", json={"stranger": 1})
        server.client.post("/predict", json={"stranger": 1})
        assert {server.metric("requests_total", status="200") for _ in range(20)} == {100}
        assert server.metric("model_info") == server.metric("model_loads_total") == 1
        assert "stranger" not in server.client.get("/metrics").text

        os.kill(first, signal.SIGKILL)
        wait_for(lambda: "is replaced" in server.log)
        statuses = []
        wait_for(lambda: statuses.append(ask(server)) or len(server.worker_pids()) == 3)
        assert set(statuses) == {200}
        assert server.metric("requests_total", status="200") == 100 + len(statuses)
        assert server.metric("worker_restarts_total") == 1


def test_workers_that_cannot_start_end_the_service_with_the_cause(tmp_path):
    (tmp_path / "m.onnx").write_text("damaged")
    command = [*COMMAND, "serve", tmp_path, "--port=0", "--workers=2"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (result.returncode, result.stderr.count("not an ONNX file")) == (1, 1)


@pytest.mark.parametrize(
    ("files", "cpus"),
    [
        ({"sys/fs/cgroup/cpu.max": "200000 100000"}, 2),
        ({"sys/fs/cgroup/cpu.max": "50000 100000"}, 1),
        ({"sys/fs/cgroup/cpu.max": "max 100000"}, 64),
        ({"proc/self/cgroup": "0::/pod/box\n", "sys/fs/cgroup/pod/cpu.max": "350000 100000"}, 3),
        ({"sys/fs/cgroup/cpu/cpu.cfs_quota_us": "400000\n", "sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000\n"}, 4),
        ({"sys/fs/cgroup/cpu/cpu.cfs_quota_us": "-1\n", "sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000\n"}, 64),
    ],
)
def test_threads_follow_the_cpu_quota(tmp_path, monkeypatch, files, cpus):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert usable_cpus(tmp_path) == cpus


def test_idle_server_uses_almost_no_cpu(demo):
    demo.predict([{"clicked": list(range(50))}] * 500)
    assert psutil.Process(demo.process.pid).cpu_percent(interval=1) < 10


def test_worker_that_wakes_late_still_gets_part_of_a_clients_pool(plain_folder, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("from rawserve.server import listener\nlistener._DEFERENCE_S = 1.5")
    flags, env = (plain_folder / "root.onnx", "--workers=2"), {"PYTHONPATH": str(tmp_path)}
    with serve(*flags, env=env) as server, ExitStack() as stack:
        server.wait_for_workers(2)
        late = psutil.Process(server.worker_pids()[0])
        late.suspend()
        wires = [stack.enter_context(Wire(server, post({"x": 4}))) for _ in range(8)]
        wait_for(wires[0].has_reply)
        late.resume()
        assert [wire.read().status for wire in wires] == [200] * 8
        ports = {wire.socket.getsockname()[1] for wire in wires}
        assert sum(bool(each.raddr) and each.raddr.port in ports for each in late.net_connections()) >= 2


A_MINUTE_PASSES_AS_THE_PORT_CLOSES = """
from rawserve.server.listener import Listener
close = Listener.close
def close_and_skip(listener):
    close(listener)
    listener._context.tick(60)
Listener.close = close_and_skip
import tests.held_model
"""


def test_large_reply_that_is_ready_long_after_the_port_closed_is_sent_whole(tmp_path):
    wide = "g (float[B, 1] x) => (float[B, 768] y) <int64[2] shape = {1, 768}> { y = Expand(x, shape) }"
    command = [sys.executable, "-c", A_MINUTE_PASSES_AS_THE_PORT_CLOSES]
    with serve_held(tmp_path, save_graph(tmp_path / "m.onnx", wide), "--drain-s=0", command=command) as model:
        wire = model.hold([{"x": 0.1}] * 1000)
        close_port(model.server)
        model.release()
        wait_for(wire.has_reply)
        time.sleep(0.4)  # What is tested is that the server looks at the connection meanwhile.
        assert len(wire.read().json()["predictions"]) == 1000


STOPPED_AS_IT_LOADS = """
import signal, sys
from unittest.mock import Mock
from rawserve import settings
from rawserve.server import process, sockets
start = process.Service.start
async def start_and_stop(service):
    await start(service)
    signal.raise_signal(signal.SIGTERM)
process.Service.start, parent = start_and_stop, Mock()
chosen = settings.Settings(path=sys.argv[1], port=0, drain_s=0, device="cpu")
process.Server(chosen, parent=parent).serve_until_stopped(sockets.listen(chosen))
parent.report_warm.assert_not_called()
"""


def test_worker_that_is_stopped_just_as_it_has_loaded_ends_cleanly(plain_folder):
    command = [sys.executable, "-c", STOPPED_AS_IT_LOADS, plain_folder / "root.onnx"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr
