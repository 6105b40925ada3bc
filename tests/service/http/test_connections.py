import gzip
import zlib
from contextlib import ExitStack

import pytest

from tests.graphs import save_graph
from tests.server import serve, wait_for
from tests.wire import Wire, get, post

WIDE = "g (float[B, 1] x) => (float[B, 20000] y) <int64[2] shape = {1, 20000}> { y = Expand(x, shape) }"


@pytest.fixture(scope="module")
def server(plain_folder):
    flags = ["--max-header-bytes=2000", "--max-body-bytes=100000", "--header-timeout-s=2", "--body-timeout-s=2"]
    with serve(plain_folder / "root.onnx", *flags) as server:
        yield server


def test_pipelined_requests_are_answered_in_order(server):
    requests = [post({"x": n * n}) + post(b"{") + get("/healthz") for n in range(100)]
    with Wire(server, b"".join(requests)) as wire:
        for n in range(100):
            assert (wire.read().json()["predictions"], wire.read().status, wire.read().status) == ([n], 400, 200)


def test_request_in_packets_of_one_byte_is_whole(server):
    with Wire(server) as wire:
        for byte in post({"x": 4}) * 2:
            wire.send(bytes([byte]))
        assert wire.read().json()["predictions"] == wire.read().json()["predictions"] == [2]


def test_chunked_body_is_joined_and_its_trailers_are_no_headers(server):
    head = b"POST /predict HTTP/1.1\r\nhost: t\r\ntransfer-encoding: chunked\r\n\r\n"
    with Wire(server, head + b'4\r\n{"x"\r\n3\r\n:9}\r\n0\r\ncontent-encoding: gzip\r\n\r\n') as wire:
        assert wire.read().json()["predictions"] == [3]


@pytest.mark.parametrize("last_headers", [[], ["connection: keep-alive"]])
def test_nothing_of_one_request_carries_over_to_the_next_on_its_connection(server, last_headers):
    packed, chunked = gzip.compress(b'{"x": 4}'), b"POST /predict HTTP/1.1\r\nhost: t\r\ntransfer-encoding: chunked\r\n"
    steps = [
        (post({"x": 4}), 200, None),
        (post({"x": 1_000_000}), 200, None),
        (post({"x": 4}).replace(b"POST", b"PUT"), 405, None),
        (post({"x": 4}, "/predicts"), 404, None),
        (post({"x": 4}, "/predict", "x-request-id: a"), 200, "a"),
        (post({"x": 4}, "/predict", "x-request-id: b"), 200, "b"),
        (post(packed, "/predict", "content-encoding: gzip"), 200, None),
        (post(packed), 400, None),
        (chunked + b'\r\n7\r\n{"x":9}\r\n0\r\nx-request-id: c\r\n\r\n', 200, None),
        (chunked + b'x-request-id: c\r\n\r\n7\r\n{"x":9}\r\n0\r\n\r\n', 200, "c"),
        (post({"x": 4}, "/predict", *last_headers), 200, None),
        (post({"x": 4}, "/predict", *last_headers).replace(b"1.1", b"1.0"), 200, None),
    ]
    with Wire(server) as wire:
        for request, status, request_id in steps:
            wire.send(request)
            answer = wire.read()
            assert (answer.status, answer.headers.get("x-request-id")) == (status, request_id), request
        assert answer.headers["connection"] == ("keep-alive" if last_headers else "close")


def test_idle_connections_hold_neither_trailers_nor_many_headers(plain_folder):
    many = b"ab:cd\r\n" * 7000
    request = (
        b'POST /predict HTTP/1.1\r\nhost: t\r\ntransfer-encoding: chunked\r\n%b\r\n7\r\n{"x":9}\r\n0\r\n%b\r\n'
        % (
            many,
            many,
        )
    )
    with serve(plain_folder / "root.onnx") as server, ExitStack() as wires:
        before = server.resident_bytes()
        assert {wires.enter_context(Wire(server, request)).read().status for _ in range(50)} == {200}
        assert server.resident_bytes() - before < 20e6


def test_lone_pipeline_of_small_requests_may_exceed_the_upload_budget(plain_folder):
    request = post(b'{"x": 4}' + b" " * 4000)
    with serve(plain_folder / "root.onnx", "--max-upload-bytes=10000") as server, Wire(server) as wire:
        with server.held():
            wire.send(request * 20)  # More than the 64 KiB that a connection may hold uncounted.
        assert [wire.read().status for _ in range(20)] == [200] * 20


def test_expect_gets_a_go_ahead_or_the_refusal_before_the_body(server):
    request = post({"x": 4}, "/predict", "expect: 100-continue")
    with Wire(server, request[:-8]) as wire:
        assert wire.read().status == 100
        wire.send(request[-8:])
        assert wire.read().json()["predictions"] == [2]
        wire.send(b"POST /predict HTTP/1.1\r\nhost: t\r\ncontent-length: 999999\r\nexpect: 100-continue\r\n\r\n")
        assert wire.read().status == 413
        assert wire.is_closed()


@pytest.mark.parametrize(("path", "status"), [("/models/nope/predict", 404), ("/models/root/versions/9/predict", 413)])
def test_size_is_checked_after_the_name_and_before_the_version(server, path, status):
    with Wire(server, f"POST {path} HTTP/1.1\r\nhost: t\r\ncontent-length: 999999\r\n\r\n".encode()) as wire:
        assert wire.read().status == status


