"""The arguments that several commands take, and their checks."""

import os
from pathlib import Path
from typing import Annotated

import typer

from rawserve import InputError

Data = Annotated[
    list[Path],
    typer.Argument(
        metavar="DATA...", help="Files (.csv, .tsv, .jsonl, .json, their .gz, .parquet) or folders of them."
    ),
]
Encoding = Annotated[str, typer.Option(metavar="NAME", help="The text file's encoding.")]
Device = Annotated[str, typer.Option(metavar="auto|cpu|cuda|cuda:N", help="auto takes a GPU if there is one.")]


def split_names(options: list[str] | None) -> list[str]:
    return [name.strip() for option in options or () for name in option.split(",") if name.strip()]


def check_output(out: Path, *inputs: Path | None) -> None:
    """Refuse, before any work, a path that cannot be written, or that is or would become one of the inputs."""
    if out.is_dir():
        raise InputError("is a folder; --out names the file to write", str(out))
    if not out.parent.is_dir():
        raise InputError(f"the folder {out.parent} does not exist", str(out))
    for path in filter(None, inputs):
        if out.exists() and path.exists() and out.samefile(path):
            raise InputError("is an input of this command; give --out another name", str(out))
        if path.is_dir() and out.parent.resolve().is_relative_to(path.resolve()):
            raise InputError(f"is inside the input folder {path}, and would be read as data; move --out", str(out))
    if out.exists() and not out.is_file():
        raise InputError("is not a regular file; give --out another name", str(out))
    if not os.access(out.parent, os.W_OK):
        raise InputError(f"the folder {out.parent} is not writable", str(out))
