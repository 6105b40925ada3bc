"""`rawserve serve --setup`: a user's routes on our protocol class."""

import json

import httpx
import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect as open_websocket

from tests.forking import Fork
from tests.server import WAYS, serve, wait_for
from tests.wire import get, post

ROUTES = "tests.service.api.own_routes"


def serve_own(folder, *flags, function="setup", **keywords):
    return serve(folder / "root.onnx", "--setup", f"{ROUTES}:{function}", *flags, way="serve", **keywords)


@pytest.fixture(scope="module")
def server(plain_folder):
    with serve_own(plain_folder, "--max-body-bytes=1000000") as server:
        yield server


def test_startup_handler_can_score(server):
    assert server.client.get("/events").json()[0] == [2]


def test_route_gets_every_header_the_client_and_a_body_within_the_limit(server):
    headers = [("x-own", "a"), ("X-Own", "b"), ("x-forwarded-for", "192.0.2.1")]
    reply = server.client.post("/echo", content=iter([b"a" * 250_000] * 4), headers=headers)
    assert reply.json() == {"size": 1_000_000, "own": ["a", "b"], "client": "192.0.2.1"}
    assert server.client.post("/echo", content=b"a" * 1_000_001).status_code == 413
    assert server.client.post("/echo", headers=[("x-own", "a")] * 300).status_code == 431
    wait_for(lambda: server.metric("held_bytes") == 0)


def test_streamed_reply_is_whole_and_leaves_its_connection_usable(server, connect):
    expected = b"".join(b"%d" % at * 300_000 for at in range(10))
    assert [server.client.get("/stream?pieces=10&size=300000").content for _ in range(2)] == [expected] * 2
    old_client = connect(server, b"GET /stream?pieces=3 HTTP/1.0\r\nconnection: keep-alive\r\n\r\n")
    assert (old_client.read().headers["connection"], old_client.file.read()) == ("close", b"012")


def test_stream_waits_for_its_reader_and_ends_when_that_leaves(server, connect):
    before = len(server.client.get("/events").json())
    wire = connect(server, get("/stream?pieces=100000&size=100000"))
    wait_for(lambda: server.metric("held_bytes", use="replies"))
    wire.close()
    (ended,) = wait_for(lambda: server.client.get("/events").json()[before:])
    assert int(ended.split()[-1]) < 1000


def test_fault_in_a_route_is_a_500_or_a_broken_stream_and_its_text_stays_private(server):
    reply = server.client.get("/fail")
    assert (reply.status_code, "KeyError" in reply.json()["error"]) == (500, True)
    with pytest.raises(httpx.RemoteProtocolError):
        server.client.get("/stream?pieces=3&fails=true")
    wait_for(lambda: server.log.count("internal error KeyError") == 2)
    assert "a secret" not in reply.text + server.log.replace('KeyError(\\"a secret\\")', "")


def test_users_text_cannot_add_a_header(server):
    assert server.client.get("/header?value=a").headers["x-own"] == "a"
    reply = server.client.get("/header?value=a%0D%0Aset-cookie:%20b")
    assert (reply.status_code, "set-cookie" in reply.headers) == (500, False)


def test_no_request_sees_the_context_variables_of_another(server, connect):
    wire = connect(server, b"".join(get(f"/user/{name}") for name in range(50)))
    assert {wire.read().json() for _ in range(50)} == {None}


def test_websocket_needs_a_key_and_keeps_its_place_among_the_connections(plain_folder, connect):
    with serve_own(
        plain_folder, "--max-connections=2", "--header-timeout-s=1", env={"RAWSERVE_API_KEY": "k"}
    ) as server:
        address, key = f"ws://127.0.0.1:{server.port}/socket", {"authorization": "Bearer k"}
        request = post({"x": 4}, "/predict", "authorization: Bearer k", "connection: close")
        with pytest.raises(InvalidStatus, match="401"):
            open_websocket(address, proxy=None)
        server.client.headers.update(key)
        wait_for(lambda: server.metric("connections") == 1)
        with open_websocket(address, additional_headers=key, proxy=None) as socket:
            assert connect(server, request).read().status == 503
            assert connect(server).is_closed()  # So the timeout for headers has passed.
            socket.send('{"x": 9}')
            assert json.loads(socket.recv())["predictions"] == [3]
        wait_for(lambda: connect(server, request).read().status == 200)


def test_drain_waits_for_background_tasks_and_then_runs_the_users_shutdown(plain_folder):
    with serve_own(plain_folder, "--drain-s=0") as server:
        server.client.get("/later")
        server.stop()
        assert server.log.index("the background task ran") < server.log.index("the user's shutdown ran")


def test_every_worker_is_set_up(plain_folder, connect):
    with serve_own(plain_folder, "--workers=2") as server:
        server.wait_for_workers(2)
        assert {connect(server, get("/events")).read().status for _ in range(30)} == {200}


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--setup=nowhere:setup"], "No module named 'nowhere'"),
        (["--setup=my_app.py:setup"], "give MODULE:FUNCTION"),
        ([f"--setup={ROUTES}:fails"], "KeyError: 'TOKENS', at "),
        ([f"--setup={ROUTES}:is_async"], "is async"),
        ([f"--setup={ROUTES}:wraps"], "returns another object"),
        ([f"--setup={ROUTES}:fails_to_start"], "ZeroDivisionError"),
        ([f"--setup={ROUTES}:setup", "--grpc-port=0"], "--unguarded-grpc"),
    ],
)
def test_setup_that_cannot_guard_the_service_ends_it_with_the_cause(tmp_path, flags, words):
    process = Fork(["rawserve", "serve", "--port=0", *flags], log := tmp_path / "log")
    assert (process.wait(60), words in log.read_text()) == (1, True), log.read_text()


@pytest.mark.parametrize("way", WAYS)
def test_request_of_a_client_that_left_never_runs(plain_folder, connect, way):
    with serve(plain_folder / "root.onnx", "--max-wait-ms=60000", way=way) as server:
        wire = connect(server, post({"x": 4}))
        wait_for(lambda: server.metric("queue_rows") == 1)
        wire.close()
        wait_for(lambda: server.metric("requests_total", status="499") == 1)
        assert server.metric("queue_rows") == 0
