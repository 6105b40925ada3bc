import os
import resource
import signal
from contextlib import suppress

import psutil

from tests.server import serve, sum_of, wait_for
from tests.wire import Wire, get, post


def has_ended(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    return True


def test_frozen_worker_is_replaced_and_none_outlives_its_supervisor(plain_folder):
    with serve(plain_folder / "root.onnx", "--workers=2", "--stuck-s=3") as server:
        server.close_clients()
        server.wait_for_workers(2)
        try:
            os.kill(frozen := server.worker_pids()[0], signal.SIGSTOP)
            wait_for(lambda: len(server.worker_pids()) == 3)
            assert (has_ended(frozen), server.log.count("its event loop was frozen")) == (True, 1)
            with Wire(server, post({"x": 4})) as wire:
                assert wire.read().status == 200
                wire.send(get("/metrics"))
                assert sum_of(wire.read().body.decode(), "worker_restarts_total") == 1

            os.kill(server.worker_pids()[-1], signal.SIGSTOP)
            server.process.kill()
            wait_for(lambda: all(map(has_ended, server.worker_pids())), 30)
        finally:
            for pid in server.worker_pids():
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)


def test_log_that_cannot_be_written_is_counted_and_harms_no_request(plain_folder):
    """A limit on the size of files stands in for a full disk."""
    with serve(plain_folder / "root.onnx", "--access-log", "--drain-s=0") as server:
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (1, 1))
        assert [server.predict([{"x": 4}]) for _ in range(20)] == [[2]] * 20
        assert server.metric("lost_log_lines_total") >= 20
        server.stop()
