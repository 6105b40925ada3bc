"""What counting distributions costs: one model with its baseline and without, as ratios in interleaved rounds."""

import shutil
import sys
import tempfile
from collections import defaultdict
from contextlib import ExitStack
from itertools import product
from pathlib import Path
from statistics import median
from typing import Annotated, Any

import msgspec
import numpy as np
import onnx
import torch
import typer

import rawmodel as rm
from loadtest.peers.lineup import SHAPES
from loadtest.processes import running, unwind_on_sigterm, write_bodies
from loadtest.rollouts import SERVE
from loadtest.soak.releases import metric
from loadtest.workload import FOLDER, ClickModel, fit_features, make_rows
from rawserve.artifact.checksum import CHECKSUM_KEY
from rawserve.artifact.manifest import METADATA_KEY, decode_manifest, encode_manifest

_SHAPES = "crowd", "ranking"
_ROWS, _NUMBERS, _TARGET = 2000, 500, 0.95

Rows = list[dict[str, Any]]


def main(rounds: Annotated[int, typer.Option(min=1)] = 15, seconds: Annotated[int, typer.Option(min=1)] = 1) -> None:
    if not shutil.which("wrk"):
        sys.exit("this needs wrk: apt-get install wrk")
    unwind_on_sigterm()
    workloads = {"reference": make_rows(_ROWS), "numbers": _number_rows()}
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        servers = {
            name: [stack.enter_context(running(SERVE, path, rows[0])) for path in model_files(name, rows)]
            for name, rows in workloads.items()
        }
        bodies = {
            (name, shape): write_bodies(Path(scratch, f"{name}-{shape}"), workloads[name], SHAPES[shape][0])
            for name, shape in product(workloads, _SHAPES)
        }
        pairs: dict[tuple[str, str], list[list[float]]] = defaultdict(list)
        for turn, (name, shape) in product(range(rounds), bodies):
            # The host's speed drifts, so the two run one after the other, and take turns to go first.
            order = slice(None, None, 1 if turn % 2 else -1)
            rates = [each.drive(bodies[name, shape], SHAPES[shape][1], seconds).rate for each in servers[name][order]]
            pairs[name, shape].append(rates[order])
        _report(pairs)
        for name, (server, _) in servers.items():
            counted = metric(server.url, "distribution_batches_total") / metric(server.url, "batch_rows_count")
            print(f"{name}: {counted:.0%} of the batches were counted.")


def _number_rows() -> Rows:
    values = np.random.default_rng(0).lognormal(size=(_ROWS, _NUMBERS)).round(3).tolist()
    return [{f"number{at}": value for at, value in enumerate(row)} for row in values]


def model_files(name: str, rows: Rows) -> tuple[Path, Path]:
    """The model with its baseline, and the same graph with none."""
    watched, bare = FOLDER / f"drift-{name}.onnx", FOLDER / f"drift-{name}-bare.onnx"
    if not bare.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        torch.manual_seed(0)
        numbers = {feature: rm.Number(bins=0) for feature in rows[0]}
        rm.export(
            ClickModel(rm.Spec(numbers).fit(rows) if name == "numbers" else fit_features()), watched, examples=rows
        )
        proto = onnx.load(watched)
        metadata = {entry.key: entry.value for entry in proto.metadata_props if entry.key != CHECKSUM_KEY}
        manifest = msgspec.structs.replace(decode_manifest(metadata[METADATA_KEY]), baseline=msgspec.UNSET)
        onnx.helper.set_model_props(proto, metadata | {METADATA_KEY: encode_manifest(manifest)})
        onnx.save(proto, bare)
    return watched, bare


def _report(pairs: dict[tuple[str, str], list[list[float]]]) -> None:
    print("| Model | Shape | Requests a second | Without | Median ratio (range) | Target | Met |\n" + "|---" * 7 + "|")
    for (name, shape), rates in pairs.items():
        ratios = [own / other for own, other in rates]
        medians = " | ".join(f"{median(side):,.0f}" for side in zip(*rates, strict=True))
        spread = f"{median(ratios):.2f} ({min(ratios):.2f}-{max(ratios):.2f})"
        print(
            f"| {name} | {shape} | {medians} | {spread} | {_TARGET} | {'yes' if median(ratios) >= _TARGET else 'no'} |"
        )


if __name__ == "__main__":
    typer.run(main)
