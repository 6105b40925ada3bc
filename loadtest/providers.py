"""On a GPU host: check each form's answers against the CPU's, and time its session by batch size."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

import numpy as np
import typer

import rawserve
from loadtest.workload import make_rows, model_file
from rawserve.artifact.devices import choose_device
from rawserve.artifact.model import Model
from rawserve.artifact.pipeline import Form
from rawserve.signature.batch import Batch
from rawserve.signature.reader import Reader

BATCH_ROWS = (1, 16, 100, 256, 1024, 4096, 16384)
ROUNDS = 5
FORMS: dict[str, Form] = {"Packed": "packed", "Embeddings on the CPU": "host_tables", "The file's nodes": "file"}


def seconds_a_batch(model: Model, batches: list[Batch], in_flight: int, seconds: float) -> float:
    """The time of the session alone, with its packing and its copies, and with that many runs at once."""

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


def compare(path: Path, device: str, seconds: float) -> None:
    cpu = rawserve.load(path, device="cpu", threads=1)
    models = {title: Model(path, choose_device(device), 1, form != "file", form) for title, form in FORMS.items()}
    ways = {"CPU": (cpu, 1), **{title: (model, 1) for title, model in models.items()}}
    ways["Packed, two in flight"] = models["Packed"], 2
    print(f"Milliseconds a batch, as medians of {ROUNDS} interleaved rounds. All but the first are on {device}.\n")
    print(f"| Rows | {' | '.join(ways)} | Largest difference |\n|{'---|' * (len(ways) + 2)}")
    columns, best = Reader(cpu.signature).read_rows(make_rows(2 * max(BATCH_ROWS))), np.zeros(len(ways))
    for size in BATCH_ROWS:
        pieces = np.arange(len(columns) // size * size).reshape(-1, size)[:200]
        batches = [cpu.signature.collate_for_session(columns.take(rows)) for rows in pieces]
        difference = max(largest_difference(model, cpu, batches[:20]) for model in models.values())
        rounds = [
            [seconds_a_batch(model, batches, in_flight, seconds / ROUNDS) for model, in_flight in ways.values()]
            for _ in range(ROUNDS)
        ]
        times = np.array([median(each) for each in zip(*rounds, strict=True)])
        best = np.maximum(best, size / times)
        print(f"| {size} | {' | '.join(f'{each * 1e3:.2f}' for each in times)} | {difference:.0e} |")
    print(f"| Most rows a second | {' | '.join(f'{each:,.0f}' for each in best)} | |\n")


def main(device: str = "cuda", seconds: float = 1.0, rebuild: bool = False, mixed: bool = False) -> None:
    try:
        compare(model_file(rebuild, mixed), device, seconds)
    except rawserve.ModelError as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    typer.run(main)
