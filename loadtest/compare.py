"""Serve the reference workload side by side, in interleaved rounds, and print the medians."""

import shutil
import sys
from collections import defaultdict
from contextlib import ExitStack
from statistics import median

import numpy as np
import typer

from loadtest.processes import Load, running, write_bodies
from loadtest.workload import FOLDER, make_rows, model_file

RAWSERVE = ["-m", "rawserve", "serve", "{model}", "--port={port}", "--threads=1"]
PEERS = {"plain FastAPI": ["-m", "loadtest.peers.plain_fastapi", "{port}"]}
# Rows a request, and connections.
SHAPES = {"crowd": (1, 64), "alone": (1, 1), "ranking": (100, 8)}


def main(rounds: int = 5, seconds: int = 3, rebuild: bool = False, device: str = "cpu") -> None:
    if not shutil.which("wrk"):
        sys.exit("this needs wrk: apt-get install wrk")
    model, rows = model_file(rebuild), make_rows(10_000)
    bodies = {shape: write_bodies(FOLDER / f"{shape}.jsonl", rows, size) for shape, (size, _) in SHAPES.items()}
    commands = {"rawserve": [*RAWSERVE, f"--device={device}"], **PEERS}
    loads: dict[tuple[str, str], list[Load]] = defaultdict(list)
    with ExitStack() as stack:
        servers = {name: stack.enter_context(running(command, model, rows[0])) for name, command in commands.items()}
        expected = servers["rawserve"].predict(rows[:100])
        for server in servers.values():
            np.testing.assert_allclose(server.predict(rows[:100]), expected, atol=1e-5)
        for _ in range(rounds):
            for shape, (_, connections) in SHAPES.items():
                for name, server in servers.items():
                    loads[name, shape].append(server.drive(bodies[shape], connections, seconds))
        memory = {name: server.resident_mb() for name, server in servers.items()}
    print(f"Model: {model.stat().st_size / 1e6:.0f} MB. Requests a second: median (range), p99.\n")
    print(f"| Server | {' | '.join(SHAPES)} | Memory |\n|{'---|' * (len(SHAPES) + 2)}")
    for name in commands:
        print(f"| {name} | {' | '.join(_cell(loads[name, shape]) for shape in SHAPES)} | {memory[name]:.0f} MB |")


def _cell(loads: list[Load]) -> str:
    rates = [load.rate for load in loads]
    failed = sum(load.refused + load.lost for load in loads)
    text = f"{median(rates):,.0f} ({min(rates):,.0f}-{max(rates):,.0f}), {median(load.p99_ms for load in loads):.1f} ms"
    return f"{text}, {failed} failed" if failed else text


if __name__ == "__main__":
    typer.run(main)
