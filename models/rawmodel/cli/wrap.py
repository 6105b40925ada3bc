"""`rawmodel wrap`."""

from collections.abc import Collection
from pathlib import Path
from typing import Annotated

import typer

from rawmodel.cli.arguments import check_output
from rawmodel.errors import SpecError, nearest
from rawmodel.wrapping.remaps import read_remap

Repeated = list[str] | None


def wrap(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="An .onnx file that takes row numbers.")],
    vocabulary: Annotated[list[str], typer.Option(metavar="INPUT=FILE", help="A .txt or .json file of keys.")],
    out: Annotated[Path, typer.Option(metavar="MODEL", help="The .onnx file to write.")],
    offsets: Annotated[Repeated, typer.Option(metavar="INPUT=ITS_OFFSETS", help="An EmbeddingBag's pair.")] = None,
    keys: Annotated[Repeated, typer.Option(metavar="[INPUT=]ids|strings", help="Inferred if left out.")] = None,
    unknown_row: Annotated[Repeated, typer.Option(metavar="[INPUT=]ROW", help="For unknown values; else 0.")] = None,
    padding_row: Annotated[Repeated, typer.Option(metavar="[INPUT=]ROW", help="Pads a [B, L] input; else 0.")] = None,
) -> None:
    """Put vocabularies in front of a model that takes row numbers, so that it takes raw values."""
    from rawmodel.wrapping.assembly import wrap_file

    files = _pairs("--vocabulary", vocabulary, "FILE")
    check_output(out, model, *map(Path, files.values()))
    starts = _pairs("--offsets", offsets, "ITS_OFFSETS", files)
    kinds = _by_input("--keys", keys, files)
    unknown, padding = _rows("--unknown-row", unknown_row, files), _rows("--padding-row", padding_row, files)
    if wrong := set(kinds.values()) - {"ids", "strings"}:
        raise SpecError(f"--keys takes ids or strings, not {wrong.pop()!r}")
    remaps = {
        name: read_remap(Path(file).expanduser(), kinds.get(name), unknown.get(name, 0), padding.get(name, 0))
        for name, file in files.items()
    }
    for line in wrap_file(model, remaps, starts, out):
        print(line)
    print(f"wrote {out} ({out.stat().st_size / 1e6:.2f} MB)")


def _pairs(flag: str, given: Repeated, what: str, inputs: Collection[str] | None = None) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for option in given or ():
        name, _, value = option.partition("=")
        if not name or not value:
            raise SpecError(f"{flag} takes INPUT={what}, not {option!r}")
        if name in pairs:
            raise SpecError(f"{flag} names {name!r} twice")
        if inputs is not None and name not in inputs:
            raise SpecError(f"{flag} names {name!r}, which has no --vocabulary; {nearest(name, inputs)}")
        pairs[name] = value
    return pairs


def _by_input(flag: str, given: Repeated, inputs: Collection[str]) -> dict[str, str]:
    """A value with no name is for every input that has none of its own."""
    shared = [option for option in given or () if "=" not in option]
    if len(shared) > 1:
        raise SpecError(f"{flag} is given twice with no input's name; write {flag} INPUT={shared[1]}")
    own = _pairs(flag, [option for option in given or () if "=" in option], "VALUE", inputs)
    return {name: value for value in shared for name in inputs} | own


def _rows(flag: str, given: Repeated, inputs: Collection[str]) -> dict[str, int]:
    rows = _by_input(flag, given, inputs)
    for row in rows.values():
        if not row.isdecimal() or len(row) > 18:
            raise SpecError(f"{flag} takes a row number, from 0 up, not {row!r}")
    return {name: int(row) for name, row in rows.items()}
