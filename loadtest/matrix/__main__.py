"""Prints the tables of docs/performance.md's "Every model and interface". Linux only."""

import os
import pickle
import sys
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import typer

from loadtest.matrix import files, local, network, networks, options, tabular
from loadtest.matrix.timing import Rounds, Table
from loadtest.processes import CLIENT_CORE, require_wrk, unwind_on_sigterm
from loadtest.workload import FOLDER

CASES = {
    "click": networks.click,
    "text": networks.text,
    "sequence": networks.sequence,
    "DLRM": networks.dlrm,
    "LightGBM": tabular.light_gbm,
    "CatBoost": tabular.cat_boost,
    "scikit-learn": tabular.scikit_learn,
    "wide": networks.wide,
}
CAPTIONS = {
    "network": "Over the network: requests a second as JSON rows, and every other rate as a multiple of that.",
    "python": "In Python: calls a second with rows, and every other rate as a multiple of that.",
    "making": "Making and loading a file, in seconds.",
    "command": "Scoring a Parquet file in a new process, in seconds.",
    "options": "The click model's requests a second with each option, as a multiple of the rate without it.",
    "files": f"A file of {files.ROWS:,} rows of the click model, in seconds.",
}


def main(
    models: Annotated[str, typer.Option(help="Some of these.")] = ",".join(CASES),
    tables: Annotated[str, typer.Option(help="Some of these.")] = ",".join(CAPTIONS),
    rounds: Annotated[int, typer.Option(min=1)] = 3,
    seconds: Annotated[float, typer.Option(min=0.1, help="Of one round over the network.")] = 0.4,
) -> None:
    require_wrk()
    unwind_on_sigterm()
    os.sched_setaffinity(0, {CLIENT_CORE})  # Before any library starts threads, which inherit it.
    began, wanted = time.monotonic(), {name: Table(CAPTIONS[name]) for name in _chosen(tables, CAPTIONS)}
    for name in _chosen(models, CASES):
        with tempfile.TemporaryDirectory() as scratch:
            _measure(name, Path(scratch), wanted, Rounds(rounds, seconds))
    print(report := "\n".join(str(table) for table in wanted.values() if table.lines))
    FOLDER.mkdir(parents=True, exist_ok=True)
    (FOLDER / "all.md").write_text(report)
    print(f"It took {(time.monotonic() - began) / 60:.1f} minutes.")


def _chosen(names: str, known: Iterable[str]) -> list[str]:
    if unknown := set(names.split(",")).difference(known):
        sys.exit(f"error: choose among {', '.join(known)}, not {', '.join(sorted(unknown))}")
    return names.split(",")


def _measure(name: str, folder: Path, tables: dict[str, Table], rounds: Rounds) -> None:
    case, path, pickled = CASES[name](), folder / "model.onnx", folder / "library.pickle"
    pickled.write_bytes(pickle.dumps(case.library))
    made, model = local.make(case, path), local.load(path)
    # All but the first are generators, so only those that were asked for run.
    lines: dict[str, Iterable[dict[str, str]]] = {
        "making": [made],
        "network": network.measure(case, path, pickled, model.signature.features, rounds),
        "python": local.in_python(case, model, Rounds(rounds.count, rounds.seconds / 4)),
        "command": map(local.command, [case], [path], [pickled]),
    }
    for title in filter(tables.__contains__, lines):
        for line in lines[title]:
            tables[title].add({"Model": name, **line})
    of_clicks = {"options": options.measure(case, path, rounds), "files": files.measure(model)}
    for title in filter(tables.__contains__, of_clicks if name == "click" else ()):
        for line in of_clicks[title]:
            tables[title].add(line)


if __name__ == "__main__":
    typer.run(main)
