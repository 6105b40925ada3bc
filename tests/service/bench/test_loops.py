import socket
import threading
import time
from collections import Counter
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from rawserve.bench.connection import Target
from rawserve.bench.loops import closed_loop, open_loop
from rawserve.bench.report import LOST, Percentiles

SLOW_S = 0.05
REPLIES = {
    b"good": b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\n{}",
    b"slow": b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\n{}",
    b"chunked": b"HTTP/1.1 100 Go\r\n\r\nHTTP/1.1 400 Bad\r\ntransfer-encoding: chunked\r\n\r\n1\r\na\r\n0\r\n\r\n",
    b"close": b"HTTP/1.1 503 Busy\r\nconnection: close\r\ncontent-length: 0\r\n\r\n",
    b"cut": b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\n{",
    b"garbage": b"not HTTP\r\n\r\n",
    b"silent": b"",
}


class Scripted(BaseHTTPRequestHandler):
    """A request's body names its reply."""

    protocol_version = "HTTP/1.1"

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        self.server.seen.append((self.path, self.client_address, body))
        if body == b"slow":
            time.sleep(SLOW_S)
        self.wfile.write(REPLIES[body])
        self.close_connection = body in (b"close", b"cut")


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Scripted) as server:
        server.seen = []
        server.target = lambda *bodies: Target.of(f"http://127.0.0.1:{server.server_port}/predict?a=1", bodies)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def test_closed_loop_counts_what_the_server_saw_on_the_connections_it_was_given(server):
    report = closed_loop(server.target(b"good", b"chunked"), connections=3, seconds=0.2)
    paths, clients, bodies = map(Counter, zip(*server.seen, strict=True))
    assert report.counts == {200: bodies[b"good"], 400: bodies[b"chunked"]}
    assert paths == {"/predict?a=1": report.sent}
    assert (len(clients), report.reconnections, report.lag) == (3, 0, None)


def test_open_loop_keeps_to_its_schedule_whatever_the_server_answers(server):
    report = open_loop(server.target(b"silent"), rate=20, connections=4, seconds=0.2, timeout_s=1)
    assert (report.due, report.sent, report.counts) == (4, 4, {LOST: 4})
    assert report.lag.p50_ms >= 0


def test_open_loop_counts_the_wait_for_a_connection_and_owns_up_to_what_it_never_sent(server):
    report = open_loop(server.target(b"slow"), rate=1000, connections=1, seconds=0.5)
    assert report.due == 500
    assert report.sent == len(server.seen) <= 0.5 / SLOW_S + 2
    # The last request waited for all the others, and was due a millisecond later for each.
    assert report.outcomes[200].latency.max_ms >= report.sent * (SLOW_S * 1000 - 1)
    assert report.good_in_time < report.counts[200]


@pytest.mark.parametrize(("body", "status"), [(b"close", 503), (b"cut", LOST), (b"garbage", LOST)])
@pytest.mark.parametrize("run", [closed_loop, lambda *target, **rest: open_loop(*target, rate=100, **rest)])
def test_ended_connection_is_replaced(server, run, body, status):
    for seconds in (0.1, 1, 10):  # Only a stalled machine needs more than the first.
        server.seen.clear()
        report = run(server.target(body), connections=1, seconds=seconds)
        assert report.counts == {status: len(server.seen)}
        if len({client for _, client, _ in server.seen}) > 1:
            return
    pytest.fail("no request came on a second connection")


def test_port_that_nothing_listens_on_is_an_error():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        with pytest.raises(ConnectionRefusedError):
            closed_loop(Target.of(f"http://127.0.0.1:{held.getsockname()[1]}", [b""]), connections=1, seconds=1)


def test_percentiles_are_times_that_were_seen():
    assert Percentiles.of(range(2001, 0, -1)) == Percentiles(1_001_000, 1_801_000, 1_981_000, 1_999_000, 2_001_000)
