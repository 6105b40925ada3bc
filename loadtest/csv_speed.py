"""Time `Spec.fit` and `rawmodel predict` on a million-row CSV, for this source tree and optionally another.

The trees take turns on one core, each run in a new process, and must give the same vocabularies and predictions.
`predict` is timed as a whole command, with its start-up. Linux only.
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from statistics import median
from typing import Annotated, Any, NamedTuple

import numpy as np
import pyarrow.csv
import typer

from loadtest.csv_data import SPEC, generate
from loadtest.processes import SERVER_CORE

HERE = Path(__file__).resolve().parent.parent
FOLDER = Path("build/loadtest/csv")
LEAST_RATIO, TRAINING_ROWS, PATIENCE_S = 3, 5_000, 1800
FIT, PREDICT = "`Spec.fit`", "`rawmodel predict`"


class Timing(NamedTuple):
    seconds: float
    cpu_seconds: float


def main(
    against: Annotated[Path | None, typer.Option(file_okay=False, exists=True, help="Another checkout.")] = None,
    rows: Annotated[int, typer.Option(min=1)] = 1_000_000,
    rounds: Annotated[int, typer.Option(min=1)] = 1,
    rebuild: Annotated[bool, typer.Option(help="Make the data and the model again.")] = False,
) -> None:
    trees = [HERE, against.resolve()] if against else [HERE]
    if not (trees[-1] / "models/rawmodel").is_dir():
        sys.exit(f"error: {against} has no models/rawmodel; give the root of a checkout")
    FOLDER.mkdir(parents=True, exist_ok=True)
    (spec := FOLDER / "spec.json").write_text(json.dumps(SPEC))
    # The other tree makes the model, since a release can read an older file but perhaps not a newer one.
    data, model = _data(rows, rebuild), _model(trees[-1], spec, rebuild)
    timings: dict[tuple[str, int], list[Timing]] = defaultdict(list)
    with tempfile.TemporaryDirectory() as scratch:
        for turn in range(rounds):
            print(f"Round {turn + 1} of {rounds}", file=sys.stderr)
            fitted = [_fit(tree, spec, data, Path(scratch, "fit.json")) for tree in trees]
            scored = [_predict(tree, model, data, Path(scratch, "scores.csv")) for tree in trees]
            for task, results in ((FIT, fitted), (PREDICT, scored)):
                for at, (timing, _) in enumerate(results):
                    timings[task, at].append(timing)
            _check_vocabularies(fitted[0][1], fitted[-1][1])
            _check_predictions(scored[0][1], scored[-1][1], rows)
    print(f"{rows:,} rows, {data.stat().st_size / 1e6:.0f} MB. Seconds in {rounds} rounds: median (range); CPU.\n")
    print(_table(timings, against))


def _table(timings: dict[tuple[str, int], list[Timing]], against: Path | None) -> str:
    headings = ["", "This tree", *([str(against), "Times as fast", "Target", "Met"] if against else [])]
    lines = [f"| {' | '.join(headings)} |", f"|{'---|' * len(headings)}"]
    for task in (FIT, PREDICT):
        cells = [task, _cell(timings[task, 0])]
        if against:
            ours, theirs = (median(timing.seconds for timing in timings[task, at]) for at in (0, 1))
            met = "yes" if theirs / ours >= LEAST_RATIO else "no"
            cells += [_cell(timings[task, 1]), f"{theirs / ours:.2f}x", f"{LEAST_RATIO}x", met]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join([*lines, *(["\nBoth gave the same vocabularies and predictions."] if against else [])])


def _cell(timings: list[Timing]) -> str:
    seconds, cpu_seconds = zip(*timings, strict=True)
    return f"{median(seconds):.2f} ({min(seconds):.2f}-{max(seconds):.2f}); {median(cpu_seconds):.2f}"


def _data(rows: int, rebuild: bool) -> Path:
    path = FOLDER / f"clicks-{rows}.csv"
    if rebuild or not path.exists():
        generate(path, rows)
    return path


def _model(tree: Path, spec: Path, rebuild: bool) -> Path:
    path = FOLDER / f"model-{tree.name}.onnx"
    if rebuild or not path.exists():
        data = _data(TRAINING_ROWS, rebuild)
        _run(tree, "-m", "rawmodel", "train", data, "--label=click", "--spec", spec, "--out", path, "--device=cpu")
    return path


def _fit(tree: Path, spec: Path, data: Path, out: Path) -> tuple[Timing, dict[str, Any]]:
    _run(tree, Path(__file__).with_name("csv_fit.py"), spec, data, out)
    result = json.loads(out.read_text())
    if not Path(result["package"]).is_relative_to(tree / "models"):
        sys.exit(f"error: Python imported {result['package']}, and not the rawmodel in {tree}")
    return Timing(result["seconds"], result["cpu_seconds"]), result["vocabularies"]


def _predict(tree: Path, model: Path, data: Path, out: Path) -> tuple[Timing, dict[str, Any]]:
    timing = _run(tree, "-m", "rawmodel", "predict", model, data, "--out", out, "--device=cpu")
    table = pyarrow.csv.read_csv(out)
    out.unlink()
    return timing, {name: table[name].to_numpy() for name in table.column_names}


def _run(tree: Path, *arguments: str | Path) -> Timing:
    """Run Python with the packages of `tree`."""
    packages = os.pathsep.join(str(tree / folder) for folder in ("service", "models"))
    environment = {**os.environ, "PYTHONPATH": packages, "ORT_DISABLE_TELEMETRY": "1"}
    command = ["taskset", "-c", str(SERVER_CORE), sys.executable, "-P", *map(str, arguments)]
    start, cpu_start = time.perf_counter(), _children_cpu_seconds()
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=PATIENCE_S)
    if done.returncode:
        sys.exit(f"error: {' '.join(command)} failed for {tree}:\n{done.stderr}")
    return Timing(time.perf_counter() - start, _children_cpu_seconds() - cpu_start)


def _children_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _check_vocabularies(ours: dict[str, Any], theirs: dict[str, Any]) -> None:
    if differing := sorted(name for name in ours | theirs if ours.get(name) != theirs.get(name)):
        sys.exit(f"error: the trees fit different vocabularies for {', '.join(differing)}")


def _check_predictions(ours: dict[str, Any], theirs: dict[str, Any], rows: int) -> None:
    if list(ours) != list(theirs):
        sys.exit(f"error: the trees write different columns: {list(ours)} and {list(theirs)}")
    for name, values in ours.items():
        if len(values) != rows:
            sys.exit(f"error: there are {len(values):,} predictions for {rows:,} rows")
        np.testing.assert_allclose(values, theirs[name], rtol=0, atol=1e-6, err_msg=f"the trees disagree on {name}")


if __name__ == "__main__":
    typer.run(main)
