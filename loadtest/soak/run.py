"""One soak, and the verdict on it."""

import asyncio
import os
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import cycle
from pathlib import Path
from random import Random
from statistics import median
from threading import Event

import httpx
import numpy as np
import psutil

from loadtest.processes import CORES, free_port, running
from loadtest.soak.crowds import Crowds
from loadtest.soak.grpc_traffic import GrpcClient
from loadtest.soak.logged import check_log
from loadtest.soak.mishaps import Mishaps, Outage
from loadtest.soak.model import PROBE_ROW
from loadtest.soak.probes import Probe, probing
from loadtest.soak.proxy import proxied
from loadtest.soak.releases import Releases, StuckError, metric, wait_for
from loadtest.soak.traffic import BATCH_ROWS, Client, Failure, Ledger

SERVE = ["-m", "rawserve", "serve", "{model}", "--port={port}", "--device=cpu", "--poll-s=0.1"]
# The budgets are lowered so that a few clients fill them.
HARD = ["--workers=2", "--stuck-s=5", f"--max-upload-bytes={2**26}", f"--max-reply-bytes={2**26}"]
# Without these two rights, root is bound by permissions as any user is.
UNPRIVILEGED = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] * (os.geteuid() == 0)
LOGGING = ["--prediction-log-share=0.05", "--prediction-log-file-s=1"]
CLIENTS = 8
PAUSE_S, CALM_S = 0.5, 4
LONGEST_PROBE_S = 1
# From the second quarter to the last; the first is warm-up. Each version that was never freed would add 4 MB.
LEVEL_MB = 10


@dataclass
class Result:
    """`stuck` holds what the server should have done and never did."""

    ledgers: list[Ledger] = field(default_factory=list)
    changes: Counter[str] = field(default_factory=Counter)
    outages: list[Outage] = field(default_factory=list)
    probes: list[Probe] = field(default_factory=list)
    stuck: list[str] = field(default_factory=list)
    loads: dict[str, int] = field(default_factory=dict)
    memory_mb: list[float] = field(default_factory=list)
    logged_lines: int = 0
    wrong_lines: list[str] = field(default_factory=list)
    log: str = ""

    @property
    def wrong(self) -> list[str]:
        return [each for ledger in self.ledgers for each in ledger.wrong] + self.wrong_lines

    @property
    def lost(self) -> list[Failure]:
        """Requests that got neither an answer nor a 503."""
        return [each for ledger in self.ledgers for each in ledger.lost]

    @property
    def failed(self) -> list[Failure]:
        """Those of them that a killed worker does not explain."""
        return [each for each in self.lost if not (each.status in (0, 502) and self.met_an_outage(each))]

    @property
    def failed_probes(self) -> list[Probe]:
        slow = (each for each in self.probes if each.status != 200 or each.ended - each.started > LONGEST_PROBE_S)
        return [each for each in slow if each.status or not self.was_cut_off(each)]

    @property
    def quarters_mb(self) -> list[float]:
        return [median(part.tolist()) for part in np.array_split(np.repeat(self.memory_mb, 4), 4)]

    def met_an_outage(self, request: Failure) -> bool:
        return any(request.started <= ended and request.ended >= began for began, ended in self.outages)

    def was_cut_off(self, probe: Probe) -> bool:
        """Whether it was under way at the very moment at which a worker was killed or frozen."""
        return any(probe.started - 0.05 <= began <= probe.ended for began, _ in self.outages)

    def total(self, count: Callable[[Ledger], Counter[str]]) -> Counter[str]:
        return sum(map(count, self.ledgers), Counter[str]())


def soak(seconds: float, seed: int, max_wait_ms: float = 0, is_hard: bool = True) -> Result:
    """Runs past `seconds` if it must, to make each kind of change once.

    Unless it `is_hard`, it has one worker, no proxy, no crowds and no mishaps: only mixed requests and releases.
    """
    result, stop, random = Result(), Event(), Random(seed)
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        folder, log = Path(scratch, "models"), Path(scratch, "servers.log")
        releases = Releases(folder, random)
        flags = [f"--max-batch-rows={BATCH_ROWS}", f"--max-wait-ms={max_wait_ms}", *HARD * is_hard]
        grpc_port, scored = free_port(), Path(scratch, "scored")
        flags += [f"--grpc-port={grpc_port}", f"--prediction-log={scored}", *LOGGING]
        command = [*UNPRIVILEGED, sys.executable, *SERVE, *flags]
        server = stack.enter_context(running(command[1:], folder, PROBE_ROW, python=command[0], cores=len(CORES)))
        releases.url = url = server.url
        changes, watched = releases.changes, server.process
        if is_hard:
            mishaps = Mishaps(server.url, log, releases)
            changes, result.outages = changes + mishaps.changes, mishaps.outages
            watched = psutil.Process(mishaps.pids(1)[0])
            url = stack.enter_context(proxied(server.url, Path(scratch)))
            result.probes = stack.enter_context(probing(server.url))
        threads = stack.enter_context(ThreadPoolExecutor(CLIENTS + 2))
        stack.callback(stop.set)
        clients: list[Client | GrpcClient] = [Client(url, releases, Random(f"{seed} {at}")) for at in range(CLIENTS)]
        clients.append(GrpcClient(f"127.0.0.1:{grpc_port}", releases, Random(seed)))
        result.ledgers = [client.ledger for client in clients]
        runs = [threads.submit(client.run, stop) for client in clients]
        if is_hard:
            result.ledgers.append((crowds := Crowds([url, server.url], releases, Random(seed))).ledger)
            runs.append(threads.submit(_send_crowds, crowds, watched, stop, result))
        try:
            _make_changes(changes, random, seconds, result)
            stop.set()
            for run in runs:
                run.result()
            wait_for("the server to hold nothing", lambda: _holds_nothing(server.url))
            for name in ("success", "failure"):
                result.loads[name] = int(metric(server.url, "model_loads_total", result=name))
            for name, expected in {"task_failures_total": 0, "worker_restarts_total": len(result.outages)}.items():
                if (found := metric(server.url, name)) != expected:
                    result.stuck.append(f"{name} is {found}, not {expected}")
        except (StuckError, httpx.HTTPError, psutil.Error) as error:
            result.stuck.append(repr(error))
        result.logged_lines, result.wrong_lines = check_log(scored)
        result.log = log.read_text()
    return result


def _holds_nothing(url: str) -> bool:
    return metric(url, "queue_rows") == metric(url, "held_bytes") == 0


def _make_changes(changes: list[Callable[[], None]], random: Random, seconds: float, result: Result) -> None:
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline or not result.changes:
        for change in random.sample(changes, len(changes)):
            change()
            result.changes[change.__name__.replace("_", " ")] += 1
            time.sleep(PAUSE_S)


def _send_crowds(crowds: Crowds, watched: psutil.Process, stop: Event, result: Result) -> None:
    """Memory is read in the calm after each crowd."""
    for kind in cycle(crowds.kinds):
        asyncio.run(kind())
        is_over = stop.wait(CALM_S)
        result.memory_mb.append(watched.memory_info().rss / 1e6)
        if is_over:
            return
