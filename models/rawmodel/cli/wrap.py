"""`rawmodel wrap`."""

import sys
from collections.abc import Collection
from pathlib import Path
from typing import Annotated

import typer

from rawmodel.cli.arguments import Encoding, check_output
from rawmodel.errors import SpecError, nearest
from rawmodel.readers.dialect import DEFAULT_ENCODING
from rawmodel.wrapping import TOLERANCE
from rawserve.terminal import echo

Repeated = list[str] | None


def wrap(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="An .onnx file, or CatBoost's .cbm.")],
    out: Annotated[Path, typer.Option(metavar="MODEL", help="The .onnx file to write.")],
    spec: Annotated[Path | None, typer.Option(metavar="FILE", help="YAML that describes the preprocessing.")] = None,
    check: Annotated[list[Path] | None, typer.Option(metavar="DATA", help="Raw rows, with your own scores.")] = None,
    against: Annotated[Repeated, typer.Option(metavar="[OUTPUT=]COLUMN", help="Where those scores are.")] = None,
    tolerance: Annotated[float, typer.Option(help="The largest difference; relative past 1.")] = TOLERANCE,
    encoding: Encoding = DEFAULT_ENCODING,
    vocabulary: Annotated[Repeated, typer.Option(metavar="INPUT=FILE", help="In place of a spec: its keys.")] = None,
    offsets: Annotated[Repeated, typer.Option(metavar="INPUT=ITS_OFFSETS", help="An EmbeddingBag's pair.")] = None,
    keys: Annotated[Repeated, typer.Option(metavar="[INPUT=]ids|strings", help="Inferred if left out.")] = None,
    first_row: Annotated[Repeated, typer.Option(metavar="[INPUT=]ROW", help="Of a list of keys; else 1.")] = None,
    unknown_row: Annotated[
        Repeated, typer.Option(metavar="[INPUT=]ROW", help="For unknown keys; else a free 0.")
    ] = None,
    padding_row: Annotated[Repeated, typer.Option(metavar="[INPUT=]ROW", help="Pads a [B, L] input; else 0.")] = None,
) -> None:
    """Put a model's preprocessing in front of it, so that it takes raw values."""
    from rawmodel.wrapping.assembly import SpecMaker, wrap_file
    from rawmodel.wrapping.catboost.cbm import is_cbm
    from rawmodel.wrapping.catboost.conversion import wrap_catboost
    from rawmodel.wrapping.check import UNVERIFIED, Check
    from rawmodel.wrapping.flags import VocabularyFlags
    from rawmodel.wrapping.spec import load_wrap_spec

    has_flags, is_catboost = any([vocabulary, offsets, keys, first_row, unknown_row, padding_row]), is_cbm(model)
    if is_catboost and has_flags:
        raise SpecError("a CatBoost model knows its own categories; leave out --vocabulary and its options")
    if spec is not None and has_flags:
        raise SpecError("--vocabulary and its options are a short way to write a spec; with --spec, put them in it")
    if spec is None and not vocabulary and not is_catboost:
        cause = "is not in CatBoost's .cbm format" if model.is_file() else "is not a file"
        raise SpecError(
            f"{model} {cause}; for an ONNX file, give a --spec, or a --vocabulary for each input that takes rows; "
            'save a CatBoost model with save_model("model.cbm")'
        )
    if bool(check) != bool(against):
        raise SpecError("--check and --against go together: a file of raw rows, and its column of your own scores")
    files = {name: Path(file).expanduser() for name, file in _pairs("--vocabulary", vocabulary, "FILE").items()}
    check_output(out, model, spec, *files.values(), *check or ())
    kinds = _by_input("--keys", keys, files)
    if wrong := set(kinds.values()) - {"ids", "strings"}:
        raise SpecError(f"--keys takes ids or strings, not {wrong.pop()!r}")
    rows = {"--first-row": first_row, "--unknown-row": unknown_row, "--padding-row": padding_row}
    starts = _pairs("--offsets", offsets, "ITS_OFFSETS", files)
    flags = VocabularyFlags(files, starts, kinds, *(_rows(flag, given, files) for flag, given in rows.items()))
    written = None if spec is None else load_wrap_spec(spec, is_catboost)
    make_spec: SpecMaker = flags.spec_for if written is None else lambda _: written
    parity_check = Check(check, _columns(against or []), tolerance, encoding) if check else None
    if is_catboost:
        lines = wrap_catboost(model, written, out, parity_check, _warn)
    else:
        lines = wrap_file(model, make_spec, out, parity_check, _warn)
    for line in lines:
        echo(line)
    if parity_check is None:
        _warn(f"{UNVERIFIED}; give raw rows with --check, and the column of your own scores with --against")
    echo(f"wrote {out} ({out.stat().st_size / 1e6:.2f} MB)")


def _warn(warning: str) -> None:
    echo(f"warning: {warning}", sys.stderr)


def _columns(against: list[str]) -> dict[str | None, str]:
    pairs = [option.rpartition("=") for option in against]
    columns = {output or None: column for output, _, column in pairs}
    if len(columns) < len(pairs):
        raise SpecError("--against names one output twice; write --against OUTPUT=COLUMN for each")
    return columns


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
