"""What `rawmodel train` prints."""

from itertools import zip_longest

from rich.console import Console
from rich.table import Table

from rawmodel.training.trainer import Trained
from rawserve.artifact.manifest import Label
from rawserve.signature.errors import show
from rawserve.terminal import echo, printable

_SHOWN_CLASSES = 12


def plain(name: str) -> str:
    """A column's name on one line, with its control characters escaped."""
    return printable(name).replace("\n", "\\n")


def describe_task(label: Label) -> str:
    column = plain(label.column)
    if label.task == "binary":
        return f"task: binary; score is the probability that {column} is {show(label.classes[1])}"
    if label.task == "regression":
        return f"task: regression; value is the expected {column}"
    names = ", ".join(map(show, label.classes[:_SHOWN_CLASSES])) + ", ..." * (len(label.classes) > _SHOWN_CLASSES)
    return f"task: multiclass; {column} has {len(label.classes)} classes: {names}"


def print_result(trained: Trained) -> None:
    console = Console(markup=False, emoji=False, color_system=None)  # Column names are the user's text.
    table = Table(box=None, pad_edge=False)
    for heading in ("feature", "kind"):
        table.add_column(heading, overflow="fold")
    for heading in ("vocabulary", "unknown in validation"):
        table.add_column(heading, justify="right")
    for feature in trained.features.signature.features:
        vocabulary = trained.features.vocabularies.get(feature.name)
        rate = trained.evaluation.unknown_rates.get(feature.name)
        size = "-" if vocabulary is None else f"{len(vocabulary):,}"
        table.add_row(plain(feature.name), feature.kind, size, "-" if rate is None else f"{rate:.1%}")
    with console.capture() as drawn:
        console.print(table)
    echo(f"\n{drawn.get()}")
    if statistics := trained.network.statistics:
        pairs, keys = len(trained.checkpoint.pairs), len(statistics.counts.keys)
        columns = len(statistics.counts.crosses) - pairs
        print(f"target statistics of {columns} feature(s) and {pairs} combination(s), with {keys:,} keys")
    for score, earlier in zip_longest(trained.evaluation.scores, trained.earlier):
        before = f"; the checkpoint {earlier.value:.4g}" if earlier else ""
        print(f"validation {score.name} {score.value:.4g} (constant baseline {score.baseline:.4g}{before})")
    if trained.refit:
        print("these scores are from before the model learnt the validation rows; the file has learnt them too")
