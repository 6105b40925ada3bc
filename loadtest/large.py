"""Ten million keys, and then a model past 2 GiB: `python -m loadtest.large`. Needs 5 GB of memory and 4 GB of disk.

Each stage has a process of its own, so that its peak memory is its own. Linux only.
"""

import argparse
import multiprocessing
import pickle
import re
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

import rawserve
from loadtest.processes import running

KEYS = 10_000_000
SMALL_DIM, LARGE_DIM = 4, 56
_SERVE = ["-m", "rawserve", "serve", "{model}", "--port", "{port}", "--device", "cpu"]


def key(number: int) -> int:
    """Distinct and spread over int64, because the multiplier is odd."""
    return number * 0x9E3779B97F4A7C15 % 2**64 - 2**63


def fit(folder: Path, keys: int) -> None:
    import rawmodel as rm

    features = rm.Spec({"item": rm.Id(dim=SMALL_DIM)}).fit({"item": key(number)} for number in range(keys))
    if len(features.vocabularies["item"]) != keys:
        raise RuntimeError(f"{keys} distinct ids gave {features.vocabularies['item']}")
    (folder / "vocabularies").write_bytes(pickle.dumps(features.vocabularies))


def export(path: Path, dim: int) -> None:
    """The table's row r is r, r + 1, ..., so an answer shows which row was read."""
    import torch

    import rawmodel as rm
    from rawmodel.features.spec import Features

    class Network(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            vocabularies = pickle.loads(path.with_name("vocabularies").read_bytes())
            self.encoder = rm.Encoder(Features(rm.Spec({"item": rm.Id(dim=dim)}), vocabularies, {}))

        def forward(self, batch: Any) -> Any:
            return self.encoder(batch).concat()

    model = Network()
    (table,) = (parameter.detach() for parameter in model.parameters())
    torch.add(torch.arange(len(table), dtype=table.dtype)[:, None], torch.arange(dim, dtype=table.dtype), out=table)
    rm.export(model, path)


def load(path: Path, dim: int, rows: dict[int, int]) -> None:
    _check(rawserve.load(path, device="cpu", map_data=True).predict([{"item": each} for each in rows]), dim, rows)


def serve(path: Path, dim: int, rows: dict[int, int]) -> tuple[float, float]:
    start = time.monotonic()
    with running([*_SERVE, "--map-data"], path, {"item": 0}) as server:
        _check(server.predict([{"item": each} for each in rows]), dim, rows)
        return time.monotonic() - start, _peak_gb(server.process.pid)


def shrink(path: Path, out: Path, keys: int) -> None:
    import rawmodel as rm

    rm.compile(path, out, tables="int8", check=[{"item": key(number)} for number in range(0, keys, keys // 1000 + 1)])


def serve_from_two_workers(path: Path, dim: int, rows: dict[int, int]) -> tuple[float, float]:
    """Its memory is the PSS of all the processes. An int8 answer is right to half a step of its embedding's scale."""
    start = time.monotonic()
    with running([*_SERVE, "--workers=2"], path, {"item": 0}, cores=2) as server:
        server.wait_for_loads(2)
        seconds, expected = time.monotonic() - start, [range(row, row + dim) for row in rows.values()]
        for _ in range(20):
            np.testing.assert_allclose(server.predict([{"item": each} for each in rows]), expected, 0.005, dim / 200)
        return seconds, server.held_mb() / 1e3


def _check(answers: list[Any], dim: int, rows: dict[int, int]) -> None:
    if answers != [list(range(row, row + dim)) for row in rows.values()]:
        raise RuntimeError(f"the keys {rows} read the rows {[answer[0] for answer in answers]}")


def _expected_rows(keys: int) -> dict[int, int]:
    """The first, middle and last keys, and some absent ones. Every id is seen once, so rows follow the ids' order."""
    ordered = np.sort(np.fromiter(map(key, range(keys)), np.int64, keys))
    known = {int(ordered[row - 1]): row for row in (1, keys // 2, keys)}
    return known | {key(keys + number): 0 for number in range(3)}


def _peak_gb(process: int | str = "self") -> float:
    """Unlike `getrusage`, this starts afresh in a new process. It includes the pages of mapped files."""
    (kilobytes,) = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{process}/status").read_text())
    return int(kilobytes) * 1024 / 1e9


def _measured(stage: Callable[..., None], *arguments: Any) -> tuple[float, float]:
    start = time.monotonic()
    stage(*arguments)
    return time.monotonic() - start, _peak_gb()


def _apart(stage: Callable[..., None], *arguments: Any) -> tuple[float, float]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_measured, stage, *arguments).result()


def _report(stage: str, seconds: float, peak_gb: float) -> None:
    print(f"| {stage} | {seconds:.0f} s | {peak_gb:.2f} GB |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keys", type=int, default=KEYS, help="up to 16 million, which float32 counts exactly")
    keys = parser.parse_args().keys
    rows = _expected_rows(keys)
    print("| Stage | Time | Peak memory |\n|---|---|---|")
    with tempfile.TemporaryDirectory(prefix="rawmodel-scale-") as name:
        folder = Path(name)
        _report(f"Fit {keys:,} distinct ids", *_apart(fit, folder, keys))
        for dim in (SMALL_DIM, LARGE_DIM):
            path = folder / f"dim-{dim}.onnx"
            measured = _apart(export, path, dim)
            sizes = " + ".join(f"{each.stat().st_size / 2**30:.2f}" for each in sorted(folder.glob(f"{path.stem}.*")))
            _report(f"Build and export, `dim` {dim} ({sizes} GiB)", *measured)
            _report("Load and answer", *_apart(load, path, dim, rows))
        _report("Serve and answer over HTTP", *serve(path, dim, rows))
        measured = _apart(shrink, path, small := folder / "int8.onnx", keys)
        _report(f"Compile with int8 tables ({small.stat().st_size / 2**30:.2f} GiB)", *measured)
        _report("Serve that from two workers, by PSS at rest", *serve_from_two_workers(small, dim, rows))


if __name__ == "__main__":
    main()
