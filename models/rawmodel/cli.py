"""The `rawmodel` command. Each subcommand imports what it needs, so that help is quick and `predict` needs no torch."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, TextIO

import typer

import rawserve
from rawmodel.data.outputs import check_output, choose_writer, replacing
from rawmodel.data.parts import find_parts
from rawmodel.data.scoring import Scoring
from rawmodel.data.sources import DEFAULT_ENCODING
from rawmodel.data.survey import DataFile, Survey
from rawmodel.errors import ExportError, SpecError
from rawmodel.spec import Spec
from rawmodel.wrapping.command import wrap
from rawserve import InputError, ModelError

_TRAIN_EXTRA = {"torch", "onnx", "onnx_ir", "onnxscript", "pyarrow", "yaml", "rich"}

app = typer.Typer(
    help="Make one ONNX file from a table of raw values, and score files with it.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


class TaskOption(StrEnum):
    binary = "binary"
    multiclass = "multiclass"
    regression = "regression"


Data = Annotated[
    list[Path],
    typer.Argument(
        metavar="DATA...", help="Files (.csv, .tsv, .jsonl, .json, their .gz, .parquet) or folders of them."
    ),
]
LabelColumn = Annotated[str, typer.Option(metavar="COLUMN", help="The column to predict.")]
Exclude = Annotated[list[str] | None, typer.Option(metavar="A,B", help="Columns to leave out.")]
Encoding = Annotated[str, typer.Option(metavar="NAME", help="The text file's encoding.")]
Device = Annotated[str, typer.Option(metavar="auto|cpu|cuda|cuda:N", help="auto takes a GPU if there is one.")]


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"rawmodel {rawserve.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


@app.command()
def train(
    data: Data,
    label: LabelColumn,
    out: Annotated[Path, typer.Option(metavar="MODEL", help="The .onnx file to write.")],
    spec: Annotated[Path | None, typer.Option(metavar="SPEC.yaml", help="The features; inferred if left out.")] = None,
    exclude: Exclude = None,
    task: Annotated[TaskOption | None, typer.Option(help="Inferred from the label if left out.")] = None,
    positive: Annotated[str | None, typer.Option(metavar="CLASS", help="The class that score is for.")] = None,
    seed: Annotated[int, typer.Option(min=0, max=2**63 - 1, metavar="N", help="Fixes the split and weights.")] = 0,
    device: Device = "auto",
    encoding: Encoding = DEFAULT_ENCODING,
) -> None:
    """Train the default network on a file, and write it as one ONNX file."""
    with _one_line_errors():
        check_output(out, *data, *find_parts(data), spec)
        excluded = _names(exclude)
        given = _read_spec(spec, label, excluded) if spec else None
        if given is None:
            file = DataFile(data, label, excluded, None, encoding)
        else:
            file = DataFile(data, label, (), list(given.kinds), encoding)
        survey = Survey(file)
        target = survey.label.target(file.name, task.value if task else None, positive)

        from rawmodel.training import report, team, trainer

        processor = trainer.training_device(device)
        chosen = given or Spec.from_dict(_infer(survey))
        _say(report.describe_task(target.label))
        if skipped := survey.rows - sum(target.counts):
            _say(f"skipped {skipped:,} row(s) with no label")
        with team.joined(processor) as members:
            trained = trainer.train(file, chosen, target, members, seed, _say)
        if _leads():
            trained.save(out)
            report.print_result(trained)
            _say(f"wrote {out} ({out.stat().st_size / 1e6:.2f} MB)")


@app.command("spec")
def print_spec(data: Data, label: LabelColumn, exclude: Exclude = None, encoding: Encoding = DEFAULT_ENCODING) -> None:
    """Print the spec that train would infer, to edit and pass to --spec."""
    with _one_line_errors():
        from rawmodel.data.spec_file import format_spec

        print(format_spec(_infer(Survey(DataFile(data, label, _names(exclude), None, encoding)))), end="")


@app.command()
def predict(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="An .onnx file.")],
    data: Data,
    out: Annotated[Path, typer.Option(metavar="FILE", help="A .jsonl, .csv or .parquet file to write.")],
    keep: Annotated[list[str] | None, typer.Option(metavar="A,B", help="Columns to copy beside the answers.")] = None,
    device: Device = "auto",
    encoding: Encoding = DEFAULT_ENCODING,
) -> None:
    """Score every row of a file, as POST /predict would."""
    with _one_line_errors():
        check_output(out, *data, *find_parts(data), model)
        write = choose_writer(out)
        loaded = rawserve.load(model, device=device)
        scoring = Scoring(loaded, data, encoding, _names(keep))
        with replacing(out) as draft:
            write(draft, list(scoring.kept), loaded.manifest.outputs, scoring)
        for warning in scoring.warnings():
            print(f"warning: {warning}", file=sys.stderr)
        if score := scoring.score():
            _say(score)
        _say(f"wrote {scoring.rows:,} prediction(s) to {out}")


def main() -> None:
    app(prog_name="rawmodel")


def _leads() -> bool:
    """Under `torchrun`, the first process speaks and writes for all."""
    return "WORLD_SIZE" not in os.environ or os.environ.get("RANK", "0") == "0"


def _say(line: str, file: TextIO | None = None) -> None:
    if _leads():
        print(line, file=file, flush=True)


def _names(options: list[str] | None) -> list[str]:
    return [name.strip() for option in options or () for name in option.split(",") if name.strip()]


def _infer(survey: Survey) -> Any:
    inferred, notes = survey.infer()
    for note in notes:
        _say(f"note: {note}", sys.stderr)
    return inferred


def _read_spec(path: Path, label: str, excluded: list[str]) -> Spec:
    from rawmodel.data.spec_file import read_spec_file

    try:
        kinds = Spec.from_dict(read_spec_file(path), path.parent).kinds
        weights = {getattr(kind, "weights", None) for kind in kinds.values()}
        if label in kinds and label not in excluded:
            raise SpecError(f"the label {label!r} is listed as a feature; remove it")
        for name, kind in kinds.items():
            if getattr(kind, "pooling", "") == "none" and name not in excluded and name not in weights:
                raise SpecError(f"feature {name!r}: pooling none is for your own network, and train would ignore it")
        return Spec({name: kind for name, kind in kinds.items() if name not in excluded})
    except SpecError as error:
        raise SpecError(f"{path}: {error}") from None


@contextmanager
def _one_line_errors() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] not in _TRAIN_EXTRA:
            raise
        message = f"this needs {error.name}, from the train extra: in the project's folder, pip install '.[train]'"
    except (InputError, ModelError, SpecError, ExportError, OSError) as error:
        message = " ".join(str(error).splitlines())
    else:
        return
    print(f"error: {message}", file=sys.stderr)
    raise typer.Exit(1)


app.command()(_one_line_errors()(wrap))
