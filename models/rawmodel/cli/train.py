"""`rawmodel train`, and `rawmodel spec`, which prints the spec that it would infer."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from rawmodel.cli.arguments import Data, Device, Encoding, check_output, split_names
from rawmodel.cli.console import leads, say
from rawmodel.errors import SpecError
from rawmodel.features.kinds import Bag, Series
from rawmodel.features.profiling.survey import Survey, TrainingData
from rawmodel.features.spec import Spec
from rawmodel.features.vocabulary import BOOLEAN_DOUBT, CELL_BOOLEANS
from rawmodel.readers.parts import find_parts
from rawmodel.readers.sources import DEFAULT_ENCODING

LabelColumn = Annotated[str, typer.Option(metavar="COLUMN", help="The column to predict.")]
Exclude = Annotated[list[str] | None, typer.Option(metavar="A,B", help="Columns to leave out.")]


class TaskOption(StrEnum):
    binary = "binary"
    multiclass = "multiclass"
    regression = "regression"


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
    check_output(out, *data, *find_parts(data), spec)
    excluded = split_names(exclude)
    given = _read_spec(spec, label, excluded) if spec else None
    if given is None:
        file = TrainingData(data, label, excluded, None, encoding)
    else:
        file = TrainingData(data, label, (), list(given.kinds), encoding)
    survey = Survey(file)
    target = survey.label.target(file.name, task.value if task else None, positive)

    from rawmodel.training import report, trainer, workers

    processor = trainer.training_device(device)
    chosen = given or Spec.from_dict(_infer(survey))
    say(report.describe_task(target.label))
    if skipped := survey.rows - sum(target.counts):
        say(f"skipped {skipped:,} row(s) with no label")
    with workers.joined(processor) as members:
        trained = trainer.train(file, chosen, target, members, seed, say)
    if leads():
        trained.save(out)
        for name, vocabulary in trained.features.vocabularies.items():
            if 0 < len(vocabulary) <= len(CELL_BOOLEANS) and CELL_BOOLEANS.issuperset(vocabulary):
                say(f"warning: feature {name!r}: {BOOLEAN_DOUBT}", sys.stderr)
        report.print_result(trained)
        say(f"wrote {out} ({out.stat().st_size / 1e6:.2f} MB)")


def print_spec(data: Data, label: LabelColumn, exclude: Exclude = None, encoding: Encoding = DEFAULT_ENCODING) -> None:
    """Print the spec that train would infer, to edit and pass to --spec."""
    from rawmodel.features.spec_file import format_spec

    print(format_spec(_infer(Survey(TrainingData(data, label, split_names(exclude), None, encoding)))), end="")


def _infer(survey: Survey) -> Any:
    inferred, notes = survey.infer()
    for note in notes:
        say(f"note: {note}", sys.stderr)
    return inferred


def _read_spec(path: Path, label: str, excluded: list[str]) -> Spec:
    from rawmodel.features.spec_file import read_spec_file

    try:
        kinds = Spec.from_dict(read_spec_file(path), path.parent).kinds
        weights = {kind.weighted_by for kind in kinds.values()}
        if label in kinds and label not in excluded:
            raise SpecError(f"the label {label!r} is listed as a feature; remove it")
        for name, kind in kinds.items():
            unpooled = isinstance(kind, Bag | Series) and kind.pooling == "none"
            if unpooled and name not in excluded and name not in weights:
                raise SpecError(f"feature {name!r}: pooling none is for your own network, and train would ignore it")
        return Spec({name: kind for name, kind in kinds.items() if name not in excluded})
    except SpecError as error:
        raise SpecError(f"{path}: {error}") from None
