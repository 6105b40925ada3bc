"""The DeepFM recipe on ranking requests: wrapped and in rawserve, against its own preprocessing behind FastAPI."""

import json
import os
import runpy
import shutil
import sys
import tempfile
from pathlib import Path
from statistics import median
from typing import Annotated

import numpy as np
import torch
import typer

import rawmodel as rm
from loadtest.peers.lineup import SHAPES
from loadtest.processes import running, unwind_on_sigterm, write_bodies

RECIPE = Path(__file__).parents[1] / "models/recipes/wrap_deepfm.py"
OURS = ["-m", "rawserve", "serve", "{model}", "--port={port}", "--device=cpu", "--threads=1"]
THEIRS = ["-m", "uvicorn", "loadtest.peers.own_pipeline:app", "--port={port}", "--no-access-log"]
_ROWS = 10_000


def main(
    ratings: Annotated[Path, typer.Argument(help="The folder of MovieLens' ml-latest-small.")],
    rounds: Annotated[int, typer.Option(min=1)] = 9,
    seconds: Annotated[int, typer.Option(min=1)] = 2,
) -> None:
    if not shutil.which("wrk"):
        sys.exit("this needs wrk: apt-get install wrk")
    unwind_on_sigterm()
    model, spec, frame = runpy.run_path(str(RECIPE))["trained"](ratings)
    frame, (size, connections) = frame.sample(min(_ROWS, len(frame)), random_state=0), SHAPES["ranking"]
    rows = json.loads(frame[list(spec["features"])].to_json(orient="records"))
    os.environ |= {"RATINGS": str(ratings.resolve()), "PYTHONPATH": str(RECIPE.parents[1])}
    with tempfile.TemporaryDirectory() as scratch:
        plain, wrapped = Path(scratch, "plain.onnx"), Path(scratch, "wrapped.onnx")
        example = torch.zeros(2, len(spec["features"]))
        torch.onnx.export(model, (example,), plain, dynamic_shapes=[{0: torch.export.Dim.DYNAMIC}], verbose=False)
        rm.wrap(plain, spec, wrapped, check=frame, against="score")
        bodies = write_bodies(Path(scratch, "bodies"), rows, size)
        with running(OURS, wrapped, rows[0]) as ours, running(THEIRS, plain, rows[0]) as theirs:
            np.testing.assert_allclose(ours.predict(rows[:1000]), theirs.predict(rows[:1000]), atol=1e-5)
            pairs = [[each.drive(bodies, connections, seconds) for each in (ours, theirs)] for _ in range(rounds)]
    print("| Server | Requests a second | p99 |\n|---|---|---|")
    for title, loads in zip(
        ("rawserve, wrapped", "Its own Python, behind FastAPI"), zip(*pairs, strict=True), strict=True
    ):
        print(
            f"| {title} | {median(each.rate for each in loads):,.0f} | {median(each.p99_ms for each in loads):.1f} ms |"
        )
    ratios = [own.rate / other.rate for own, other in pairs]
    print(f"\nrawserve is {median(ratios):.1f} times as fast ({min(ratios):.1f} to {max(ratios):.1f} by round).")


if __name__ == "__main__":
    typer.run(main)
