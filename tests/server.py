"""A real server process on a free loopback port."""

import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import httpx
import psutil
from prometheus_client.parser import text_string_to_metric_families
from typer.main import get_command

from rawserve.cli.commands import app
from tests.forking import Fork

COMMAND = [sys.executable, "-m", "rawserve"]
# Without these two rights, root is bound by permissions as any user is.
UNPRIVILEGED = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] * (os.geteuid() == 0) + COMMAND
WAYS = ("serve", "setup", "uvicorn")
"""`rawserve serve`; the same with `--setup` and a middleware; and the app on stock uvicorn."""
DEFAULT_WAY = os.environ.get("TEST_SERVER_WAY", "serve")


def wait_for(condition, timeout_s=60):
    """Poll another process until `condition` gives something true, and return that."""
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still false after {timeout_s} s"
        time.sleep(0.02)
    return result


def sum_of(scrape, name, /, **labels):
    """The sum of the samples of `rawserve_<name>` that have these labels."""
    lines = [line for line in scrape.splitlines() if line.startswith(f"rawserve_{name}")]  # The parser is slow.
    return sum(
        sample.value
        for family in text_string_to_metric_families("\n".join(lines))
        for sample in family.samples
        if sample.name == f"rawserve_{name}" and labels.items() <= sample.labels.items()
    )


class Server:
    def __init__(self, process, log_path):
        self.process = process
        self._log_path = log_path
        self.url, port = wait_for(self._address).groups()
        self.port = int(port)
        self._clients = {}

    @property
    def client(self):
        """One for each thread, because a shared pool may close a connection that another thread has just taken."""
        if (thread := threading.get_ident()) not in self._clients:
            self._clients[thread] = httpx.Client(base_url=self.url, timeout=60, trust_env=False, verify=False)
        return self._clients[thread]

    def close_clients(self):
        while self._clients:
            self._clients.popitem()[1].close()

    def stop(self):
        """Sends SIGTERM, and expects a clean exit. An idle connection would delay that by a second."""
        self.close_clients()
        self.process.terminate()
        assert self.process.wait(60) == 0, self.log

    @property
    def log(self):
        return self._log_path.read_text()

    @property
    def grpc_address(self):
        return re.search(r"gRPC will listen on (\S+)", self.log)[1]

    def _address(self):
        assert self.process.poll() is None, self.log
        return re.search(r"(?:listening|running) on (https?://(?:127\.0\.0\.1|\[::1\]):(\d+))", self.log)

    def is_ready(self):
        assert self.process.poll() is None, self.log
        return self.client.get("/readyz").status_code == 200

    def predict(self, rows, path="/predict", **envelope):
        reply = self.client.post(path, json={"instances": rows, **envelope})
        assert reply.status_code == 200, reply.text
        return reply.json()["predictions"]

    def metric(self, name, /, **labels):
        return sum_of(self.client.get("/metrics").text, name, **labels)

    def worker_pids(self):
        return [int(pid) for pid in re.findall(r"\(pid (\d+)\) takes connections", self.log)]

    def wait_for_workers(self, count):
        """A lone process has no workers, and logs none."""
        wait_for(lambda: count == 1 or len(self.worker_pids()) == count)

    def resident_bytes(self):
        """Without the libraries' pages, which a fork gains as it first runs them."""
        memory = psutil.Process(self.process.pid).memory_info()
        return memory.rss - memory.shared

    @contextmanager
    def held(self):
        """Stops the process, so that all that is sent meanwhile is there at once when it goes on."""
        self.process.send_signal(signal.SIGSTOP)
        try:
            wait_for(lambda: psutil.Process(self.process.pid).status() == psutil.STATUS_STOPPED)
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)


def _start(command, log_path, env):
    """Forks where it can. With `env` it starts afresh, since the loader or an import may have to read that."""
    with log_path.open("w") as log:
        if env is None and command[:2] == [sys.executable, "-m"]:
            return Fork(command[2:], log_path)
        return subprocess.Popen(command, stdout=log, stderr=log, env={**os.environ, **(env or {})})


def _as_variables(arguments):
    """`rawserve serve`'s arguments, for an app that takes none. It has no gRPC."""
    given = get_command(app).commands["serve"].make_context("serve", arguments).params
    return {
        f"RAWSERVE_{name.upper()}": str(value)
        for name, value in given.items()
        if value is not None and name != "grpc_port"
    }


def _start_in_way(way, command, arguments, log_path, env):
    if way == "uvicorn":
        stock = ["uvicorn", "--factory", "rawserve:create_app", "--port", "0", "--no-access-log"]
        return Fork(stock, log_path, _as_variables(arguments) | (env or {}))
    setup = ["--setup", "tests.extension:setup", "--unguarded-grpc"] * (way == "setup")
    return _start([*command, "serve", "--port", "0", *setup, *arguments], log_path, env)


@contextmanager
def serve(*arguments, env=None, ready=True, command=COMMAND, way=DEFAULT_WAY):
    """`arguments` are those of `rawserve serve`. Waits until the server is ready, unless told not to."""
    with tempfile.TemporaryDirectory() as folder:
        log_path = Path(folder, "log")
        process = _start_in_way(way, command, list(map(str, arguments)), log_path, env)
        try:
            server = Server(process, log_path)
            try:
                if ready:
                    wait_for(server.is_ready)
                yield server
                assert "Traceback" not in server.log, server.log
            finally:
                server.close_clients()
        finally:
            process.kill()
            process.wait()
