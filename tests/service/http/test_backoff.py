import pytest

from rawserve.http.backoff import Backoff
from tests.server import serve, wait_for
from tests.wire import Wire, get, post


def test_refusals_at_a_moderate_rate_rest_no_one():
    backoff = Backoff()
    assert all(backoff.rest_until(at / 1000) <= at / 1000 for at in range(5000))


def test_flood_of_refusals_is_spread_out_but_no_one_rests_for_over_a_second():
    backoff = Backoff()
    rests = [backoff.rest_until(0.0) for _ in range(10_000)]
    assert (rests[100] < 0, rests[1199], max(rests)) == (True, pytest.approx(0.5), 1.0)
    assert backoff.rest_until(2.0) < 2.0


def test_connection_that_rested_is_read_again(plain_folder):
    flags = ["--max-queue-rows", 1, "--max-wait-ms", 60_000]
    with serve(plain_folder / "root.onnx", *flags) as server, Wire(server, post({"x": 4})), Wire(server) as flood:
        wait_for(lambda: server.metric("queue_rows") == 1)
        flood.send(post({"x": 4}) * 1000)
        assert {flood.read().status for _ in range(1000)} == {503}
        flood.send(get("/healthz"))
        assert flood.read().status == 200
