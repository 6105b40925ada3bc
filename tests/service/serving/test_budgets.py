import pytest

from rawserve.serving.admission.budget import Budget, Reservation
from rawserve.serving.errors import UnavailableError
from tests.graphs import FOR_EVER, save_graph
from tests.server import serve, wait_for
from tests.wire import get, post

WIDE = "g (float[B, 1] x) => (float[B, 768] y) <int64[2] shape = {1, 768}> { y = Expand(x, shape) }"
WIDE_IN_SECRET = """g (float[B, 1] x) => (float[B, N] y) <int64[2] shape = {1, 768}, int64[2] none = {0, 0}> {
    own = Shape(x) zeros = Mul(own, none) hidden = Abs(zeros) full = Add(hidden, shape) y = Expand(x, full) }"""
MIB = 2**20


def padded(size, model="root"):
    return post(b'{"x": 4}'.ljust(size), f"/models/{model}/predict")


def test_claims_share_the_limit_but_a_lone_a_small_or_a_modest_one_passes():
    budget = Budget(16 * MIB, "full")
    (first := Reservation(budget, "a")).acquire(20 * MIB)
    Reservation(budget, "a").acquire(60_000)
    Reservation(budget, "b").acquire(MIB)
    for owner in "ab":
        with pytest.raises(UnavailableError, match="full"):
            Reservation(budget, owner).acquire(100_000)
    first.set(0)
    Reservation(budget, "b").acquire(15 * MIB)
    assert budget.total == 16 * MIB


def test_stalled_uploads_keep_out_neither_small_requests_nor_another_model(plain_folder, connect):
    with serve(plain_folder, "--max-upload-bytes", 32 * MIB) as server:
        size = 31 * MIB // 16
        large = padded(size)
        stalled = [connect(server, large[:-1]) for _ in range(16)]
        wait_for(lambda: server.metric("held_bytes", use="uploads") == 16 * (size - 1))
        stalled.append(connect(server, large[:-1]))
        assert "--max-upload-bytes" in stalled[-1].read().json()["error"]
        assert server.predict([{"x": 4}], "/models/root/predict") == [2]
        assert connect(server, post(b'{"id": 1}'.ljust(size), "/models/table/predict")).read().status == 200
        stalled[0].send(large[-1:])
        assert stalled[0].read().status == 200
        for wire in stalled:
            wire.close()
        wait_for(lambda: server.metric("held_bytes") == 0)


def test_pipelined_requests_wait_as_bytes_and_not_as_objects(plain_folder, connect):
    with serve(plain_folder / "slow.onnx", "--max-batch-rows=1") as server:
        before, requests = server.resident_bytes(), post({"steps": FOR_EVER}) + post({}) * 900
        for _ in range(200):
            connect(server, requests)
        wait_for(lambda: server.metric("queue_rows") == 199)
        assert connect(server, get("/healthz")).read().status == 200
        assert server.resident_bytes() - before < 2 * 200 * len(requests) + 10e6


@pytest.fixture(params=["plain", "TLS"])
def port(request, make_certificate):
    if request.param == "plain":
        return []
    cert, key = make_certificate()
    return ["--tls-cert-file", cert, "--tls-key-file", key]


def test_unread_replies_are_bounded_and_keep_out_no_small_request(tmp_path, connect, port):
    """Each reply has 30 MB, so three fit."""
    with serve(save_graph(tmp_path / "wide.onnx", WIDE), "--max-reply-bytes", 100 * MIB, *port) as server:
        before, slow = server.resident_bytes(), []
        for count in range(1, 13):
            slow.append(connect(server, post([{"x": 0.1}] * 2000, "/predict", "connection: close")))
            wait_for(lambda count=count: server.metric("requests_total") == count)
        assert server.resident_bytes() - before < 250e6
        assert len(server.predict([{"x": 1}])[0]) == 768
        assert "--max-reply-bytes" in slow[-1].read().json()["error"]
        answer = slow[0].read()
        assert (len(answer.body), slow[0].is_closed()) == (int(answer.headers["content-length"]), True)
        for wire in slow:
            wire.close()
        wait_for(lambda: server.metric("held_bytes") == 0)


def test_reply_past_the_limit_is_refused_before_it_is_made_and_a_slow_reader_is_cut_off(tmp_path, connect, port):
    graphs = {"declared": WIDE, "secret": WIDE_IN_SECRET}
    for name, graph in graphs.items():
        save_graph(tmp_path / f"models/{name}.onnx", graph)
    with serve(tmp_path / "models", "--max-reply-bytes", 100 * MIB, "--body-timeout-s", 1, *port) as server:
        for name in graphs:
            refusal = connect(server, post([{"x": 0.1}] * 10_000, f"/models/{name}/predict")).read()
            assert (refusal.status, "--max-reply-bytes" in refusal.json()["error"]) == (413, True)
        assert server.metric("batch_rows_count") == 0
        for name in graphs:
            connect(server, post([{"x": 0.1}] * 2000, f"/models/{name}/predict"))
        wait_for(lambda: server.metric("dropped_connections_total", reason="slow_reader") == 2)
        wait_for(lambda: server.metric("held_bytes") == 0)


def test_run_that_the_runtime_has_no_memory_for_is_a_503(tmp_path):
    greedy = """g (int64[B] n) => (float[B] y) {
        most = ReduceMax(n) zeros = ConstantOfShape(most) total = ReduceSum(zeros) own = Cast<to = 1>(n)
        y = Add(own, total) }"""
    with serve(save_graph(tmp_path / "m.onnx", greedy)) as server:
        refusal = server.client.post("/predict", json={"n": 2**50})
        assert (refusal.status_code, "out of memory" in refusal.text) == (503, True)
        assert server.predict([{"n": 3}]) == [3]


def test_what_one_row_keeps_counts_towards_its_reply(plain_folder, connect):
    with serve(plain_folder / "root.onnx", "--max-reply-bytes", MIB) as server:
        request = {"instances": [{"x": 4, "note": "n" * 2 * MIB}], "parameters": {"keep": ["note"]}}
        assert "--max-reply-bytes" in connect(server, post(request)).read().json()["error"]
