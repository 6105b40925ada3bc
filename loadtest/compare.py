"""Serve the reference workload side by side, in interleaved rounds, then send rawserve the worst bodies."""

import os
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any

import httpx
import numpy as np
import typer

from loadtest import worst
from loadtest.peers.encodings import Request
from loadtest.peers.lineup import SHAPES, Entry, Files, lineup
from loadtest.peers.scoring import Scorer, Tensors
from loadtest.plot import draw
from loadtest.processes import CORES, SERVER_CORE, Running, require_wrk, running, unwind_on_sigterm
from loadtest.report import Results, markdown
from loadtest.workload import FOLDER, hollow_file, make_rows, make_shortlists, model_file, plain_file
from rawserve.artifact.pipeline import FORM_WORDS

# Connections for the plot, between those of `alone` and `crowd`.
SWEEP = (4, 16)
Only = Annotated[
    list[str] | None,
    typer.Option(
        help="rawserve, rawserve-no-kernels, rawserve-setup, rawserve-uvicorn, rawserve-plain, rawserve-hollow, Mosec, "
        "Mosec-hollow, FastAPI or Triton; on a GPU, rawserve-embeddings-cpu too; repeatable."
    ),
]
Batches = Annotated[str, typer.Option(help="Mosec's batch sizes to try in this shape. The fastest counts.")]


def main(
    rounds: Annotated[int, typer.Option(min=1)] = 4,
    seconds: Annotated[int, typer.Option(min=1)] = 1,
    only: Only = None,
    mosec_crowd: Batches = "16,32,64",
    mosec_ranking: Batches = "1,2,4,8",
    sweep: Annotated[bool | None, typer.Option(help="Draw the plot. On unless --only is given.")] = None,
    bodies: Annotated[bool | None, typer.Option(help="Run loadtest.worst too. On unless --only is given.")] = None,
    rebuild: bool = False,
    mixed: Annotated[bool, typer.Option(help="Serve a model of mixed widths and poolings.")] = False,
    device: Annotated[str, typer.Option(help="For rawserve and Mosec. The other peers stay on the CPU.")] = "cpu",
    cores: Annotated[int, typer.Option(min=1, help="For each server, which still has one worker.")] = 1,
) -> None:
    require_wrk()
    if cores >= max(len(CORES), 2):
        sys.exit(f"error: --cores {cores} leaves none of this host's {len(CORES)} for wrk")
    unwind_on_sigterm()
    sweep = not only if sweep is None else sweep
    bodies = not only if bodies is None else bodies
    mosec_batches = {"crowd": _sizes(mosec_crowd), "alone": [1], "ranking": _sizes(mosec_ranking), "shortlist": [1]}
    model, rows = model_file(rebuild, mixed), make_rows(10_000)
    requests = {size: _split(rows, size) for size in (1, 100)} | {SHAPES["shortlist"][0]: make_shortlists(20)}
    files = Files(model, plain_file(model), hollow_file(model))
    scorer, hollow_scorer = Scorer(str(files.plain)), Scorer(str(files.hollow))
    entries = _chosen(lineup(files, scorer, device, mosec_batches), only or [])
    results = Results(entries, files, rounds, seconds, device)
    batches = [scorer.collate(request["instances"]) for request in requests[SHAPES["ranking"][0]]]
    with ExitStack() as stack:
        servers = []
        for entry in entries:
            start = running(
                entry.arguments, entry.file, rows[0], entry.path, entry.python, entry.encoding, entry.is_peer, cores
            )
            try:
                server = stack.enter_context(start)
            except (RuntimeError, OSError) as error:
                results.failures[entry.name] = " ".join(str(error).split())
                continue
            if device != "cpu" and not entry.is_peer:
                print(f"{entry.name} runs {_form(server)}", file=sys.stderr)
            _check_answers(entry, server, hollow_scorer if results.is_hollow(entry) else scorer, requests)
            servers.append((entry, server, _write_requests(entry, requests)))
        for turn in range(rounds):
            print(f"Round {turn + 1} of {rounds}", file=sys.stderr)
            for shape, (size, connections) in SHAPES.items():
                for entry, server, written in servers:
                    if shape in entry.shapes:
                        load = server.drive(written[size], connections, seconds)
                        results.loads[entry.name, size, connections].append(load)
            results.bare.append(_bare_rate(scorer, batches, seconds))
        for connections in SWEEP if sweep else ():
            for entry, server, written in servers:
                if 1 in written and not results.is_hollow(entry):
                    results.loads[entry.name, 1, connections].append(server.drive(written[1], connections, seconds))
        results.memory_mb = {entry.name: server.resident_mb() for entry, server, _ in servers}
    print(table := markdown(results))
    (FOLDER / "results.md").write_text(table)
    if sweep:
        draw(results, FOLDER / "latency.svg")
    if bodies:
        (FOLDER / "results.md").write_text(f"{table}\n{worst.report(list(worst.Measure), rebuild=rebuild)}")


def _form(server: Running) -> str:
    """A GPU's server may have fallen back to another than its entry asks for."""
    (model,) = httpx.get(httpx.URL(server.url).copy_with(path="/models"), trust_env=False).json()["models"]
    return f"{FORM_WORDS[model['graph']]} ({model['graph_reason']})"


def _sizes(text: str) -> list[int]:
    if not all(size.isdecimal() and int(size) > 0 for size in text.split(",")):
        sys.exit(f"error: {text!r} is not a list of batch sizes, such as 16,32,64")
    return [int(size) for size in text.split(",")]


def _chosen(entries: list[Entry], only: list[str]) -> list[Entry]:
    known, wanted = {entry.server.lower() for entry in entries}, set(",".join(only).lower().split(",")) - {""}
    if wanted - known:
        sys.exit(f"error: --only takes {', '.join(sorted(known))}, not {', '.join(sorted(wanted - known))}")
    return [entry for entry in entries if entry.server.lower() in (wanted or known)]


def _split(rows: list[dict[str, Any]], size: int) -> list[Request]:
    return [{"instances": rows[start : start + size]} for start in range(0, len(rows), size)]


def _write_requests(entry: Entry, requests: dict[int, list[Request]]) -> dict[int, Path]:
    """`requests` and the files are by their rows a request."""
    sizes, stem = {SHAPES[shape][0] for shape in entry.shapes}, type(entry.encoding).__name__
    return {size: entry.encoding.write(FOLDER / f"{stem}-{size}.requests", requests[size]) for size in sizes}


def _check_answers(entry: Entry, server: Running, scorer: Scorer, requests: dict[int, list[Request]]) -> None:
    """Compare with the bare session, which also warms the server."""
    for request in (request for shape in entry.shapes for request in requests[SHAPES[shape][0]][:5]):
        beside = {key: value for key, value in request.items() if key != "instances"}
        found = server.predict(request["instances"], **beside)
        np.testing.assert_allclose(found, scorer.answer(request), atol=1e-5, err_msg=f"{entry.name} disagrees")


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
