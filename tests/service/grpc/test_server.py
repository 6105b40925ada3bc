"""The gRPC port shares the process's keys, certificate, queue, rollouts and drain."""

import json
import signal
import socket
import subprocess
import sys
import threading
from collections import Counter, deque
from contextlib import contextmanager

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from loadtest.grpc_requests import INFER, OPTIONS
from tests.graphs import FOR_EVER, ROOT, WIDE, save_graph, save_rollout, scaled
from tests.grpc_client import ask, connected, first_output, infer, raw_request, refusal
from tests.server import COMMAND, serve, wait_for
from tests.service.held import serve_held

FOUR = raw_request(x=[4.0])


@contextmanager
def held(folder, *flags):
    """A server whose model waits, with its channel and a call that is running. Removing the file `hold` frees it."""
    flags = "--grpc-port", 0, "--max-wait-ms", 0.01, *flags
    with (
        serve_held(folder, save_graph(folder / "m.onnx", scaled(2)), *flags) as model,
        connected(server := model.server) as channel,
    ):
        (folder / "hold").touch()
        running = infer(channel).future(raw_request(x=[1111.0] * 100))
        wait_for(lambda: "1111" in (folder / "runs").read_text())
        yield server, channel, running


def test_call_that_is_cancelled_or_out_of_time_never_runs(tmp_path):
    with held(tmp_path) as (server, channel, running):
        cancelled = infer(channel).future(raw_request(x=[2222.0]))
        wait_for(lambda: server.metric("queue_rows") == 1)
        cancelled.cancel()
        wait_for(lambda: server.metric("requests_total", status="499") == 1)
        assert server.metric("requests_total") == 1

        def runs_out_of_time():
            """A call that was slow to arrive ends before the server's idea of its deadline, and counts as a 499."""
            assert refusal(infer(channel), raw_request(x=[2222.0]), timeout=0.3)[0] == "DEADLINE_EXCEEDED"
            return server.metric("requests_total", status="504")

        wait_for(runs_out_of_time)
        wait_for(lambda: server.metric("queue_rows") == 0)
        (tmp_path / "hold").unlink()
        assert first_output(running.result()) == [2222] * 100
        assert first_output(infer(channel)(FOUR)) == [8]
        assert "2222" not in (tmp_path / "runs").read_text()
        assert server.metric("requests_total", status="200") == 2


def test_servers_own_timeout_holds_for_a_call_with_no_deadline(tmp_path):
    with held(tmp_path, "--timeout-ms", 300) as (_, _, running):
        code, message = refusal(running.result)
        assert code == "DEADLINE_EXCEEDED"
        assert "--timeout-ms" in message


@pytest.mark.parametrize("limit", ["--max-grpc-calls=2", "--max-queue-rows=1"])
def test_call_past_a_limit_is_unavailable_while_health_still_answers(tmp_path, limit):
    with held(tmp_path, limit) as (server, channel, running):
        waiting = infer(channel).future(FOUR)
        wait_for(lambda: server.metric("queue_rows") == 1)
        code, message = refusal(infer(channel), FOUR)
        assert code == "UNAVAILABLE"
        assert limit.partition("=")[0] in message
        assert server.metric("requests_total", status="503") == 1
        assert ask(channel, "ServerReady").ready
        (tmp_path / "hold").unlink()
        assert (first_output(running.result())[0], first_output(waiting.result())) == (2222, [8])
        wait_for(lambda: refusal(infer(channel), FOUR)[0] == "OK")


def test_calls_that_wait_for_one_model_leave_room_for_another(plain_folder):
    with serve(plain_folder, "--grpc-port", 0, "--max-grpc-calls", 4) as server, connected(server) as channel:
        waiting = [infer(channel).future(raw_request("slow", steps=[FOR_EVER])) for _ in range(6)]
        wait_for(lambda: sum(call.done() for call in waiting) == 3)
        wait_for(lambda: refusal(infer(channel), raw_request("root", x=[4.0]))[0] == "OK")
        assert refusal(infer(channel), raw_request("slow", steps=[1]))[0] == "UNAVAILABLE"


