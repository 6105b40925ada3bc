"""How `rawmodel train` grows with keys, rows and columns, and what training period by period costs in AUC.

Each run is a whole command in a process of its own, with the default settings. Times are CPU seconds. Linux only.
"""

import json
import os
import re
import runpy
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import typer

RECIPE = Path(__file__).parents[1] / "models/recipes/daily_retraining.py"
PERIODS = 5


class Run(NamedTuple):
    seconds: float
    peak_gb: float
    output: str


class Line(NamedTuple):
    title: str
    before: str
    after: str
    result: str


def rawmodel(*words: object) -> Run:
    command = [sys.executable, "-m", "rawmodel", *map(str, words), "--device", "cpu"]
    with tempfile.TemporaryFile("w+") as log:
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=log, stderr=log).pid, 0)
        log.seek(0)
        if status:
            sys.exit(log.read())
        return Run(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1e6, log.read())


def clicks(rows: int, keys: int) -> Any:
    """Five keys in six are users, who come equally often, and the rest items. Each has a taste, as each place has."""
    random, columns = np.random.default_rng(0), {}
    logits = np.zeros(rows)
    for name, count in (("user", keys * 5 // 6), ("item", keys // 6), ("place", 50)):
        numbers = random.permutation(rows) % count
        columns[name] = random.integers(-(2**63), 2**63 - 1, count)[numbers]
        logits += random.normal(size=count)[numbers]
    price = random.lognormal(size=rows).round(2)
    return pa.table(columns | {"price": price, "click": random.logistic(size=rows) < logits - np.log1p(price)})


def wide(rows: int, count: int) -> Any:
    """Numbers, codes and strings by turns."""
    random = np.random.default_rng(0)
    values = random.normal(size=(count, rows))
    forms = (values.round(3), (values * 2).astype(int), np.char.add("v", (values * 2).astype(int).astype(str)))
    columns = {f"c{number}": forms[number % 3][number] for number in range(count)}
    return pa.table(columns | {"click": random.logistic(size=rows) < values[:6].sum(0)})


def train(table: Any, folder: Path) -> Run:
    pq.write_table(table, data := folder / "rows.parquet")
    return rawmodel("train", data, "--label", "click", "--out", folder / "model.onnx")


def growth(title: str, before: float, after: float, unit: str) -> Line:
    return Line(title, f"{before:.3g} {unit}", f"{after:.3g} {unit}", f"{after / before:.2f}x")


def sizes(folder: Path) -> Iterator[Line]:
    few, usual, many = (train(clicks(*each), folder) for each in ((100_000, 6000), (10**6, 6000), (10**6, 500_000)))
    yield growth("A million rows: 6,000 keys, 500,000", usual.seconds, many.seconds, "s")
    yield growth("100,000 rows, a million", few.seconds, usual.seconds, "s")
    yield growth("Their peak memory", few.peak_gb, usual.peak_gb, "GB")


def columns(folder: Path) -> Iterator[Line]:
    before, after = (train(wide(300, count), folder).seconds for count in (200, 2000))
    yield growth("300 rows: 200 columns, 2,000", before, after, "s")


def resuming(folder: Path, name: str, periods: list[list[dict[str, Any]]], label: str) -> Line:
    *known, last = files = [folder / f"{number}.jsonl" for number in range(len(periods))]
    for file, rows in zip(files, periods, strict=True):
        file.write_text("".join(json.dumps(row) + "\n" for row in rows))
    model, checkpoint = folder / "model.onnx", folder / "model.ckpt"
    flags = ["--label", label, "--split-by", "time", "--out", model]

    def area() -> float:
        printed = rawmodel("predict", model, last, "--out", folder / "scores.csv").output
        return float(re.findall(r"AUC ([.0-9]+)", printed)[0])

    rawmodel("train", *known, *flags)
    at_once = area()
    for file in known:
        rawmodel("train", file, *flags, "--checkpoint", checkpoint, *["--init", checkpoint] * (file != known[0]))
    change = area() - at_once
    title = f"AUC on the fifth period of {name}: one run on four, four runs with `--init`"
    return Line(title, f"{at_once:.4f}", f"{at_once + change:.4f}", f"{change:+.4f}")


def retraining(folder: Path, ratings: Path | None) -> Iterator[Line]:
    rows = [row | {"time": number} for number, row in enumerate(clicks(200_000, 6000).to_pylist())]
    size = len(rows) // PERIODS
    yield resuming(folder, "generated clicks", [rows[at : at + size] for at in range(0, len(rows), size)], "click")
    if ratings:
        yield resuming(folder, "MovieLens", runpy.run_path(str(RECIPE))["periods"](ratings, PERIODS), "liked")


def main(
    ratings: Annotated[Path | None, typer.Argument(help="The folder of MovieLens' ml-latest-small.")] = None,
    only: Annotated[str, typer.Option(help="Some of these.")] = "sizes,columns,retraining",
) -> None:
    print("| Measure | First | Second | Change |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        parts = {"sizes": sizes(folder), "columns": columns(folder), "retraining": retraining(folder, ratings)}
        for line in (line for name in only.split(",") for line in parts[name]):
            print(f"| {' | '.join(line)} |", flush=True)


if __name__ == "__main__":
    typer.run(main)
