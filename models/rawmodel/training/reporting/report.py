"""One HTML page about a run, for the person who decides whether to ship its model. It loads and runs nothing."""

import math
from collections.abc import Iterable, Iterator, Sequence
from html import escape
from pathlib import Path

from rawmodel.drafts import atomic_write, writing
from rawmodel.training.reporting.charts import Line, chart
from rawmodel.training.reporting.summary import describe_task
from rawmodel.training.run_log import RunLog
from rawmodel.training.trainer import Trained
from rawserve.signature.errors import InputError, show
from rawserve.terminal import printable

_HEAD = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
:root { color-scheme: light dark; --faint: #8884; --main: #2b7bd6; --second: #d9822b; }
body { font: 15px/1.45 system-ui, sans-serif; max-width: 58rem; margin: 2rem auto; padding: 0 1rem; }
h1, p, li, td:first-child { overflow-wrap: anywhere; }
h1 { font-size: 1.5rem; } h2 { font-size: 1.1rem; margin: 1.6rem 0 .4rem; }
p { margin: .3rem 0; } .hint { opacity: .7; font-size: .87rem; }
ul { list-style: none; padding: 0; margin: 0; }
li { border-left: 4px solid var(--main); background: #8881; padding: .3rem .6rem; margin: .3rem 0; }
li.warning { border-color: var(--second); }
.wide { overflow-x: auto; } table { border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { padding: .25rem .7rem; border-bottom: 1px solid var(--faint); text-align: right; }
th:first-child, td:first-child { text-align: left; padding-left: 0; min-width: 7rem; }
.bar { height: .6rem; background: var(--main); }
.charts { display: grid; grid-template-columns: repeat(auto-fit, minmax(19rem, 1fr)); gap: 0 2rem; }
svg { width: 100%; font-size: 12px; fill: currentColor; } .grid { stroke: var(--faint); }
polyline { fill: none; } .main, .second { stroke-width: 2; }
.main { stroke: var(--main); fill: var(--main); } .second { stroke: var(--second); fill: var(--second); }
.guide { stroke: #888; stroke-dasharray: 4 4; } .mark { stroke: #3a9d5d; } :is(.guide, .mark) circle { display: none; }
</style>
"""
_CALIBRATION_AXES = {
    "binary": ("mean score", "share that is positive"),
    "multiclass": ("probability of the chosen class", "share that is right"),
    "regression": ("mean answer", "mean label"),
}
_BAR_REM = 9


def write_report(trained: Trained, log: RunLog, model_name: str, path: Path) -> None:
    page = _HEAD + "\n".join(_body(trained, log, model_name)) + "\n</html>\n"
    with atomic_write(path, InputError) as draft, writing(path, InputError):
        draft.write_text(printable(page), "utf-8")


def _body(trained: Trained, log: RunLog, model_name: str) -> Iterator[str]:
    yield from (_tag(name, f"Training report: {model_name}") for name in ("title", "h1"))
    yield from (_tag("p", sentence) for sentence in _describe(trained))
    yield _tag("h2", "Warnings and notes")
    items = [_tag("li", f"Warning: {each}", "warning") for each in log.warnings]
    items += [_tag("li", f"Note: {each}") for each in log.notes]
    yield f"<ul>{''.join(items)}</ul>" if items else _tag("p", "None.")
    yield _tag("h2", "Scores on the validation rows")
    yield _table(
        ["Score", "Model", "Constant", *["Checkpoint"] * bool(trained.earlier), "Better is"], _score_rows(trained)
    )
    hint = "The constant gives every row the best single answer for the training rows."
    yield _tag("p", hint + " The checkpoint is the model that this run started from." * bool(trained.earlier), "hint")
    yield f'<div class="charts"><section>{_learning(trained)}</section><section>{_calibration(trained)}</section></div>'
    yield _tag("h2", "Features")
    headings = ["Feature", "Kind", "Keys", "Unknown", "Missing", "Missing in training", "Importance", ""]
    yield _table(headings, _feature_rows(trained))
    hint = (
        "Keys are the values that the model knows. Unknown and missing are shares of the validation rows' values. "
        "Importance is how much the validation loss rises when the feature's values are shuffled between the rows."
    )
    yield _tag("p", hint, "hint")
    if trained.plan.ignored:
        yield _tag("p", f"Left out, and ignored in requests: {', '.join(trained.plan.ignored)}")
    if statistics := trained.network.statistics:
        yield _tag("h2", "Target statistics")
        crosses = zip(statistics.counts.crosses, statistics.sizes(), strict=True)
        yield _table(["Features", "Keys"], ([escape(" & ".join(each)), f"{size:,}"] for each, size in crosses))
        yield _tag(
            "p", "For each value, or combination of values, the model also knows the labels that it has had.", "hint"
        )


def _describe(trained: Trained) -> Iterator[str]:
    plan, data = trained.plan, trained.plan.dataset.data
    yield f"T{describe_task(plan.target.label)[1:]}."
    chosen = f"with {show(data.split_by)} from {trained.cut} on" if trained.cut else "chosen at random"
    chosen = f"from {plan.validation_file.data.name}" if plan.validation_file else chosen
    start = ", going on from a checkpoint" * (plan.start is not None)
    yield f"Trained on {trained.training.rows:,} rows of {data.name}{start}, for {trained.kept.epochs:.1f} epochs."
    yield f"Validated on {trained.validation.rows:,} other rows, {chosen}."
    if data.weight:
        yield f"Rows count by their {show(data.weight)}, in the loss and in the scores."
    if trained.refit:
        yield "The file was then trained again for as long, on both sets of rows. The scores are of the first run."


def _score_rows(trained: Trained) -> Iterator[list[str]]:
    for number, score in enumerate(trained.evaluation.scores):
        figures = [score.value, score.baseline, *(each.value for each in trained.earlier[number : number + 1])]
        yield [score.name, *map(_figure, figures), "lower" if score.is_error else "higher"]


def _feature_rows(trained: Trained) -> Iterator[list[str]]:
    importances, features = trained.evaluation.importances, trained.features
    largest = max([*importances.values(), 1e-9])
    for name in sorted(features.spec.kinds, key=lambda name: -importances.get(name, -math.inf)):
        vocabulary, unknown = features.vocabularies.get(name), trained.evaluation.unknown_rates.get(name)
        cells = [
            name,
            features.spec.kinds[name].kind,
            "-" if vocabulary is None else f"{len(vocabulary):,}",
            "-" if unknown is None else f"{unknown:.1%}",
            *(f"{side.missing[name] / side.rows:.1%}" for side in (trained.validation, trained.training)),
            f"{round(importances[name], 4) + 0:.4f}" if name in importances else "-",
        ]
        width = max(importances.get(name, 0), 0) / largest * _BAR_REM
        yield [*map(escape, cells), f'<div class="bar" style="width: {width:.2f}rem"></div>']


def _learning(trained: Trained) -> str:
    curve, constant = trained.curve, trained.evaluation.constant_loss
    losses = [
        constant,
        *(loss for each in curve for loss in (each.training_loss, each.validation_loss) if math.isfinite(loss)),
    ]
    lines = [
        Line("validation", "main", [(each.epochs, each.validation_loss) for each in curve]),
        Line("training", "second", [(each.epochs, each.training_loss) for each in curve]),
        Line("constant", "guide", [(0, constant), (curve[-1].epochs, constant)]),
        Line("kept", "mark", [(trained.kept.epochs, loss) for loss in (min(losses), max(losses))]),
    ]
    hint = "Training hides some values on purpose, so its loss may be the higher one."
    return _tag("h2", "Learning") + chart(lines, "epochs", "loss") + _tag("p", hint, "hint")


def _calibration(trained: Trained) -> str:
    bins = trained.evaluation.calibration
    ends = [pick(value for each in bins for value in each) for pick in (min, max)]
    lines = [Line("model", "main", bins), Line("ideal", "guide", [(end, end) for end in ends])]
    hint = "Each dot is a group of validation rows with similar answers. Below the line, the answers are too high."
    axes = _CALIBRATION_AXES[trained.plan.target.label.task]
    return _tag("h2", "Calibration") + chart(lines, *axes) + _tag("p", hint, "hint")


def _figure(value: float) -> str:
    return "-" if math.isnan(value) else f"{value:#.4g}" if abs(value) < 1000 else f"{value:,.0f}"


def _tag(name: str, text: str, style: str = "") -> str:
    return f'<{name} class="{style}">{escape(text)}</{name}>' if style else f"<{name}>{escape(text)}</{name}>"


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """The cells are HTML already."""
    head = "".join(_tag("th", each) for each in headings)
    body = "\n".join("<tr>" + "".join(f"<td>{cell}</td>" for cell in cells) + "</tr>" for cells in rows)
    return f'<div class="wide"><table><tr>{head}</tr>\n{body}</table></div>'
