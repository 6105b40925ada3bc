"""What the worst request bodies cost a server that has one core and the default limits.

`cpu` compares the server's CPU time for the same ids in several forms. `health` times `/healthz` beside each body
that the limits allow. `memory` gives the growth of a new server's peak memory as it refuses a body. Linux only.
"""

import http.client
import json
import os
import sys
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, closing, suppress
from dataclasses import dataclass
from enum import StrEnum
from statistics import median
from typing import Annotated, NamedTuple
from urllib.parse import urlsplit

import numpy as np
import typer

from loadtest.processes import CLIENT_CORE, SERVE, Running, running, unwind_on_sigterm
from loadtest.workload import FOLDER
from loadtest.worst_bodies import PAST_LIMITS, SAME_IDS, WITHIN_LIMITS, Case, Request
from loadtest.worst_models import ROW, model_file

PROBE_PAUSE_S = 0.005
# Probes go on after the reply, because freeing a request can hold up the server too.
AFTERMATH_S = 0.05


class Measure(StrEnum):
    CPU = "cpu"
    HEALTH = "health"
    MEMORY = "memory"


class Reply(NamedTuple):
    """`status` is 0 when none came."""

    status: int
    body: bytes
    seconds: float


@dataclass(frozen=True)
class Line:
    """A row of a table. `answered` is whether the server's reply was the right one, without which `value` is void."""

    name: str
    cells: Sequence[str]
    value: float
    answered: bool


def main(
    measure: Annotated[list[Measure] | None, typer.Option(help="Repeatable. All three by default.")] = None,
    only: Annotated[str, typer.Option(help="Keep the bodies whose name holds this text.")] = "",
    rounds: Annotated[int, typer.Option(min=1, help="Times to send each body for `cpu`.")] = 5,
    repeats: Annotated[int, typer.Option(min=1, help="Times to send each body for `health`.")] = 2,
    patience: Annotated[float, typer.Option(min=0.1, help="Seconds to wait for a reply.")] = 15,
    rebuild: bool = False,
) -> None:
    unwind_on_sigterm()
    text = report(measure or list(Measure), only, rounds, repeats, patience, rebuild)
    (FOLDER / "worst.md").write_text(text)


def report(
    measures: Sequence[Measure],
    only: str = "",
    rounds: int = 5,
    repeats: int = 2,
    patience: float = 15,
    rebuild: bool = False,
) -> str:
    """Measure, print each table as it grows, and return them all as Markdown."""
    for name in ("narrow", "wide"):
        model_file(name, rebuild)

    def wanted(case: Case) -> bool:
        return only.lower() in case.name.lower()

    groups = [[first, *filter(wanted, rest)] for first, *rest in SAME_IDS if any(map(wanted, [first, *rest]))]
    tables = {
        Measure.CPU: _table(
            ["Same ids", "Status", "Server CPU, ms", "Against bare"],
            (line for group in groups for line in _cpu_times(group, rounds, patience)),
            "CPU time against bare ids",
            "x",
        ),
        Measure.HEALTH: _table(
            ["Within the limits", "MB", "Status", "Reply, s", "Longest wait of `/healthz`, s"],
            _health_waits(list(filter(wanted, WITHIN_LIMITS)), repeats, patience),
            "Wait of `/healthz`",
            " s",
        ),
        Measure.MEMORY: _table(
            ["Past the limits", "KB of gzip", "Status", "Server CPU, ms", "Growth of peak memory, MB"],
            (_refusal(case, patience) for case in filter(wanted, PAST_LIMITS)),
            "Memory to refuse a body",
            " MB",
        ),
    }
    cores, lines = os.sched_getaffinity(0), []
    os.sched_setaffinity(0, {CLIENT_CORE})
    try:
        for measure in measures:
            for line in tables[measure]:
                print(line, flush=True)
                lines.append(line)
    finally:
        os.sched_setaffinity(0, cores)
    return "\n".join(lines) + "\n"


def _table(headings: list[str], lines: Iterator[Line], measure: str, unit: str) -> Iterator[str]:
    seen: list[Line] = []
    for line in lines:
        if not seen:
            yield f"| {' | '.join(headings)} | Right reply |\n|{'---|' * (len(headings) + 1)}"
        seen.append(line)
        verdict = "yes" if line.answered else "no"
        yield f"| {line.name} | {' | '.join(line.cells)} | {verdict} |"
    if not seen:
        print(f"{measure}: no body has such a name.", file=sys.stderr)
        return
    worst = max(seen, key=lambda line: line.value)
    yield f"\n{measure}: {worst.value:.3g}{unit} at worst of {len(seen)} ({worst.name}).\n"


