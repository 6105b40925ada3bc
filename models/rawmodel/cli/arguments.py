"""The arguments that several commands take, and their checks."""

import os
from pathlib import Path
from typing import Annotated

import typer

from rawmodel.readers.dialect import Dialect
from rawserve.signature.errors import InputError, show

_ESCAPED_DELIMITERS = {"\\t": "\t", "tab": "\t", "\\x01": "\x01", "\\001": "\x01"}

Data = Annotated[
    list[Path], typer.Argument(metavar="DATA...", help="Files of delimited text, JSON or Parquet, or folders of them.")
]
Columns = Annotated[list[str] | None, typer.Option(metavar="A,B", help="The names, for a file with no header.")]
Delimiter = Annotated[str | None, typer.Option(metavar="TEXT", help="Between cells; found if left out. \\t is a tab.")]
NoQuotes = Annotated[bool, typer.Option("--no-quotes", help="A quote is an ordinary character.")]
Encoding = Annotated[str, typer.Option(metavar="NAME", help="The text file's encoding.")]
Device = Annotated[str, typer.Option(metavar="auto|cpu|cuda|cuda:N", help="auto takes a GPU if there is one.")]


def split_names(options: list[str] | None) -> list[str]:
    return [name.strip() for option in options or () for name in option.split(",") if name.strip()]


def make_dialect(encoding: str, delimiter: str | None, columns: list[str] | None, no_quotes: bool) -> Dialect:
    if delimiter is not None:
        delimiter = _ESCAPED_DELIMITERS.get(delimiter.lower(), delimiter)
        if not delimiter or not set(delimiter).isdisjoint('"\r\n') or (len(delimiter) > 1 and delimiter[0] == " "):
            raise InputError(f"{show(delimiter)} cannot stand between cells; give one such as ';' or ::", "--delimiter")
    return Dialect(encoding, delimiter, tuple(split_names(columns)), not no_quotes)


def check_output(out: Path, *inputs: Path | None, flag: str = "--out") -> None:
    """Refuse, before any work, a path that cannot be written, or that is or would become one of the inputs."""
    if out.is_dir():
        raise InputError(f"is a folder; {flag} names the file to write", str(out))
    if not out.parent.is_dir():
        raise InputError(f"the folder {out.parent} does not exist", str(out))
    for path in filter(None, inputs):
        if out.exists() and path.exists() and out.samefile(path):
            raise InputError(f"is an input of this command; give {flag} another name", str(out))
        if path.is_dir() and out.parent.resolve().is_relative_to(path.resolve()):
            raise InputError(f"is inside the input folder {path}, and would be read as data; move {flag}", str(out))
    if out.exists() and not out.is_file():
        raise InputError(f"is not a regular file; give {flag} another name", str(out))
    if not os.access(out.parent, os.W_OK):
        raise InputError(f"the folder {out.parent} is not writable", str(out))