def test_drain_fails_health_at_once_and_answers_what_is_under_way(tmp_path):
    with held(tmp_path, "--drain-s", 0.5) as (server, channel, running):
        watch = health_pb2_grpc.HealthStub(channel).Watch(health_pb2.HealthCheckRequest())
        assert next(watch).status == health_pb2.HealthCheckResponse.SERVING
        server.process.terminate()
        assert next(watch).status == health_pb2.HealthCheckResponse.NOT_SERVING
        wait_for(lambda: refusal(ask, channel, "ServerLive")[0] == "UNAVAILABLE")
        (tmp_path / "hold").unlink()
        server.close_clients()
        assert first_output(running.result())[0] == 2222
        assert server.process.wait(20) == 0


def test_calls_that_meet_the_end_of_a_drain_get_an_answer_or_a_status_that_clients_retry(plain_folder):
    with serve(plain_folder / "root.onnx", "--grpc-port=0", "--drain-s=0.1") as server, connected(server) as channel:
        server.close_clients()
        call, outcomes = infer(channel), Counter()
        calls = deque(call.future(FOUR) for _ in range(64))
        server.process.terminate()
        while calls:
            outcomes[calls.popleft().code().name] += 1
            if outcomes["UNAVAILABLE"] < 500:
                calls.append(call.future(FOUR))
        assert (set(outcomes), server.process.wait(20)) == ({"OK", "UNAVAILABLE"}, 0)


def test_call_whose_message_never_comes_gives_its_place_back(plain_folder):
    flags = "--grpc-port", 0, "--max-grpc-calls", 1, "--body-timeout-s", 0.3
    with serve(plain_folder / "root.onnx", *flags) as server, connected(server) as channel:
        over = threading.Event()
        outcome = refusal(channel.stream_unary(INFER), iter(over.wait, True), timeout=30)
        assert outcome == ("DEADLINE_EXCEEDED", "no whole message after 0.3 s")
        over.set()
        wait_for(lambda: refusal(infer(channel), FOUR)[0] == "OK")
        assert server.metric("requests_total", status="408") == 1


def test_reply_that_is_never_read_gives_its_room_back(tmp_path):
    flags = "--grpc-port=0", "--body-timeout-s=0.5", "--idle-timeout-s=0.3", "--timeout-ms=1000", "--max-grpc-calls=1"
    with serve(save_graph(tmp_path / "m.onnx", WIDE), "--max-batch-rows=2", *flags) as server:
        server.client.headers["connection"] = "close"
        with grpc.insecure_channel(server.grpc_address, [*OPTIONS, ("grpc.http2.bdp_probe", 0)]) as channel:
            unread = channel.unary_stream(INFER)(FOUR.SerializeToString())
            wait_for(lambda: server.metric("held_bytes", use="replies") > 8_000_000)
            wait_for(lambda: server.metric("held_bytes", use="replies") == 0)
            unread.cancel()
        with connected(server) as channel:
            assert first_output(infer(channel)(FOUR)) == [4] * 2_000_000


def test_keys_guard_all_but_health(plain_folder):
    keyed = serve(plain_folder / "root.onnx", "--grpc-port", 0, env={"RAWSERVE_API_KEY": "k"})
    with keyed as server, connected(server) as channel:
        assert refusal(infer(channel), FOUR)[0] == "UNAUTHENTICATED"
        assert "wrong" in refusal(infer(channel), FOUR, metadata=[("authorization", "Bearer x")])[1]
        for method in ("ServerMetadata", "ModelReady", "ModelMetadata", "ModelConfig", "RepositoryIndex"):
            assert refusal(ask, channel, method)[0] == "UNAUTHENTICATED"
            assert refusal(ask, channel, method, [("authorization", "Bearer k")])[0] == "OK"
        assert ask(channel, "ServerReady").ready
        assert first_output(infer(channel)(FOUR, metadata=[("authorization", "Bearer k")])) == [2]


