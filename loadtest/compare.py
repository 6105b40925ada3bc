"""Serve the reference workload side by side, in interleaved rounds, and write a table and a plot."""

import os
import shutil
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import numpy as np
import onnx
import typer

from loadtest.peers.encodings import Rows
from loadtest.peers.lineup import SHAPES, Entry, lineup
from loadtest.peers.scoring import Scorer, Tensors
from loadtest.plot import draw
from loadtest.processes import SERVER_CORE, Running, running
from loadtest.report import Results, markdown
from loadtest.workload import FOLDER, make_rows, model_file

# Connections for the plot, between those of `alone` and `crowd`.
SWEEP = (4, 16)
Only = Annotated[list[str] | None, typer.Option(help="rawserve, rawserve-plain, FastAPI, Mosec or Triton; repeatable.")]


def main(
    rounds: Annotated[int, typer.Option(min=1)] = 4,
    seconds: Annotated[int, typer.Option(min=1)] = 1,
    only: Only = None,
    sweep: bool = True,
    rebuild: bool = False,
    device: str = "cpu",
) -> None:
    if not shutil.which("wrk"):
        sys.exit("this needs wrk: apt-get install wrk")
    model, rows = model_file(rebuild), make_rows(10_000)
    scorer = Scorer(str(model))
    entries = _chosen(lineup(model, _without_manifest(model), scorer, device), only or [])
    results = Results(entries, model.stat().st_size / 1e6, rounds, seconds)
    batches = [scorer.collate(request) for request in _split(rows, SHAPES["ranking"][0])]
    with ExitStack() as stack:
        servers = []
        for entry in entries:
            start = running(entry.arguments, model, rows[0], entry.path, entry.python, entry.encoding, entry.is_peer)
            try:
                server = stack.enter_context(start)
            except (RuntimeError, OSError) as error:
                results.failures[entry.name] = str(error)
                continue
            _check_answers(entry, server, scorer, rows)
            servers.append((entry, server, _write_requests(entry, rows)))
        for turn in range(rounds):
            print(f"Round {turn + 1} of {rounds}", file=sys.stderr)
            for shape, (size, connections) in SHAPES.items():
                for entry, server, files in servers:
                    if shape in entry.shapes:
                        load = server.drive(files[size], connections, seconds)
                        results.loads[entry.name, size, connections].append(load)
            results.bare.append(_bare_rate(scorer, batches, seconds))
        for connections in SWEEP if sweep else ():
            for entry, server, files in servers:
                if 1 in files:
                    results.loads[entry.name, 1, connections].append(server.drive(files[1], connections, seconds))
        results.memory_mb = {entry.name: server.resident_mb() for entry, server, _ in servers}
    print(table := markdown(results))
    (FOLDER / "results.md").write_text(table)
    draw(results, FOLDER / "latency.svg")


def _chosen(entries: list[Entry], only: list[str]) -> list[Entry]:
    known, wanted = {entry.server.lower() for entry in entries}, set(",".join(only).lower().split(",")) - {""}
    if wanted - known:
        sys.exit(f"error: --only takes {', '.join(sorted(known))}, not {', '.join(sorted(wanted - known))}")
    return [entry for entry in entries if entry.server.lower() in (wanted or known)]


def _without_manifest(model: Path) -> Path:
    """The same graph as a plain ONNX file. The counts of unknown values go too: only a manifest explains them."""
    proto, path = onnx.load(model), model.with_name("plain.onnx")
    del proto.metadata_props[:]
    for output in [output for output in proto.graph.output if output.name != "score"]:
        proto.graph.output.remove(output)
    onnx.save(proto, path)
    return path


def _split(rows: Rows, size: int) -> list[Rows]:
    return [rows[start : start + size] for start in range(0, len(rows), size)]


def _write_requests(entry: Entry, rows: Rows) -> dict[int, Path]:
    sizes, stem = {SHAPES[shape][0] for shape in entry.shapes}, type(entry.encoding).__name__
    return {size: entry.encoding.write(FOLDER / f"{stem}-{size}.requests", _split(rows, size)) for size in sizes}


def _check_answers(entry: Entry, server: Running, scorer: Scorer, rows: Rows) -> None:
    """Compare with the bare session, which also warms the server."""
    for request in (rows[:1], *_split(rows[:500], 100)):
        expected = scorer.run(scorer.collate(request))
        np.testing.assert_allclose(server.predict(request), expected, atol=1e-5, err_msg=f"{entry.name} disagrees")


def _bare_rate(scorer: Scorer, batches: list[Tensors], seconds: int) -> float:
    """Batches a second through the session alone, on the servers' core."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {SERVER_CORE})
    started, count = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - started) < seconds:
        scorer.run(batches[count % len(batches)])
        count += 1
    os.sched_setaffinity(0, cores)
    return count / elapsed


if __name__ == "__main__":
    typer.run(main)
