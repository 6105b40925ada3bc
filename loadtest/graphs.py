"""The exported graph and its kernels against their alternatives, as ratios of CPU time on one thread."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from pathlib import Path
from statistics import median
from typing import Annotated, Any

import numpy as np
import onnx
import torch
import typer

import rawmodel as rm
import rawserve
from loadtest import workload
from rawserve.artifact.devices import choose_device
from rawserve.artifact.model import Model
from rawserve.artifact.session import open_session
from rawserve.signature.reader import Reader

ROUNDS, ROUND_S = 31, 0.04
BATCH_ROWS = (1, 256, 4096)
BAG_KEYS, BAG_WIDTHS, BAG_ROWS, LONGEST_BAG = 200_000, (7, 16, 32, 100, 300), (256, 4096), 40

Calls = Sequence[Callable[[], Any]]
"""The same work on different values, so that no round finds them all in the cache."""


def compare(name: str, ours: Calls, theirs: Calls, target: float) -> bool:
    def seconds(calls: Calls) -> float:
        start, count = time.thread_time(), 0
        while (spent := time.thread_time() - start) < ROUND_S:
            calls[count % len(calls)]()
            count += 1
        return spent / count

    rounds = [(seconds(ours), seconds(theirs)) for _ in range(ROUNDS)]
    ratio = median(other / own for own, other in rounds)
    own, other = (median(each) * 1e6 for each in zip(*rounds, strict=True))
    print(f"{name:<52}{own:>10,.0f} µs{other:>12,.0f} µs{ratio:>8.2f}x  wanted {target:g}x", flush=True)
    return ratio >= target


def compare_models(name: str, ours: Model, theirs: Model, target: float) -> list[bool]:
    columns, met = Reader(ours.signature).read_rows(workload.make_rows(2 * max(BATCH_ROWS))), []
    for rows in BATCH_ROWS:
        pieces = np.arange(len(columns)).reshape(-1, rows)[:200]
        batches = [ours.signature.collate_for_session(columns.take(piece)) for piece in pieces]
        np.testing.assert_allclose(ours.run(batches[0]).arrays, theirs.run(batches[0]).arrays, atol=1e-5)
        own, other = ([partial(model.run, batch) for batch in batches] for model in (ours, theirs))
        met.append(compare(f"{name}, {rows} rows", own, other, target))
    return met


def load(path: Path, kernels: bool) -> Model:
    return rawserve.load(path, device="cpu", threads=1, kernels=kernels)


def exported_by(checkout: Path) -> Path:
    """The workload's model, with the same weights, as another checkout's `rawmodel` writes it."""
    environment = {**os.environ, "PYTHONPATH": f"{checkout / 'service'}:{checkout / 'models'}"}
    code = "from loadtest.workload import model_file; print(model_file().resolve())"
    return Path(subprocess.check_output([sys.executable, "-c", code], cwd=checkout, env=environment, text=True).strip())


class Bags(torch.nn.Module):
    def __init__(self, width: int, pooling: Any) -> None:
        super().__init__()
        spec = rm.Spec({"bag": rm.IdList(dim=width, buckets=BAG_KEYS, pooling=pooling)})
        self.encoder = rm.Encoder(spec.fit([{"bag": [1]}]))

    def forward(self, batch: rm.Batch) -> Any:
        return self.encoder(batch)["bag"]


def pooling(folder: Path, width: int, mode: str) -> list[bool]:
    """Both are given the table's indices. Our time is that of a whole session, in which `Pool` is the only node."""
    rm.export(model := Bags(width, mode), path := folder / "bags.onnx")
    proto, table = onnx.load(path), model.encoder.table("bag").weight.detach()
    modulo, pool = proto.graph.node
    pool.input[-1] = modulo.input[0]
    proto.graph.node.remove(modulo)
    onnx.save(proto, path)
    run = partial(open_session(path, choose_device("cpu"), 1, [pool.op_type]).runtime.run, list(pool.output))
    bag = torch.nn.EmbeddingBag.from_pretrained(table, mode=mode, include_last_offset=True)
    random, met = np.random.default_rng(0), []
    for rows in BAG_ROWS:
        ours, theirs = [], []
        for _ in range(8 * max(BAG_ROWS) // rows):
            offsets = np.concatenate([[0], random.integers(0, LONGEST_BAG + 1, rows).cumsum()])
            indices = random.integers(0, BAG_KEYS, offsets[-1])
            ours.append(partial(run, {"bag__values": indices, "bag__offsets": offsets}))
            theirs.append(partial(bag, torch.from_numpy(indices), torch.from_numpy(offsets)))
        np.testing.assert_allclose(ours[0]()[0], theirs[0](), atol=1e-5)
        met.append(compare(f"kernel / EmbeddingBag, {mode} of width {width}, {rows} rows", ours, theirs, 1))
    return met


def lookup() -> bool:
    random = np.random.default_rng(0)
    keys = random.integers(-(2**63), 2**63 - 1, 1_000_000)
    ids = np.where(random.random(8192) < 0.1, 7, random.choice(keys, 8192))
    rows = {key: row for row, key in enumerate(keys.tolist(), 1)}
    ours = partial(rm.Lookup(keys), torch.from_numpy(ids))
    theirs = partial(np.vectorize(lambda key: rows.get(key, 0), otypes=[np.int64]), ids)
    np.testing.assert_array_equal(ours(), theirs())
    return compare("Lookup / np.vectorize, 1M keys", [ours], [theirs], 5)


def main(
    against: Annotated[
        Path | None, typer.Option(file_okay=False, exists=True, help="A checkout of release 1, which writes format 1.")
    ] = None,
) -> None:
    torch.set_num_threads(1)
    print(f"{'':<52}{'ours':>13}{'the other':>15}")
    stock = load(workload.model_file(), False)
    met = compare_models("kernels / standard nodes", load(workload.model_file(), True), stock, 1)
    if against:
        met += compare_models(
            "format 2 / format 1, standard nodes", stock, load(exported_by(against.resolve()), False), 0.95
        )
    with tempfile.TemporaryDirectory() as folder:
        for width, mode in product(BAG_WIDTHS, ("sum", "mean", "max")):
            met += pooling(Path(folder), width, mode)
    sys.exit(not all([*met, lookup()]))


if __name__ == "__main__":
    typer.run(main)