def test_offer_to_upgrade_keeps_its_body(server):
    offer = ["connection: Upgrade, HTTP2-Settings", "upgrade: h2c", "http2-settings: AAMAAABk"]
    with Wire(server, post({"x": 4}, "/predict", *offer) + post({"x": 9})) as wire:
        assert [wire.read().json()["predictions"] for _ in range(2)] == [[2], [3]]


@pytest.mark.parametrize(
    "request_",
    [
        post({"x": 4}, "/predict", "connection: close"),
        post({"x": 4}).replace(b"1.1", b"1.0"),
    ],
)
def test_connection_closes_when_the_client_expects_it(server, request_):
    with Wire(server, request_) as wire:
        assert wire.read().json()["predictions"] == [2]
        assert wire.is_closed()


def test_head_gets_the_status_and_no_body(server):
    assert [server.client.head("/healthz").status_code for _ in range(2)] == [200, 200]


def test_refused_request_leaves_its_connection_usable(server):
    with Wire(server, post({"x": 4}, "/models/nope/predict") + post({"x": 4}, "/nope") + post({"x": 4})) as wire:
        assert [wire.read().status for _ in range(3)] == [404, 404, 200]


@pytest.mark.parametrize(
    ("data", "status", "words"),
    [
        (b"hello\r\n\r\n", 400, "not a valid HTTP"),
        (b"CONNECT 127.0.0.1:1 HTTP/1.1\r\n\r\n", 400, "HTTP/1.1 only"),
        (b"POST /predict HTTP/1.1\r\nhost: t\r\ntransfer-encoding: chunked\r\n\r\nzz\r\n", 400, "not a valid HTTP"),
        (post({}, "/predict", "x: " + "a" * 2000), 431, "--max-header-bytes"),
        (post({}).replace(b"length: ", b"length: " + b"0" * 2000), 431, "--max-header-bytes"),
        (b"GET /" + b"a" * 3_000_000, 414, "--max-header-bytes"),
        (b"GET / HTTP/1.1\r\nx: " + b"a" * 3_000_000, 431, "--max-header-bytes"),
        (post(b" " * 3_000_000), 413, "--max-body-bytes"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_unreadable_request_gets_json_after_the_answers_before_it(server, data, status, words):
    with Wire(server, post({"x": 4})) as wire:
        assert wire.read().status == 200
        wire.send(data)
        answer = wire.read()
        assert (answer.status, words in answer.json()["error"], wire.is_closed()) == (status, True, True)
    with Wire(server, post({"x": 4}) + data) as wire:
        assert [wire.read().status, wire.read().status] == [200, status]


def test_slow_senders_are_cut_off_and_told_why(server):
    with Wire(server) as silent, Wire(server, post({})[:20]) as head, Wire(server, post({"x": 4})[:-2]) as body:
        for wire, flag in ((head, "--header-timeout-s"), (body, "--body-timeout-s")):
            answer = wire.read()
            assert (answer.status, flag in answer.json()["error"], wire.is_closed()) == (408, True, True)
        assert silent.is_closed()


@pytest.mark.parametrize(("encoding", "pack"), [("gzip", gzip.compress), ("deflate", zlib.compress)])
def test_compressed_body_is_limited_after_decompression(server, encoding, pack):
    def send(body):
        return server.client.post("/predict", content=body, headers={"content-encoding": encoding})

    assert send(pack(b'{"x": 4}')).json()["predictions"] == [2]
    bomb = send(pack(b" " * 20_000_000))
    assert (bomb.status_code, "--max-body-bytes" in bomb.text) == (413, True)
    assert [send(body).status_code for body in (b'{"x": 4}', pack(b'{"x": 4}')[:-5])] == [400, 400]


def test_unknown_encoding_is_refused(server):
    assert server.client.post("/predict", content="{}", headers={"content-encoding": "br"}).status_code == 415


def test_slow_reader_holds_back_its_own_requests_and_no_memory(tmp_path):
    with serve(save_graph(tmp_path / "wide.onnx", WIDE)) as server, Wire(server) as wire:
        before = server.resident_bytes()
        wire.send(post({"x": 0.1}) * 200)  # 80 MB of replies.
        wait_for(lambda: server.metric("held_bytes", use="replies") and server.metric("requests_total"))
        counts = [-1]
        wait_for(lambda: counts.append(server.metric("requests_total")) or counts[-5:] == [counts[-1]] * 5)
        assert counts[-1] < 100
        assert server.resident_bytes() - before < 30e6
        assert all(len(wire.read().body) > 300_000 for _ in range(200))


def test_connections_past_the_limit_are_refused_but_health_answers(plain_folder):
    with serve(plain_folder / "root.onnx", "--max-connections", 4) as server, ExitStack() as stack:
        held = [stack.enter_context(Wire(server, post({"x": 4}))) for _ in range(3)]
        assert [wire.read().status for wire in held] == [200] * 3
        with Wire(server, post({"x": 4})) as wire:
            answer = wire.read()
            assert (answer.status, answer.headers["retry-after"]) == (503, "1")
            assert "--max-connections" in answer.json()["error"]
        with Wire(server, get("/healthz")) as wire:
            assert wire.read().status == 200