def _cpu_times(group: list[Case], rounds: int, patience: float) -> Iterator[Line]:
    """The forms take turns, so that a change in the host's speed falls on all. Each must get the first's scores."""
    requests = [case.make() for case in group]
    seconds: list[list[float]] = [[] for _ in group]
    replies: dict[int, Reply] = {}
    with _serving(group[0]) as server:
        for _ in range(rounds):
            for at, request in enumerate(requests):
                before = server.cpu_seconds()
                replies[at] = _send(server, request, patience)
                seconds[at].append(server.cpu_seconds() - before)
            # A server that is still busy with one request would charge its time to the next.
            if any(reply.status != 200 for reply in replies.values()):
                break
    answered = True
    for at, case in enumerate(group):
        answered = answered and replies[at].status == 200
        ratio = median(seconds[at]) / median(seconds[0])
        agrees = answered and np.allclose(_scores(replies[at]), _scores(replies[0]), rtol=0, atol=1e-6)
        yield Line(
            case.name, [_status(replies[at]), f"{median(seconds[at]) * 1000:.0f}", f"{ratio:.2f}x"], ratio, agrees
        )


def _health_waits(cases: list[Case], repeats: int, patience: float) -> Iterator[Line]:
    with ExitStack() as stack:
        servers: dict[tuple[str, ...], Running] = {}
        for case in cases:
            if (key := (case.model, *case.flags)) not in servers:
                stack.close()
                servers = {key: stack.enter_context(_serving(case))}
            request, wait = case.make(), 0.0
            for _ in range(repeats):
                reply, longest = _probe_beside(servers[key], request, patience)
                wait = max(wait, longest)
                if not (answered := reply.status in case.statuses and wait < patience):
                    # The server may be frozen, so the next body gets a new one.
                    servers = {}
                    break
            shown = f"{wait:.3f}" if wait < patience else f"over {patience:g}"
            cells = [f"{len(request.body) / 1e6:.1f}", _status(reply), f"{reply.seconds:.2f}", shown]
            yield Line(case.name, cells, wait, answered)


def _probe_beside(server: Running, request: Request, patience: float) -> tuple[Reply, float]:
    """The reply, and the longest wait of a probe. Each probe opens a connection, as those of Kubernetes do."""
    longest, end = 0.0, float("inf")
    with ThreadPoolExecutor(1) as pool:
        sent = pool.submit(_send, server, request, patience)
        while time.monotonic() < end and longest < patience:
            probe = _send(server, Request(b"", "/healthz"), patience, "GET")
            longest = max(longest, probe.seconds if probe.status == 200 else patience)
            if sent.done():
                end = min(end, time.monotonic() + AFTERMATH_S)
            time.sleep(PROBE_PAUSE_S)
    return sent.result(), longest


def _refusal(case: Case, patience: float) -> Line:
    """Each body has a new server, because memory that an earlier one freed would hide its own."""
    request = case.make()
    with _serving(case) as server:
        server.reset_peak()
        rest_mb, before = server.peak_mb(), server.cpu_seconds()
        reply = _send(server, request, patience)
        growth, cpu_ms = server.peak_mb() - rest_mb, (server.cpu_seconds() - before) * 1000
    cells = [f"{len(request.body) / 1e3:.0f}", _status(reply), f"{cpu_ms:.0f}", f"{growth:.0f}"]
    return Line(case.name, cells, growth, reply.status in case.statuses)


def _serving(case: Case) -> AbstractContextManager[Running]:
    return running([*SERVE, *case.flags], model_file(case.model), ROW)


def _send(server: Running, request: Request, patience: float, method: str = "POST") -> Reply:
    status, body, start = 0, b"", time.perf_counter()
    connection = http.client.HTTPConnection(urlsplit(server.url).netloc, timeout=patience)
    with closing(connection), suppress(OSError, http.client.HTTPException):
        # A refusal may come, and the connection close, before the upload ends.
        with suppress(BrokenPipeError, ConnectionResetError):
            connection.request(method, request.path, request.body, dict(request.headers))
        reply = connection.getresponse()
        status, body = reply.status, reply.read()
    return Reply(status, body, time.perf_counter() - start)


def _status(reply: Reply) -> str:
    return str(reply.status or "none")


def _scores(reply: Reply) -> list[float]:
    answer = json.loads(reply.body)
    return list(np.ravel(answer["predictions"] if "predictions" in answer else answer["outputs"][0]["data"]))


if __name__ == "__main__":
    typer.run(main)
