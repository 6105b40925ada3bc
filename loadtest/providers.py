"""On a GPU host: check CUDA's answers against the CPU's, list node placement, and time both by batch size."""

import sys
import time
from collections import Counter
from pathlib import Path
from statistics import median

import numpy as np
import typer

import rawserve
from loadtest.workload import make_rows, model_file
from rawserve.artifact.description import describe
from rawserve.artifact.model import Model
from rawserve.signature.batch import Batch
from rawserve.signature.reader import Reader

BATCH_ROWS = (1, 16, 64, 256, 1024, 4096)


def seconds_a_batch(model: Model, batches: list[Batch], seconds: float) -> float:
    """The median time of the session alone, copies to and from the card included."""
    times: list[float] = []
    end = time.perf_counter() + seconds
    while (started := time.perf_counter()) < end or len(times) < 5:
        model.run(batches[len(times) % len(batches)])
        times.append(time.perf_counter() - started)
    return median(times)


def compare(path: Path, seconds: float) -> None:
    cpu, cuda = rawserve.load(path, device="cpu", threads=1), rawserve.load(path, device="cuda", threads=1)
    placement = describe(cuda)
    print(f"Nodes: {placement['nodes']}")
    print(f"On the CPU: {dict(Counter(node['operator'] for node in placement['cpu_nodes']))}\n")
    columns = Reader(cpu.signature).read_rows(make_rows(4 * max(BATCH_ROWS)))
    print("| Rows | CPU, ms | CUDA, ms | CPU, rows/s | CUDA, rows/s | Largest difference |\n|---|---|---|---|---|---|")
    for size in BATCH_ROWS:
        batches = [
            cpu.signature.collate_for_session(columns.take(rows))
            for rows in np.arange(len(columns)).reshape(-1, size)[:200]
        ]
        difference = 0.0
        for batch in batches[:20]:
            expected, found = cpu.run(batch), cuda.run(batch)
            np.testing.assert_equal(found.unknown, expected.unknown)
            np.testing.assert_allclose(found.arrays, expected.arrays, atol=1e-5)
            difference = max(difference, np.abs(found.arrays[0] - expected.arrays[0]).max())
        on_cpu, on_cuda = (seconds_a_batch(model, batches, seconds) for model in (cpu, cuda))
        times = f"{on_cpu * 1e3:.2f} | {on_cuda * 1e3:.2f} | {size / on_cpu:,.0f} | {size / on_cuda:,.0f}"
        print(f"| {size} | {times} | {difference:.0e} |")


def main(seconds: float = 1.0, rebuild: bool = False) -> None:
    try:
        compare(model_file(rebuild), seconds)
    except rawserve.ModelError as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    typer.run(main)
