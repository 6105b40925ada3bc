"""What shared tables, `--tables` and `--network` save and cost. Linux only."""

import os
import shutil
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
import typer

import rawmodel as rm
from loadtest import workload
from loadtest.peers.lineup import SHAPES
from loadtest.processes import SERVE, Running, running
from loadtest.ranking import Bench, command_for, rate_line

TABLE_BYTES, CHECK_ROWS = 400_000_000, 4000
TABLES = {
    "Hashed ids": (64, None),
    "1.6 million ids": (64, int),
    "1.6 million strings of 12 bytes": (64, "{:012x}".format),
    "6.3 million ids": (16, int),
}
"""Each one's width, and what makes the keys of its vocabulary, of which each worker makes its own hash table."""


def _export(path: Path, width: int, make_key: Any, seed: int) -> None:
    torch.manual_seed(seed)
    size = TABLE_BYTES // (4 * width)
    keys = [make_key(number * 7919) for number in range(size)] if make_key else [0]
    kind = rm.Category(dim=width) if isinstance(keys[0], str) else rm.Id(dim=width)
    spec = rm.Spec({"item": kind if make_key else rm.Id(dim=width, hash="murmur3_32", buckets=size)})
    rm.export(workload.ClickModel(spec.fit({"item": key} for key in keys)), path)


def _settle(server: Running, loads: int) -> None:
    server.wait_for_loads(loads)
    time.sleep(3)  # For the old version to drain.


def _rest_and_peak(folder: Path, workers: int) -> tuple[float, float]:
    """With the first file, and while the second takes its place."""
    (served := folder / f"{workers}/m/1").mkdir(parents=True)
    os.link(folder / "1.onnx", served / "model.onnx")
    with running([*SERVE, f"--workers={workers}"], served.parents[1], {"item": 0}, cores=2) as server:
        _settle(server, workers)
        samples = [server.held_mb()]
        (newer := served.with_name("2")).mkdir()
        os.link(folder / "2.onnx", newer / "model.onnx")
        (reloading := threading.Thread(target=_settle, args=(server, 2 * workers))).start()
        while reloading.is_alive():
            samples.append(server.held_mb())
    shutil.rmtree(served.parents[1])
    return samples[0], max(samples)


def memory(bench: Bench) -> Iterator[str]:
    for name, (width, make_key) in TABLES.items():
        for seed in (1, 2):
            _export(bench.folder / f"{seed}.onnx", width, make_key, seed)
        (one, one_peak), (four, four_peak) = (_rest_and_peak(bench.folder, workers) for workers in (1, 4))
        size = (bench.folder / "1.onnx").stat().st_size / 1e6
        title = f"{name}, in a file of {size:,.0f} MB"
        yield f"| {title}: four workers against one | {four:,.0f} against {one:,.0f} MB |"
        yield f"| The same, at the peak of a reload | {four_peak:,.0f} against {one_peak:,.0f} MB |"


def _compare(bench: Bench, shape: str, requests: list[dict[str, Any]], *files: Path) -> list[float]:
    with ExitStack() as stack:
        servers = [stack.enter_context(running(SERVE, file, {"id0": 1})) for file in files]
        return bench.rates(SHAPES[shape][1], *((server, requests) for server in servers))


def tables(bench: Bench) -> Iterator[str]:
    model, check, rows = workload.model_file(), workload.make_rows(CHECK_ROWS, 1), workload.make_rows(20_000)
    each = SHAPES["ranking"][0]
    requests = [{"instances": rows[start : start + each]} for start in range(0, len(rows), each)]
    for stored in ("int8", "float16"):
        compiled = bench.compiled(model, tables=stored, check=check)
        share = compiled.stat().st_size / model.stat().st_size
        yield f"| The click model's file with {stored} tables | {share:.2f} |"
        after, before = _compare(bench, "ranking", requests, compiled, model)
        yield rate_line("Its ranking rate", after, before)


def network(bench: Bench) -> Iterator[str]:
    model, requests = workload.model_file(), workload.make_shortlists(40)
    check = [row | each["context"] for each in requests[20:] for row in each["instances"][:200]]
    # The weights are random, so the scores barely differ, and the error as a share of that says little.
    compiled = bench.compiled(model, network="int8", check=check, tolerance=0.5)
    has_vnni = "vnni" in Path("/proc/cpuinfo").read_text()
    title = f"The shortlist with an int8 network, {'with' if has_vnni else 'without'} VNNI"
    after, before = _compare(bench, "shortlist", requests[:20], compiled, model)
    yield rate_line(title, after, before)


if __name__ == "__main__":
    typer.run(command_for(memory, tables, network))