@pytest.mark.parametrize("is_one_file", [False, True])
def test_certificate_is_the_http_ports_and_is_renewed_with_it(plain_folder, make_certificate, is_one_file):
    def renew():
        cert, key = make_certificate()
        trusted = cert.read_bytes()
        if is_one_file:
            cert.write_bytes(key.read_bytes() + trusted)
        return trusted, ["--tls-cert-file", cert, *(() if is_one_file else ("--tls-key-file", key))]

    def outcome(trusted):
        with connected(server, trusted) as channel:
            return refusal(infer(channel), FOUR, timeout=10)[0]

    old, flags = renew()
    with serve(plain_folder / "root.onnx", "--grpc-port", 0, "--poll-s", 0, *flags) as server:
        assert (outcome(old), outcome(None)) == ("OK", "UNAVAILABLE")
        new, _ = renew()
        server.process.send_signal(signal.SIGHUP)
        wait_for(lambda: "took up the new certificate" in server.log)
        assert (outcome(new), outcome(old)) == ("OK", "UNAVAILABLE")


def test_two_workers_split_shadow_and_log_calls_as_they_do_requests(tmp_path):
    for number in (1, 2, 3):
        save_graph(tmp_path / f"models/m/{number}/model.onnx", scaled(number))
    save_rollout(tmp_path / "models/m", "traffic = { 1 = 1, 2 = 1 }\nshadow = 3")
    flags = "--grpc-port", 0, "--workers", 2, "--prediction-log", tmp_path / "log", "--drain-s", 0
    with serve(tmp_path / "models", *flags) as server:
        server.wait_for_workers(2)
        by_key = {}
        for key in map(str, range(20)):
            with connected(server) as channel:
                reply = infer(channel)(FOUR, metadata=[("x-routing-key", key)])
            by_key[reply.id] = version = reply.model_version
            assert first_output(reply) == [4 * int(version)]
            assert (
                server.client.post("/predict", json={"x": 4}, headers={"x-routing-key": key}).json()["version"]
                == version
            )
        wait_for(lambda: server.metric("shadow_difference_count") + server.metric("shadow_skipped_total") == 40)
        assert server.metric("shadow_skipped_total") == server.metric("shadow_skipped_total", reason="busy") < 40
        server.stop()
    lines = [json.loads(line) for path in (tmp_path / "log").iterdir() for line in path.read_text().splitlines()]
    assert {line["_request_id"]: line["_version"] for line in lines}.items() > by_key.items()
    assert {(line["x"], line["_prediction"]) for line in lines} == {(4, 4), (4, 8)}


def test_port_that_another_server_has_is_refused_and_not_shared(tmp_path):
    model = save_graph(tmp_path / "m.onnx", ROOT)
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as other:
        command = [*COMMAND, "serve", model, "--port", "0", "--grpc-port", str(other.getsockname()[1])]
        done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.returncode == 1
    assert "--grpc-port" in done.stderr
    assert "Address already in use" in done.stderr


def test_without_the_extra_only_grpc_is_refused():
    command = [
        sys.executable,
        "-c",
        "import sys; sys.modules['grpc'] = None; from rawserve.cli.commands import main; main()",
    ]
    done = subprocess.run([*command, "serve", "--port=0", "--grpc-port=0"], capture_output=True, text=True, timeout=60)
    assert done.returncode == 1
    assert '--grpc-port needs the extra "grpc"' in done.stderr
    with serve(command=command) as server:
        assert len(server.predict([{"price": 1}])) == 1


@pytest.mark.parametrize(("last", "status"), [(1.0, "OK"), (float("inf"), "INVALID_ARGUMENT")])
def test_finished_calls_hold_no_memory(tmp_path, last, status):
    graph = "g (float[B, 1000] x) => (float[B] y) <int64[1] one = {1}> { y = ReduceSum<keepdims = 0>(x, one) }"
    request = raw_request(x=[1.0] * 999_999 + [last])
    request.inputs[0].shape[:] = 1000, 1000
    with serve(save_graph(tmp_path / "m.onnx", graph), "--grpc-port=0") as server, connected(server) as channel:
        sizes = []
        for _ in range(70):
            assert refusal(infer(channel), request)[0] == status
            sizes.append(server.resident_bytes())
        assert sizes[-1] - sizes[9] < 100e6
