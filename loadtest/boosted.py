"""The CatBoost recipe's model: wrapped and in rawserve, against CatBoost's own `predict_proba` behind FastAPI."""

import json
import runpy
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

import rawmodel as rm
from loadtest.peers.lineup import SHAPES
from loadtest.processes import running, unwind_on_sigterm
from loadtest.ranking import OURS, Bench

RECIPE = Path(__file__).parents[1] / "models/recipes/wrap_catboost.py"
THEIRS = ["-m", "uvicorn", "loadtest.peers.own_catboost:app", "--port={port}", "--no-access-log"]
TARGETS = {"crowd": 4.0, "ranking": 1.5}


def main(
    ratings: Annotated[Path, typer.Argument(help="The folder of MovieLens' ml-latest-small.")],
    model: Annotated[Path, typer.Option(help="Trained if it is not there.")] = Path("build/loadtest/ratings.cbm"),
    rounds: Annotated[int, typer.Option(min=1)] = 5,
    seconds: Annotated[int, typer.Option(min=1)] = 2,
) -> None:
    if not shutil.which("wrk"):
        sys.exit("this needs wrk: apt-get install wrk")
    unwind_on_sigterm()
    recipe = runpy.run_path(str(RECIPE))
    if not model.exists():
        model.parent.mkdir(parents=True, exist_ok=True)
        recipe["trained"](ratings)[0].save_model(str(model))
    frame = recipe["read_ratings"](ratings)[1].sample(frac=1, random_state=0)
    rows = json.loads(frame[recipe["CATEGORIES"] + recipe["NUMBERS"]].to_json(orient="records"))
    with tempfile.TemporaryDirectory() as scratch, running(THEIRS, model, rows[0]) as theirs:
        bench, wrapped = Bench(Path(scratch), rounds, seconds), Path(scratch, "wrapped.onnx")
        rm.wrap(model, None, wrapped, check=rows, against=(expected := theirs.predict(rows)))
        with running(OURS, wrapped, rows[0]) as ours:
            batches = (ours.predict(rows[start : start + 1000]) for start in range(0, len(rows), 1000))
            found = [each["probabilities"]["1"] for batch in batches for each in batch]
            np.testing.assert_allclose(found, expected, rtol=0, atol=1e-5)
            print(
                f"Over HTTP, {len(rows):,} rows differ by {np.abs(np.subtract(found, expected)).max():.1e} at most.\n"
            )
            print(
                "| Shape | rawserve, requests a second | CatBoost behind FastAPI | Times | Target |\n"
                + "|---" * 5
                + "|"
            )
            for shape, target in TARGETS.items():
                size, connections = SHAPES[shape]
                requests = [{"instances": rows[at : at + size]} for at in range(0, len(rows) - size + 1, size)]
                own, other = bench.rates(connections, (ours, requests), (theirs, requests))
                print(f"| {shape} | {own:,.0f} | {other:,.0f} | {own / other:.2f} | {target:g} |")


if __name__ == "__main__":
    typer.run(main)
