"""Mix good rows, bad rows, disconnects, reloads and broken files on one server, and check every reply."""

import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from random import Random
from statistics import median
from threading import Event

import httpx
import numpy as np
import psutil
import typer

from loadtest.processes import Running, running
from loadtest.soak_model import PROBE_ROW
from loadtest.soak_releases import Releases, StuckError, metric, wait_for
from loadtest.soak_traffic import BATCH_ROWS, Client

SERVE = ["-m", "rawserve", "serve", "{model}", "--port={port}", "--device=cpu", "--poll-s=0.1"]
CLIENTS = 8
PAUSE_S = 0.5
# From the second quarter to the last; the first is warm-up. Three sessions that were never freed would pass it.
LEVEL_MB = 10


@dataclass
class Result:
    """`stuck` holds what the server should have done and never did."""

    requests: Counter[str] = field(default_factory=Counter)
    changes: Counter[str] = field(default_factory=Counter)
    rows_checked: int = 0
    versions: set[int] = field(default_factory=set)
    wrong: list[str] = field(default_factory=list)
    failed: list[str] = field(default_factory=list)
    stuck: list[str] = field(default_factory=list)
    loads: dict[str, int] = field(default_factory=dict)
    memory_mb: list[float] = field(default_factory=list)
    log: str = ""

    @property
    def quarters_mb(self) -> list[float]:
        return [median(part.tolist()) for part in np.array_split(np.repeat(self.memory_mb, 4), 4)]

    @property
    def is_level(self) -> bool:
        return self.quarters_mb[3] - self.quarters_mb[1] <= LEVEL_MB


def soak(seconds: float, seed: int, max_wait_ms: float = 0) -> Result:
    """Runs past `seconds` if it must, to make each kind of change once."""
    result, stop = Result(), Event()
    with tempfile.TemporaryDirectory() as scratch:
        folder, random = Path(scratch, "models"), Random(seed)
        releases = Releases(folder, random)
        command = [*SERVE, f"--max-batch-rows={BATCH_ROWS}", f"--max-wait-ms={max_wait_ms}"]
        with running(command, folder, PROBE_ROW) as server, ThreadPoolExecutor(CLIENTS) as threads:
            releases.url = server.url
            clients = [Client(server.url, releases, Random(f"{seed} {at}")) for at in range(CLIENTS)]
            runs = [threads.submit(client.run, stop) for client in clients]
            try:
                _make_changes(server, releases, random, seconds, result)
                stop.set()
                for run in runs:
                    run.result()
                wait_for("the queue to empty", lambda: metric(server.url, "queue_rows") == 0)
                for name in ("success", "failure"):
                    result.loads[name] = int(metric(server.url, "model_loads_total", result=name))
            except (StuckError, httpx.HTTPError, psutil.Error) as error:
                result.stuck.append(repr(error))
            finally:
                stop.set()
        result.log = Path(scratch, "servers.log").read_text()
    for client in clients:
        result.requests += client.sent
        result.rows_checked += client.rows_checked
        result.versions |= client.versions
        result.wrong += client.wrong
        result.failed += client.failed
    return result


def _make_changes(server: Running, releases: Releases, random: Random, seconds: float, result: Result) -> None:
    deadline, count = time.monotonic() + seconds, len(releases.changes)
    result.memory_mb.append(server.resident_mb())
    while time.monotonic() < deadline or result.changes.total() < count:
        if result.changes.total() % count == 0:
            changes = random.sample(releases.changes, count)
        change = changes.pop()
        change()
        result.changes[change.__name__.replace("_", " ")] += 1
        time.sleep(PAUSE_S)
        result.memory_mb.append(server.resident_mb())


def main(seconds: float = 600, seed: int = 0, max_wait_ms: float = 0) -> None:
    result = soak(seconds, seed, max_wait_ms)
    lines = {
        "Wrong answers": len(result.wrong),
        "Good requests that failed": len(result.failed),
        "Requests": _listing(result.requests),
        "Rows checked": f"{result.rows_checked:,}, from {len(result.versions)} versions",
        "Changes to the folder": _listing(result.changes),
        "Loads that the server counted": _listing(Counter(result.loads)),
        "Memory by quarter, median MB": " / ".join(f"{mb:.1f}" for mb in result.quarters_mb),
    }
    print(f"| Soak of {seconds:g} s, seed {seed} | |\n|---|---|")
    for name, value in lines.items():
        print(f"| {name} | {value} |")
    faults = [*result.wrong[:10], *result.failed[:10], *result.stuck]
    if not result.is_level:
        faults.append(f"memory rose by more than {LEVEL_MB} MB from the second quarter to the last")
    if faults:
        sys.exit("\n".join([*faults, "The server's log ends:", result.log[-3000:]]))


def _listing(counts: Counter[str]) -> str:
    return f"{counts.total():,}: " + ", ".join(f"{name} {count:,}" for name, count in counts.most_common())


if __name__ == "__main__":
    typer.run(main)
