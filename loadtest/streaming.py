"""Memory and time from 500,000 rows to 5 million: `python -m loadtest.streaming`.

Times are CPU seconds, so that other work on the machine counts for little. Each size has a process of its own.
Linux only.
"""

import argparse
import io
import multiprocessing
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from loadtest.large import _peak_gb
from rawmodel.cli import app

SIZES = (500_000, 5_000_000)
USERS, ITEMS, PLACES = 5_000, 1_000, 50


def generate(path: Path, rows: int) -> Path:
    """The same vocabulary at any size, in row groups of Arrow's default length."""
    random = np.random.default_rng(0)
    users, items = random.integers(-(2**63), 2**63 - 1, USERS), random.integers(-(2**63), 2**63 - 1, ITEMS)
    user, item, place = (random.integers(0, size, rows) for size in (USERS, ITEMS, PLACES))
    price = random.lognormal(size=rows).round(2)
    columns = {
        "user": users[user],
        "item": items[item],
        "place": pa.array([f"place-{number}" for number in range(PLACES)]).take(place),
        "price": price,
        "click": (random.logistic(size=rows) < user % 3 - item % 2 - np.log1p(price)).astype(np.int8),
    }
    pq.write_table(pa.table(columns), path)
    return path


def _command(*words: object) -> None:
    with redirect_stdout(io.StringIO()):
        if app([*map(str, words), "--device", "cpu"], standalone_mode=False):
            raise RuntimeError(f"rawmodel {words[0]} failed")


def train_one_epoch(data: Path) -> tuple[float, float]:
    (spec := data.with_name("spec.yaml")).write_text("training: {epochs: 1}")
    start = time.process_time()
    _command("train", data, "--label", "click", "--spec", spec, "--out", data.with_suffix(".onnx"))
    return time.process_time() - start, _peak_gb()


def predict(model: Path, data: Path) -> tuple[float, float]:
    start = time.process_time()
    _command("predict", model, data, "--keep", "user", "--out", data.with_name("scores.parquet"))
    return time.process_time() - start, _peak_gb()


def _apart(stage: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(stage, *arguments).result()


def _grows(what: str, unit: str, small: float, large: float) -> None:
    print(f"| {what} | {small:.3g} {unit} | {large:.3g} {unit} | {large / small:.2f}x |", flush=True)


def training(folder: Path) -> None:
    seconds, peak = zip(*(_apart(train_one_epoch, _data(folder, rows)) for rows in SIZES), strict=True)
    _grows("`train` for one epoch: time", "s", *seconds)
    _grows("`train`: peak memory", "GB", *peak)


def scoring(folder: Path) -> None:
    model = folder / "model.onnx"
    _apart(_command, "train", _data(folder, 10_000), "--label", "click", "--out", model)
    seconds, peak = zip(*(_apart(predict, model, _data(folder, rows)) for rows in SIZES), strict=True)
    _grows("`predict`: time", "s", *seconds)
    _grows("`predict`: peak memory", "GB", *peak)


def _data(folder: Path, rows: int) -> Path:
    path = folder / f"{rows}.parquet"
    return path if path.exists() else generate(path, rows)


def main() -> None:
    parts = {part.__name__: part for part in (training, scoring)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    only = parser.parse_args().only
    print(f"| | {SIZES[0]:,} rows | {SIZES[1]:,} rows | Growth |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory(prefix="rawmodel-streaming-") as name:
        for part in [parts[only]] if only else parts.values():
            part(Path(name))


if __name__ == "__main__":
    main()
