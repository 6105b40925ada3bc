"""Probes, scrapes and quiet models get through. What is counted is how much of a flood goes first, never seconds."""

import gzip
import json
import re
import resource
import socket
import ssl
import time

import pytest

from tests.graphs import ECHO, ROOT, save_graph
from tests.server import COMMAND, serve, sum_of, wait_for
from tests.wire import get, post

FLOOD = 400
ROWS = [{"id": 0, "word": "", "tags": [1, 1.0, "1"] * 200}] * 100


def packed(document, path):
    return post(gzip.compress(json.dumps(document, separators=(",", ":")).encode()), path, "content-encoding: gzip")


@pytest.fixture(scope="module")
def two_models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("two")
    save_graph(folder / "echo.onnx", ECHO)
    save_graph(folder / "root.onnx", ROOT)
    return folder


def answered_up_to_the_last_other(server, others):
    """The paths that were answered since the flood's own connections were opened. None until the others all are."""
    paths = re.findall(r'path="(\S+)"', server.log)
    paths = [path for path in paths if path != "/readyz"][FLOOD:]
    places = [place for place, path in enumerate(paths) if path in ("/models/root/predict", "/healthz", "/metrics")]
    return paths[: places[-1] + 1] if len(places) == others else None


@pytest.mark.parametrize(
    "flooding",
    [
        packed([*ROWS, {"id": 0.5}], "/models/echo/predict"),
        # Good rows would fill the queue, and the 503s after that cost so little that hundreds rightly go first.
        packed([*ROWS * 10, {"id": 0.5}], "/models/echo/predict"),
        post({"id": 0.5}, "/models/echo/predict") * 100,
        get("/openapi.json") * 5,
    ],
    ids=["costly and refused", "decoded on a thread", "pipelined", "for the app"],
)
def test_probe_scrape_and_quiet_model_go_ahead_of_a_flood(two_models, connect, flooding):
    with serve(two_models, "--access-log") as server:
        flood = [connect(server, get("/healthz")) for _ in range(FLOOD)]
        assert {wire.read().status for wire in flood} == {200}
        with server.held():
            for wire in flood:
                wire.send(flooding)
            for _ in range(30):
                connect(server)
            others = [post({"x": 4}, "/models/root/predict"), get("/healthz"), get("/metrics")]
            others.append(post(gzip.compress(b"[]".ljust(2**19)), "/models/root/predict", "content-encoding: gzip"))
            others = [connect(server, request) for request in others]
        assert {wire.read().status for wire in others} == {200}
        # The log has the order in which the server answered, however late this process is to look.
        paths = wait_for(lambda: answered_up_to_the_last_other(server, len(others)))
        assert len(paths) < flooding.count(b" HTTP/1.1\r\n") * FLOOD / 2


def test_request_that_came_in_time_while_the_loop_was_held_is_answered_and_the_lag_shows(plain_folder, connect):
    timeouts = [f"--{name}-timeout-s=1" for name in ("header", "body", "idle")]
    with serve(plain_folder / "root.onnx", *timeouts) as server:
        server.close_clients()  # The server may close an idle connection just as it is used again.
        request = post({"x": 4})
        cuts = [0, 20, len(request) - 2]
        wires = [connect(server, request[:cut]) for cut in cuts]
        assert connect(server, request).read().status == 200
        with server.held():
            time.sleep(1.5)  # What is tested is that this time passes.
            for wire, cut in zip(wires, cuts, strict=True):
                wire.send(request[cut:])
        assert [wire.read().status for wire in wires] == [200] * 3
        wait_for(lambda: server.metric("loop_lag_seconds_sum") > 1)


def assert_probes_pass_and_refusals_count(server, connect, flag):
    for _ in range(900):
        connect(server)
    assert [connect(server, get(path)).read().status for path in ("/healthz", "/readyz")] == [200, 200]
    refusal = connect(server, post({"x": 4})).read()
    assert (refusal.status, flag in refusal.json()["error"]) == (503, True)
    scrape = connect(server, get("/metrics")).read().body.decode()
    assert sum_of(scrape, "requests_total", model="root", status="503") == 1
    assert sum_of(scrape, "requests_total", model="", status="503") > 0


def test_probes_answer_however_many_connections_are_past_the_limit(plain_folder, connect):
    with serve(plain_folder / "root.onnx", "--max-connections=10", "--header-timeout-s=600") as server:
        assert_probes_pass_and_refusals_count(server, connect, "--max-connections")


def test_low_limit_on_files_is_warned_of_and_leaves_room_for_probes_and_a_load(tmp_path, connect):
    save_graph(tmp_path / "root/1/model.onnx", ROOT)
    with serve(tmp_path, "--header-timeout-s=600", "--poll-s=0.05", command=["prlimit", "-n200", *COMMAND]) as server:
        assert "ulimit -n" in server.log
        assert_probes_pass_and_refusals_count(server, connect, "ulimit -n")
        save_graph(tmp_path / "root/2/model.onnx", ROOT)
        wait_for(lambda: "serving root version 2" in server.log)


def test_limit_on_files_that_falls_under_a_running_server_leaves_room_for_probes(plain_folder, connect):
    with serve(plain_folder / "root.onnx", "--header-timeout-s=600") as server:
        assert {connect(server, post({"x": 4})).read().status for _ in range(300)} == {200}
        resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE, (200, 200))
        assert_probes_pass_and_refusals_count(server, connect, "ulimit -n")


def test_silent_connections_to_the_tls_port_are_bound_like_any_other(plain_folder, connect, make_certificate):
    cert, key = make_certificate()
    tls = [plain_folder / "root.onnx", "--tls-cert-file", cert, "--tls-key-file", key]
    with serve(*tls, "--header-timeout-s=1") as server:
        assert connect(server).is_closed()
        wait_for(lambda: server.metric("dropped_connections_total", reason="handshake") == 1)
    with serve(*tls, "--header-timeout-s=600", "--max-connections=10") as server:
        silent = [connect(server) for _ in range(600)]
        address, trust = ("127.0.0.1", server.port), ssl.create_default_context(cafile=cert)
        for request, status in [(get("/healthz"), b"200"), (post({"x": 4}), b"503")]:
            with trust.wrap_socket(socket.create_connection(address, 30), server_hostname=address[0]) as secure:
                secure.sendall(request)
                assert secure.recv(1000).split()[1] == status
        assert silent[20].is_closed()


def test_every_refusal_is_counted(plain_folder, connect):
    requests = {400: b"hello\r\n\r\n", 404: get("/nope"), 408: b"GET /", 414: b"GET /" + b"a" * 99_999}
    with serve(plain_folder / "root.onnx", "--header-timeout-s=1") as server:
        for status, request in requests.items():
            assert connect(server, request).read().status == status
            assert server.metric("requests_total", model="", status=str(status)) == 1
