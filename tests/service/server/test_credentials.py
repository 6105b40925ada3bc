import signal
import ssl

import pytest

from tests.server import COMMAND, serve, wait_for
from tests.wire import post


def asking(key):
    return post({"x": 4}, "/predict", f"authorization: Bearer {key}")


def rewrite(path, text):
    """In one step, so that no poll meets the file while it is empty."""
    (draft := path.with_suffix(".draft")).write_text(text)
    draft.replace(path)


def status(wire, request):
    wire.send(request)
    return wire.read().status


@pytest.mark.parametrize(("workers", "poll_s"), [(2, 0.02), (1, 0)])
def test_revoked_key_stops_working_on_every_open_connection(plain_folder, tmp_path, connect, workers, poll_s):
    (keys := tmp_path / "keys").write_text("old\n")
    with serve(plain_folder / "root.onnx", "--api-key-file", keys, "--workers", workers, "--poll-s", poll_s) as server:
        server.wait_for_workers(workers)
        wires = [connect(server) for _ in range(20)]

        def change(action, words, times):
            action()
            if not poll_s:
                server.process.send_signal(signal.SIGHUP)
            wait_for(lambda: server.log.count(words) == times * workers)

        def statuses(key):
            return {status(wire, asking(key)) for wire in wires}

        assert statuses("old") == {200}
        change(lambda: rewrite(keys, "new\n"), "took up the new keys", 1)
        assert (statuses("old"), statuses("new")) == ({401}, {200})
        change(keys.unlink, "checking the keys failed", 1)
        assert statuses("new") == {200}
        change(lambda: rewrite(keys, "# new\n"), "took up the new keys", 2)
        assert statuses("new") == statuses("") == {401}


def test_every_worker_takes_up_a_renewed_certificate_but_not_a_broken_one(plain_folder, make_certificate):
    cert, key = make_certificate()
    flags = ["--tls-cert-file", cert, "--tls-key-file", key, "--workers=2", "--poll-s=0.02"]
    with serve(plain_folder / "root.onnx", *flags) as server:

        def shown():
            return {ssl.get_server_certificate(("127.0.0.1", server.port)) for _ in range(20)}

        server.wait_for_workers(2)
        make_certificate()
        # A worker that looked between the writing of the two files takes them up twice.
        wait_for(lambda: all(f"took up the new certificate worker={number}" in server.log for number in (0, 1)))
        assert shown() == {renewed := cert.read_text()}
        before = server.metric("task_failures_total", task="certificate")
        cert.write_text("half a certificate")
        wait_for(lambda: server.metric("task_failures_total", task="certificate") > before)
        assert shown() == {renewed}


def test_key_file_may_be_a_pipe(plain_folder, connect):
    command = ["bash", "-c", 'exec "$@" --api-key-file <(echo secret)', "-", *COMMAND]
    with serve(plain_folder / "root.onnx", command=command) as server:
        assert [connect(server, asking(key)).read().status for key in ("secret", "other")] == [200, 401]
