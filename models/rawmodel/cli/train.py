"""`rawmodel train`, and `rawmodel spec`, which prints the spec that it would infer."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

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
from rawmodel.cli.console import is_leader, say
from rawmodel.features.profiling.dataset import DatasetProfile, TrainingData
from rawmodel.readers.dialect import DEFAULT_ENCODING
from rawmodel.readers.parts import find_parts
from rawmodel.training.run_log import RunLog
from rawserve import InputError

LabelColumn = Annotated[str, typer.Option(metavar="COLUMN", help="The column to predict.")]
Exclude = Annotated[list[str] | None, typer.Option(metavar="A,B", help="Columns to leave out.")]
Weight = Annotated[str | None, typer.Option(metavar="COLUMN", help="Each row's weight. It is no feature.")]


class TaskOption(StrEnum):
    binary = "binary"
    multiclass = "multiclass"
    regression = "regression"


def train(
    data: Data,
    label: LabelColumn,
    out: Annotated[Path, typer.Option(metavar="MODEL", help="The .onnx file to write.")],
    spec: Annotated[Path | None, typer.Option(metavar="SPEC.yaml", help="Features and training settings.")] = None,
    exclude: Exclude = None,
    task: Annotated[TaskOption | None, typer.Option(help="Inferred from the label if left out.")] = None,
    positive: Annotated[str | None, typer.Option(metavar="CLASS", help="The class that score is for.")] = None,
    seed: Annotated[int, typer.Option(min=0, max=2**63 - 1, metavar="N", help="Fixes the split and weights.")] = 0,
    device: Device = "auto",
    encoding: Encoding = DEFAULT_ENCODING,
    columns: Columns = None,
    delimiter: Delimiter = None,
    no_quotes: NoQuotes = False,
    split_by: Annotated[str | None, typer.Option(metavar="COLUMN", help="Validate on its latest 15%.")] = None,
    validation: Annotated[list[Path] | None, typer.Option(metavar="FILE", help="Validate on these rows.")] = None,
    weight: Weight = None,
    checkpoint: Annotated[Path | None, typer.Option(metavar="FILE", help="Write what --init needs.")] = None,
    init: Annotated[Path | None, typer.Option(metavar="FILE", help="Go on from this checkpoint.")] = None,
    report: Annotated[Path | None, typer.Option(metavar="FILE.html", help="Write a page about the run.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Write even if the run is worse than its --init.")] = False,
) -> None:
    """Train the default network on a file, and write it as one ONNX file."""
    sources = [*data, *(validation or ())]
    _check_outputs(
        {"--out": out, "--checkpoint": checkpoint, "--report": report}, [*sources, *find_parts(data), spec], init
    )
    dialect = make_dialect(encoding, delimiter, columns, no_quotes)
    file = TrainingData(data, label, split_names(exclude), None, dialect, weight, split_by)

    from rawmodel.training import planning, trainer, workers
    from rawmodel.training.checkpoint import write_checkpoint
    from rawmodel.training.reporting import summary
    from rawmodel.training.reporting.report import write_report

    log, processor = RunLog(say), workers.training_device(device)
    flags = planning.TrainFlags(spec, init, validation or (), task.value if task else None, positive, seed, force)
    plan = planning.make_plan(file, flags, log)
    say(summary.describe_task(plan.target.label))
    with workers.join_workers(processor) as members:
        trained = trainer.train(plan, members, log)
    if not is_leader():
        return
    trained.save(out)
    summary.print_result(trained)
    say(f"wrote {out} ({out.stat().st_size / 1e6:.2f} MB)")
    if report:
        write_report(trained, log, out.name, report)
        say(f"wrote {report}")
    if checkpoint:  # Last, so that a run which fails can be repeated from the same --init.
        write_checkpoint(trained.checkpoint, checkpoint)
        say(f"wrote {checkpoint}")


def print_spec(
    data: Data,
    label: LabelColumn,
    exclude: Exclude = None,
    encoding: Encoding = DEFAULT_ENCODING,
    columns: Columns = None,
    delimiter: Delimiter = None,
    no_quotes: NoQuotes = False,
    weight: Weight = None,
) -> None:
    """Print the spec that train would infer, to edit and pass to --spec."""
    from rawmodel.features.spec_file import format_spec

    dialect, log = make_dialect(encoding, delimiter, columns, no_quotes), RunLog(say)
    dataset = DatasetProfile(TrainingData(data, label, split_names(exclude), None, dialect, weight))
    inferred, notes = dataset.infer()
    log.note(*notes)
    log.warn(*dataset.warnings())
    print(format_spec(inferred), end="")


def _check_outputs(outputs: dict[str, Path | None], inputs: list[Path | None], init: Path | None) -> None:
    """A checkpoint may replace the one that the run starts from."""
    flags: dict[Path, str] = {}
    for flag, path in outputs.items():
        if path is not None:
            check_output(path, *inputs, None if flag == "--checkpoint" else init, flag=flag)
            if (other := flags.setdefault(path.resolve(), flag)) != flag:
                raise InputError(f"is given to {other} and to {flag}; give each its own file", str(path))
