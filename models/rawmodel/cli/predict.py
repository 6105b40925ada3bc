"""`rawmodel predict`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

import rawserve
from rawmodel.cli.arguments import (
    Columns,
    Data,
    Delimiter,
    Device,
    Encoding,
    NoQuotes,
    check_output,
    make_dialect,
    split_names,
)
from rawmodel.cli.console import say
from rawmodel.drafts import atomic_write, writing
from rawmodel.readers.dialect import DEFAULT_ENCODING
from rawmodel.readers.parts import find_parts
from rawmodel.scoring.scorer import Scorer
from rawmodel.scoring.writers import choose_writer
from rawserve import InputError


def predict(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="An .onnx file.")],
    data: Data,
    out: Annotated[Path, typer.Option(metavar="FILE", help="A .jsonl, .csv or .parquet file to write.")],
    keep: Annotated[list[str] | None, typer.Option(metavar="A,B", help="Columns to copy beside the answers.")] = None,
    device: Device = "auto",
    embeddings: Annotated[str, typer.Option(help="On a GPU, where the tables are: auto, gpu or cpu.")] = "auto",
    map_data: Annotated[bool, typer.Option("--map-data", help="Read the model's data file in place.")] = False,
    kernels: Annotated[bool, typer.Option(help="Look up and pool with rawserve's kernels or packed graph.")] = True,
    encoding: Encoding = DEFAULT_ENCODING,
    columns: Columns = None,
    delimiter: Delimiter = None,
    no_quotes: NoQuotes = False,
    force: Annotated[
        bool, typer.Option("--force", help="Write even if the input is empty or lacks a feature.")
    ] = False,
) -> None:
    """Score every row of a file, as POST /predict would."""
    check_output(out, *data, *find_parts(data), model)
    write = choose_writer(out)
    loaded = rawserve.load(model, device=device, embeddings=embeddings, kernels=kernels, map_data=map_data)
    scorer = Scorer(loaded, data, make_dialect(encoding, delimiter, columns, no_quotes), split_names(keep))
    with atomic_write(out, InputError) as draft, writing(out, InputError):
        write(draft, scorer.kept.titles, loaded.manifest.outputs, scorer)
        if not force:
            scorer.require_complete()
    for warning in scorer.warnings():
        say(f"warning: {warning}", sys.stderr)
    if score := scorer.score():
        say(score)
    say(f"wrote {scorer.rows:,} prediction(s) to {out}")
