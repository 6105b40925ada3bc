"""Offer the reference workload at several times its peak rate, and print how much of the peak is still served.

A shared host's speed swings, so each overload is compared with the mean of the peaks just before and just after it.
"""

import os
import resource
from collections import Counter, defaultdict
from functools import partial
from statistics import median
from typing import Any, NamedTuple

import msgspec
import typer

from loadtest.peers.encodings import proxy_headers
from loadtest.processes import CLIENT_CORE, SERVE, running
from loadtest.workload import make_rows, model_file
from rawserve.bench.connection import Target
from rawserve.bench.loops import closed_loop, open_loop
from rawserve.bench.report import LOST, Report

# Rows a request, and the connections that find the peak.
PEAKS = {1: 64, 100: 8}
CROWD = 512
COLUMNS = (
    "Load",
    "Peak a second",
    "Sent a second (times the peak)",
    "Good, share of the peak (range)",
    "200: p50 / p99 ms",
    "503: p50 / p99 ms",
    "503 from when due: p99 ms",
    "Replies",
    "Generator: lag p99 ms, CPU",
)


class Round(NamedTuple):
    peak: float
    report: Report

    @property
    def share(self) -> float:
        return self.report.good_rate / self.peak


def main(rounds: int = 7, seconds: float = 6, factor: float = 3, pool: int = 2048) -> None:
    """`pool` is the open loop's connections. With one request on each, it bounds what can be waiting."""
    model, rows = model_file(), make_rows(10_000)
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    results: dict[str, list[Round]] = defaultdict(list)
    with running(SERVE, model, rows[0]) as server:
        os.sched_setaffinity(0, {CLIENT_CORE})
        targets = {size: _target(server.url, rows, size) for size in PEAKS}
        for _ in range(rounds):
            for size, target in targets.items():
                find_peak = partial(closed_loop, target, connections=PEAKS[size], seconds=seconds / 3)
                before = find_peak().good_rate
                flood = open_loop(target, rate=factor * before, connections=pool, seconds=seconds)
                between = find_peak().good_rate
                name = f"{size}-row requests at {factor:g}x the peak"
                results[name].append(Round((before + between) / 2, flood))
                if size > 1:
                    crowd = closed_loop(target, connections=CROWD, seconds=seconds)
                    peak = (between + find_peak().good_rate) / 2
                    results[f"{size}-row requests on {CROWD} connections"].append(Round(peak, crowd))
        memory = server.resident_mb()
    print(f"Medians of {rounds} rounds of {seconds:g} s. Times count from sending, unless marked.")
    print(f"The open loop has {pool} connections. The server ended at {memory:.0f} MB.\n")
    print(f"| {' | '.join(COLUMNS)} |\n|{'---|' * len(COLUMNS)}")
    for name, runs in results.items():
        print(f"| {' | '.join(_cells(name, runs))} |")


def _target(url: str, rows: list[dict[str, Any]], size: int) -> Target:
    bodies = (msgspec.json.encode({"instances": rows[at : at + size]}) for at in range(0, len(rows), size))
    target = Target.of(url, bodies)
    for at, request in enumerate(target.requests):
        added = "".join(f"\r\n{name}: {value}" for name, value in proxy_headers().items())
        target.requests[at] = request.replace(b"\r\n", f"{added}\r\n".encode(), 1)
    return target


def _cells(name: str, runs: list[Round]) -> list[str]:
    shares, reports = [run.share for run in runs], [run.report for run in runs]
    counts = sum((Counter(report.counts) for report in reports), Counter[int]())
    refusals = [report.outcomes[503].latency.p99_ms for report in reports if 503 in report.outcomes]
    lags = [report.lag.p99_ms for report in reports if report.lag]
    times_the_peak = median(run.report.sent_rate / run.peak for run in runs)
    return [
        name,
        f"{median(run.peak for run in runs):,.0f}",
        f"{median(report.sent_rate for report in reports):,.0f} ({times_the_peak:.1f}x)",
        f"{median(shares):.0%} ({min(shares):.0%}-{max(shares):.0%})",
        *(_latency(reports, status) for status in (200, 503)),
        _middle(refusals),
        ", ".join(f"{'lost' if status == LOST else status}: {count:,}" for status, count in sorted(counts.items())),
        f"{_middle(lags)}, {median(report.cpu_share for report in reports):.0%}",
    ]


def _latency(reports: list[Report], status: int) -> str:
    seen = [report.outcomes[status].since_sent for report in reports if status in report.outcomes]
    return f"{_middle([times.p50_ms for times in seen])} / {_middle([times.p99_ms for times in seen])}"


def _middle(values: list[float]) -> str:
    return f"{median(values):,.1f}" if values else "-"


if __name__ == "__main__":
    typer.run(main)
