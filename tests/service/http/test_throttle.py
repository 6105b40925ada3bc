import pytest

from rawserve.http.throttle import RejectionThrottle
from tests.server import serve, wait_for
from tests.wire import Wire, get, post


def test_refusals_at_a_moderate_rate_wait_for_nothing():
    backoff = RejectionThrottle()
    assert not any(backoff.hold(print, 1000, at / 1000) for at in range(5000))


@pytest.mark.parametrize(("body_bytes", "a_second"), [(0, 2000), (150_000, 500)])
def test_flood_of_refusals_is_spread_out_by_its_cost_but_none_waits_for_over_three_seconds(body_bytes, a_second):
    backoff, sent = RejectionThrottle(), []
    held = sum(backoff.hold(lambda: sent.append(1), body_bytes, 0.0) for _ in range(10_000))
    assert 10_000 - held == pytest.approx(a_second / 10, abs=1)
    backoff.release(1.0)
    assert len(sent) == pytest.approx(a_second, abs=1)
    backoff.release(3.0)
    assert (len(sent), backoff.hold(print, body_bytes, 3.0)) == (held, False)


def test_connection_whose_refusals_were_held_back_goes_on(plain_folder):
    flags = ["--max-queue-rows", 1, "--max-wait-ms", 60_000]
    with serve(plain_folder / "root.onnx", *flags) as server, Wire(server, post({"x": 4})), Wire(server) as flood:
        wait_for(lambda: server.metric("queue_rows") == 1)
        flood.send(post({"x": 4}) * 1000 + post(b" " * 10**7) * 5)
        assert {flood.read().status for _ in range(1005)} == {503}
        flood.send(get("/healthz"))
        assert flood.read().status == 200
