"""Servers and `wrk` as processes, pinned to different cores."""

import json
import math
import os
import re
import shutil
import signal
import socket
import ssl
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx
import psutil

from loadtest.peers.encodings import JsonRows

CORES = sorted(os.sched_getaffinity(0))
SERVER_CORE, CLIENT_CORE = CORES[0], CORES[-1]
SERVE = ["-m", "rawserve", "serve", "{model}", "--port={port}", "--device=cpu", "--threads=1"]
_JSON = JsonRows()


@dataclass(frozen=True)
class Load:
    """What `wrk` saw. `refused` replies had an error status, and `lost` requests got none."""

    replies: int
    refused: int
    lost: int
    seconds: float
    p50_ms: float
    p99_ms: float

    @property
    def rate(self) -> float:
        """Good answers a second."""
        return (self.replies - self.refused) / self.seconds


@dataclass(frozen=True)
class Running:
    url: str
    process: psutil.Popen
    encoding: JsonRows = _JSON
    log: Path = Path(os.devnull)
    log_start: int = 0
    certificate: Path | None = None

    def predict(self, rows: list[dict[str, Any]], **beside: Any) -> list[Any]:
        headers, body = self.encoding.encode({"instances": rows, **beside})
        trust = ssl.create_default_context(cafile=self.certificate) if self.certificate else True
        reply = httpx.post(self.url, content=body, headers=headers, timeout=30, trust_env=False, verify=trust)
        return self.encoding.decode(reply.raise_for_status())

    def resident_mb(self) -> float:
        return float(sum(process.memory_info().rss for process in self._processes())) / 1e6

    def held_mb(self) -> float:
        """By PSS, which counts a shared page once. It misses one that nobody has read, so shared tables count whole."""
        rollups = "".join(Path(f"/proc/{process.pid}/smaps_rollup").read_text() for process in self._processes())
        private = sum(map(int, re.findall(r"Pss_(?:Anon|File):\s*(\d+)", rollups))) * 1024
        shared = 0
        for descriptor in Path(f"/proc/{self.process.pid}/fd").iterdir():
            with suppress(FileNotFoundError):  # A reload closes it.
                shared += descriptor.stat().st_blocks * 512 if descriptor.readlink().name.startswith("memfd:") else 0
        return (private + shared) / 1e6

    def wait_for_loads(self, count: int) -> None:
        """Until its workers have loaded so many versions between them."""
        while self.log.read_bytes()[self.log_start :].count(b" INFO serving ") < count:
            time.sleep(0.2)

    def cpu_seconds(self) -> float:
        """The CPU time of every thread, from each process's clock: `/proc` counts only in steps of 10 ms."""
        # This is the clock id that Linux's clock_getcpuclockid gives, which Python does not wrap.
        return sum(time.clock_gettime(~process.pid << 3 | 2) for process in self._processes())

    def _wait_until_idle(self) -> None:
        """It goes on with what a client left behind, on the core that the next server needs."""
        before = -math.inf
        while (now := self.cpu_seconds()) - before > 0.005:
            before = now
            time.sleep(0.02)

    def peak_mb(self) -> float:
        """The highest resident size since the start, or since `reset_peak`."""
        statuses = "".join(Path(f"/proc/{process.pid}/status").read_text() for process in self._processes())
        return sum(map(int, re.findall(r"VmHWM:\s*(\d+)", statuses))) * 1024 / 1e6

    def reset_peak(self) -> None:
        for process in self._processes():
            Path(f"/proc/{process.pid}/clear_refs").write_text("5")

    def _processes(self) -> list[psutil.Process]:
        return [self.process, *self.process.children(recursive=True)]

    def drive(self, bodies: Path, connections: int, seconds: float) -> Load:
        """wrk takes only whole seconds, so it is interrupted, counting from the line that says it has read the file."""
        script = Path(__file__).with_name("post.lua")
        wrk = ["wrk", "-t1", f"-c{connections}", f"-d{int(seconds) + 1}s", "--timeout=30s", "-s", str(script), self.url]
        command = ["taskset", "-c", str(CLIENT_CORE), *wrk, "--", str(bodies)]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            assert process.stdout is not None
            process.stdout.readline()
            time.sleep(seconds)
            process.send_signal(signal.SIGINT)
            load = Load(**json.loads(process.stdout.readlines()[-1]))
        self._wait_until_idle()
        return load


def require_wrk() -> None:
    if not shutil.which("wrk"):
        sys.exit("this needs wrk: apt-get install wrk")


def unwind_on_sigterm() -> None:
    """Have SIGTERM end this process as an exception does, so that `running` stops its servers."""
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


@contextmanager
def running(
    arguments: Sequence[str],
    model: Path,
    row: dict[str, Any],
    path: str = "/predict",
    python: str = sys.executable,
    encoding: JsonRows = _JSON,
    gently: bool = False,
    cores: int = 1,
    certificate: Path | None = None,
) -> Iterator[Running]:
    """Start Python with `arguments`, in which `{port}` and `{model}` are filled in, and wait until it scores `row`.

    `gently` asks it to stop before it is killed, so that it can free its shared memory and sockets. With a
    `certificate`, it is called over TLS.
    """
    port = free_port()
    command = [python, *(argument.format(port=port, model=model) for argument in arguments)]
    environment = {**os.environ, "MODEL_FILE": str(model.resolve()), "ORT_DISABLE_TELEMETRY": "1"}
    pinned = ["taskset", "-c", ",".join(map(str, CORES[:cores]))]
    with (model.parent / "servers.log").open("a") as log:
        log_start = log.tell()
        process = psutil.Popen([*pinned, *command], env=environment, stdout=log, stderr=log)
    url = f"{'https' if certificate else 'http'}://127.0.0.1:{port}{path}"
    server = Running(url, process, encoding, Path(log.name), log_start, certificate)
    try:
        _wait_until_it_answers(server, row)
        yield server
    finally:
        with suppress(psutil.NoSuchProcess):
            members = [*process.children(recursive=True), process]
            try:
                if gently:
                    _ask_to_stop(process)
            finally:
                for member in members:
                    with suppress(psutil.NoSuchProcess):
                        member.kill()
        process.wait()


def _ask_to_stop(process: psutil.Popen) -> None:
    # Triton can crash on its way out, before it has removed its shared memory.
    regions = [each.path for each in process.memory_maps() if each.path.startswith("/dev/shm/triton_")]
    process.terminate()
    psutil.wait_procs([process], timeout=2)
    for region in regions:
        Path(region).unlink(missing_ok=True)


def _wait_until_it_answers(server: Running, row: dict[str, Any]) -> None:
    deadline = time.monotonic() + 180
    while server.process.poll() is None and time.monotonic() < deadline:
        with suppress(httpx.HTTPError):
            server.predict([row])
            return
        time.sleep(0.2)
    status = server.process.poll()
    cause = "gave no answer" if status is None else f"exited with status {status}"
    logged = server.log.read_bytes()[server.log_start :][-2000:].decode(errors="replace")
    raise RuntimeError(f"the server {cause}; its log ends:\n{logged}")
