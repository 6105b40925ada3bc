"""HTTP/1.1 as RFC 9110 and RFC 9112 have it."""

import gzip
import json
import socket
import time
from email.utils import parsedate_to_datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rawserve.http.parsing import ChunkParser
from tests.server import serve, wait_for
from tests.wire import Wire, get, post

GOOD = post({"x": 4})
CHUNKS = b'7\r\n{"x":9}\r\n0\r\n\r\n'


def chunked(codings=b"chunked", body=CHUNKS):
    return b"POST /predict HTTP/1.1\r\nhost: t\r\ntransfer-encoding: %b\r\n\r\n%b" % (codings, body)


@pytest.fixture(scope="module")
def server(plain_folder):
    with serve(plain_folder / "root.onnx") as server:
        yield server


def test_client_that_half_closes_gets_every_reply(server):
    with Wire(server, post([{"x": 4}, {"x": 9}]) * 3 + get("/healthz") + post([{"x": 1}] * 5000)) as wire:
        wire.socket.shutdown(socket.SHUT_WR)
        assert [wire.read().json()["predictions"] for _ in range(3)] == [[2, 3]] * 3
        assert (wire.read().status, wire.read().json()["predictions"], wire.is_closed()) == (200, [1] * 5000, True)


@pytest.mark.parametrize("start", ["http://test", "HTTPS://[::1]:8000"])
def test_target_may_be_a_whole_url(server, start):
    with Wire(server, post({"x": 4}, f"{start}/predict?a=b") + get(f"{start}/readyz") + get(start)) as wire:
        assert [wire.read().status for _ in range(3)] == [200] * 3


def test_expect_means_nothing_in_http_1_0(server):
    request = post({"x": 4}, "/predict", "expect: 100-continue").replace(b"1.1", b"1.0")
    with Wire(server, request[:-8]) as wire:
        assert server.predict([{"x": 9}]) == [3]
        wire.send(request[-8:])
        assert wire.read().status == 200


def test_length_may_be_padded_with_zeros(server):
    head = b"POST /predict HTTP/1.1\r\nhost: t\r\nexpect: 100-continue\r\ncontent-length: %b7 \r\n\r\n" % (b"0" * 5000)
    with Wire(server, head) as wire:
        assert wire.read().status == 100
        wire.send(b'{"x":9}')
        assert wire.read().json()["predictions"] == [3]
        wire.send(head.replace(b"7 ", b"999999999"))
        assert wire.read().status == 413


def test_http_1_0_stays_open_if_it_asks_and_needs_no_host(server):
    request = b'POST /predict HTTP/1.0\r\nConnection: Keep-Alive\r\nContent-length: 7\r\n\r\n{"x":9}'
    with Wire(server) as wire:
        for _ in range(3):
            wire.send(request)
            answer = wire.read()
            assert (answer.json()["predictions"], answer.headers["connection"]) == ([3], "keep-alive")


@pytest.mark.parametrize(
    ("data", "status", "words"),
    [
        (chunked(b"foo, chunked"), 501, "Transfer-Encoding"),
        (chunked(b"gzip\r\ntransfer-encoding: chunked"), 501, "Transfer-Encoding"),
        (chunked(b"foo"), 400, "not a valid HTTP"),
        (chunked(b"chunked\r\ncontent-length: 3"), 400, "not a valid HTTP"),
        (chunked().replace(b"1.1", b"1.0"), 400, "Transfer-Encoding"),
        (chunked(body=b"0\r\nx: " + b"a" * 1_000_000), 431, "trailers"),
        (GOOD.replace(b"host: test\r\n", b""), 400, "Host"),
        (post({"x": 4}, "/predict", "Host: other"), 400, "Host"),
        (GOOD.replace(b"host: test", b"host: a/b"), 400, "Host"),
        (post({"x": 4}, "/predict", "content-length: 9"), 400, "not a valid HTTP"),
        (GOOD.replace(b"length: ", b"length: +"), 400, "not a valid HTTP"),
        (GOOD.replace(b"host:", b"host :"), 400, "not a valid HTTP"),
        (GOOD.replace(b"\r\n", b"\n"), 400, "not a valid HTTP"),
        (GOOD.replace(b"1.1", b"2.0"), 505, "HTTP/1.1"),
    ],
    ids=lambda value: ascii(value)[24:70] if isinstance(value, bytes) else "",
)
def test_request_whose_framing_is_in_doubt_is_refused_and_ends_its_connection(server, data, status, words):
    with Wire(server, GOOD) as wire:
        assert wire.read().status == 200
        wire.send(data + GOOD)
        answer = wire.read()
        assert (answer.status, words in answer.json()["error"], wire.is_closed()) == (status, True, True)


