"""On a GPU host: check CUDA's answers against the CPU's, and time the session by batch size, fused and not."""

import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from statistics import median

import numpy as np
import typer

import rawserve
from loadtest.workload import make_rows, model_file, unfused_file
from rawserve.artifact.description import describe
from rawserve.artifact.model import Model
from rawserve.signature.batch import Batch
from rawserve.signature.reader import Reader

BATCH_ROWS = (1, 16, 64, 256, 1024, 4096, 16384)
ROUNDS = 5
WANTED_ROWS_A_SECOND = 2_000_000


def seconds_a_batch(model: Model, batches: list[Batch], in_flight: int, seconds: float) -> float:
    """The time of the session alone, copies to and from the GPU included, with that many runs at once."""

    def run(_: int) -> int:
        count = 0
        while time.perf_counter() - started < seconds:
            model.run(batches[count % len(batches)])
            count += 1
        return count

    with ThreadPoolExecutor(in_flight) as pool:
        started = time.perf_counter()
        count = sum(pool.map(run, range(in_flight)))
    return (time.perf_counter() - started) / count


def largest_difference(model: Model, reference: Model, batches: list[Batch]) -> float:
    difference = 0.0
    for batch in batches:
        expected, found = reference.run(batch), model.run(batch)
        np.testing.assert_equal(found.unknown, expected.unknown)
        np.testing.assert_allclose(found.arrays, expected.arrays, atol=1e-5)
        difference = max(difference, np.abs(found.arrays[0] - expected.arrays[0]).max())
    return difference


def compare(device: str, seconds: float, rebuild: bool) -> None:
    fused = rawserve.load(path := model_file(rebuild), device=device, threads=1)
    cpu, unfused = (
        rawserve.load(path, device="cpu", threads=1),
        rawserve.load(unfused_file(rebuild), device=device, threads=1),
    )
    ways = {"CPU": (cpu, 1), "Fused": (fused, 1), "Not fused": (unfused, 1), "Fused, two in flight": (fused, 2)}
    placement = describe(fused)
    print(f"Nodes: {placement['nodes']}")
    print(f"On the CPU: {dict(Counter(node['operator'] for node in placement['cpu_nodes']))}\n")
    print(f"Milliseconds a batch, as medians of {ROUNDS} interleaved rounds. All but the first are on {device}.\n")
    print(f"| Rows | {' | '.join(ways)} | Largest difference |\n|{'---|' * (len(ways) + 2)}")
    columns, best = Reader(cpu.signature).read_rows(make_rows(2 * max(BATCH_ROWS))), 0.0
    for size in BATCH_ROWS:
        pieces = np.arange(len(columns)).reshape(-1, size)[:200]
        batches = [cpu.signature.collate_for_session(columns.take(rows)) for rows in pieces]
        difference = max(largest_difference(model, cpu, batches[:20]) for model in (fused, unfused))
        rounds = [
            [seconds_a_batch(model, batches, in_flight, seconds / ROUNDS) for model, in_flight in ways.values()]
            for _ in range(ROUNDS)
        ]
        times = [median(each) for each in zip(*rounds, strict=True)]
        best = max(best, size / min(times[1:]))
        print(f"| {size} | {' | '.join(f'{each * 1e3:.2f}' for each in times)} | {difference:.0e} |")
    print(f"\nThe session's best on {device} is {best:,.0f} rows a second; the goal is {WANTED_ROWS_A_SECOND:,}.\n")


def main(device: str = "cuda", seconds: float = 1.0, rebuild: bool = False) -> None:
    try:
        compare(device, seconds, rebuild)
    except rawserve.ModelError as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    typer.run(main)
