"""One model with no server: making and loading its file, Python calls, and `rawmodel predict`."""

import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import onnxruntime as ort
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

import rawmodel as rm
import rawserve
from loadtest.matrix.cases import Case
from loadtest.matrix.network import check_scores
from loadtest.matrix.timing import Rounds, calling, figure, seconds_of
from rawserve.artifact.model import Model
from rawserve.signature.batch import Batch
from rawserve.signature.cutting import BatchLimits, cut
from rawserve.signature.reader import Reader

load = partial(rawserve.load, device="cpu", threads=1)
_run = partial(subprocess.run, check=True, stdout=subprocess.DEVNULL)


def make(case: Case, path: Path) -> dict[str, str]:
    """Writes the model file."""
    line = {"Made by": case.writer, "Making": figure(seconds_of(case.write, path))}
    line["MB"] = figure(path.stat().st_size / 1e6)
    if (model := load(path)).has_manifest:
        context = [model.signature.features[-1].name]
        line["`compile --context`"] = figure(seconds_of(rm.compile, path, path.with_stem("compiled"), context=context))
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    stock = seconds_of(ort.InferenceSession, path, options, ["CPUExecutionProvider"])
    return line | {"`rawserve.load`": figure(seconds_of(load, path)), "Opening a stock session": figure(stock)}


def collated(model: Model, rows: object) -> list[Batch]:
    """The batches that scoring these rows would run."""
    pieces = cut(model.read(Reader(model.signature), rows, None, {}).columns, BatchLimits())
    return [model.signature.collate_for_session(piece.columns) for piece in pieces]


def in_python(case: Case, model: Model, rounds: Rounds) -> Iterator[dict[str, str]]:
    for size, batches in case.requests().items():
        batches = batches[:50]
        forms = {
            "Rows": batches,
            "pandas": list(map(pd.DataFrame, batches)),
            "Arrow": list(map(pa.Table.from_pylist, batches)),
        }
        for name, own in forms.items():
            check_scores(case, batches[0][:100], model.predict(own[0])[:100], name)
        rates = {f"`predict`: {name}": calling(model.predict, own) for name, own in forms.items()}
        rates["Own library"] = calling(case.library, batches)
        rates["The graph alone"] = calling(lambda own: list(map(model.run, own)), [collated(model, x) for x in batches])
        yield {"Rows": f"{size:,}", **rounds.compare(rates)}


def command(case: Case, model: Path, pickled: Path) -> dict[str, str]:
    """Whole processes, from Parquet to Parquet. Starting takes most of the time, so one row tells of 100 too."""
    data, out, line = model.with_name("rows.parquet"), model.with_name("scores.parquet"), {}
    for title, rows in (("one row", case.rows[:1]), ("all rows", case.rows)):
        pq.write_table(pa.Table.from_pylist(case.rows).slice(0, len(rows)), data)
        ours = [sys.executable, "-m", "rawmodel", "predict", model, data, "--out", out, "--device=cpu", "--force"]
        line[f"`rawmodel predict`, {title}"] = figure(seconds_of(_run, ours))
    theirs = [sys.executable, "-m", "loadtest.peers.libraries", pickled, data, out]
    return line | {"Own script, all rows": figure(seconds_of(_run, theirs))}