@pytest.mark.parametrize("rows", [2, 5000])
def test_gzip_body_may_have_several_members(server, rows):
    pieces = [b"[", *[b'{"x": 4},'] * rows, b'{"x": 9}]']
    body, headers = b"".join(map(gzip.compress, pieces)), {"content-encoding": "gzip"}
    assert server.client.post("/predict", content=body, headers=headers).json()["predictions"] == [2] * rows + [3]
    assert server.client.post("/predict", content=body + b"junk", headers=headers).status_code == 400
    assert server.client.post("/predict", content=gzip.compress(b"") * 30_000, headers=headers).status_code == 413


def spellings(x):
    """Ways to ask for the root of `x`, with empty lines in the places where they could be taken for an end."""
    body = b'\r\n\r\n{"x":\r\n\r\n%d}\r\n\r\n' % x
    pieces = b"".join(b"%x;a=b\r\n%b\r\n" % (len(piece), piece) for piece in (body[:3], body[3:]))
    return [
        post({"x": x}),
        post(body) + b"\r\n",
        chunked(body=pieces + b"0\r\n\r\n"),
        chunked(body=pieces + b"0\r\ntrailer: 1\r\n\r\n"),
        post(json.dumps({"x": x}).encode(), "/predict", "connection: upgrade", "upgrade: h2c"),
    ]


@given(st.lists(st.tuples(st.integers(0, 2000), st.integers(0, 4)), min_size=1, max_size=5), st.data())
def test_requests_mean_the_same_wherever_their_packets_end(server, requests, data):
    stream = b"".join(spellings(root**2)[way] for root, way in requests)
    near_ends = [at for at in range(len(stream)) if stream[at] in b"\r\n"]
    cuts = sorted(data.draw(st.sets(st.sampled_from(near_ends) | st.integers(0, len(stream)), max_size=6)))
    with Wire(server) as wire, Wire(server) as other:
        for start, end in zip([0, *cuts], [*cuts, len(stream)], strict=True):
            wire.send(stream[start:end])
            other.send(GOOD)
            other.read()  # By now the piece has been read by itself.
        assert [wire.read().json()["predictions"] for _ in requests] == [[root] for root, _ in requests]


def test_time_of_a_pipelined_request_starts_with_its_turn(plain_folder):
    request = post({"steps": 20_000})
    with serve(plain_folder / "slow.onnx", "--timeout-ms=1000") as server, Wire(server, request * 5) as wire:
        until = time.monotonic() + 1.5  # What is tested is that the timeout passes.
        while time.monotonic() < until:
            wire.send(request)
            assert wire.read().status == 200


def test_body_in_chunks_may_be_all_empty_lines(server):
    body = b"\n\r\n" * 100_000 + b'{"x": 9}'
    with Wire(server, chunked(body=b"%x\r\n%b\r\n0\r\n\r\n" % (len(body), body)) + GOOD) as wire:
        assert [wire.read().json()["predictions"] for _ in range(2)] == [[3], [2]]


def test_parser_leaves_most_of_such_a_body_for_other_turns():
    data = b"ffffff\r\n" + b"\n\r\n" * 80_000
    content, used = ChunkParser(1000).read(data)
    assert (used < 1000, content) == (True, data[8:used])


def test_replies_that_are_alike_still_carry_the_present_date(server, connect):
    wire = connect(server, GOOD)

    def next_date():
        date = parsedate_to_datetime(wire.read().headers["date"])
        wire.send(GOOD)
        return date

    first = next_date()
    wait_for(lambda: next_date() > first)
    assert abs(next_date().timestamp() - time.time()) < 60
