"""Notes and warnings on a run: leakage, drift, a misread column, or a score that is not to be trusted."""

import shlex
from collections.abc import Iterator

import numpy as np

from rawmodel.features.kinds import Datetime
from rawmodel.features.profiling.dataset import DatasetProfile
from rawmodel.features.spec import Features, Spec
from rawmodel.features.tallies import signed_log
from rawmodel.readers.read_warnings import misread_times
from rawmodel.training.evaluation import Evaluation
from rawmodel.training.planning import Plan
from rawmodel.training.splitting.duplicates import fingerprint
from rawmodel.training.splitting.hold_outs import VALIDATION_SHARE
from rawmodel.training.splitting.sides import SplitSummary
from rawmodel.training.splitting.split import Split
from rawserve._core import Columns
from rawserve.signature.errors import show

_FEW_ROWS = 20
_NOTABLY_NEW, _NOTABLE_SHIFT, _LEAST_VALUES = 0.99, 2.5, 20
_NOTABLE_COPIES, _NOTABLE_GAPS = 0.05, 0.5
_NEARLY_PERFECT, _NO_BETTER = 0.02, 0.995


def split_notes(split: Split, plan: Plan) -> Iterator[str]:
    dataset = plan.dataset
    if split.is_random and plan.start:
        yield "if the checkpoint has learnt some of these rows, a random split scores too well; use --split-by"
    if split.is_random and (column := _time_column(dataset, plan.spec)):
        yield (
            f"{column[1]}; if it says when a row was logged, a random split lets training see the future, and the "
            f"score may be too good: validate on the latest rows with --split-by {shlex.quote(column[0])}"
        )
    if split.is_random and split.has_copies:
        share = split.repeats.repeated_share
        yield f"{share:.0%} of the rows are copies of others, so a row and its copies stay on one side of the split"
    if split.skipped_rows and plan.start:
        yield (
            f"skipped {split.skipped_rows:,} row(s) with {show(dataset.data.split_by)} up to {plan.start.latest}, "
            "the checkpoint's latest time"
        )
    if split.has_one_time:
        yield f"the new rows all have one {show(dataset.data.split_by)}, so random ones are held out"
    if split.timeless_rows:
        yield f"{split.timeless_rows:,} row(s) have no {show(dataset.data.split_by)}, and are trained on"
    share = split.held_out_rows / (split.held_out_rows + split.training_rows)
    if split.cut and not VALIDATION_SHARE / 2 < share < VALIDATION_SHARE * 2:
        yield f"{share:.0%} of the rows are held out, since those of one {show(dataset.data.split_by)} stay together"


def data_warnings(split: Split, plan: Plan, training: SplitSummary, validation: SplitSummary) -> Iterator[str]:
    spec, is_inferred = plan.spec, plan.dataset.data.features is None  # Inference names the empty columns itself.
    for name, missing in training.missing.items():
        before, after = missing / training.rows, validation.missing[name] / validation.rows
        if before == 1 and not (is_inferred and after == 1):
            effect = "the model learns to do without it" if plan.start else "nothing is learnt from it"
            yield f"{show(name)} is empty in every training row, so {effect}"
        elif abs(after - before) > _NOTABLE_GAPS and validation.rows >= _FEW_ROWS:
            yield f"{show(name)} is empty in {after:.0%} of the validation rows, and {before:.0%} of the training rows"
    yield from misread_times(spec.reader().signature, split.validation.rows)
    # Where rows are alike by nature, about as many validation rows have an equal as any others do.
    natural = 0 if split.has_copies else 3 * split.repeats.repeated_share
    if (
        not split.is_random
        and natural < 1
        and (share := _copied_share(split, len(spec.kinds))) > natural + _NOTABLE_COPIES
    ):
        yield f"{share:.0%} of the validation rows have a copy among the training rows, so the score may be too good"
    if (fewest := int(validation.class_rows.min() if len(validation.class_rows) == 2 else validation.rows)) < _FEW_ROWS:
        of_what = " of one class" * (len(validation.class_rows) == 2)
        yield f"validation has only {fewest} row(s){of_what}, so the scores are rough"


def result_warnings(evaluation: Evaluation, split: Split) -> Iterator[str]:
    headline = evaluation.scores[0]
    shortfall, constants = (each**2 if headline.is_error else 1 - each for each in (headline.value, headline.baseline))
    if evaluation.loss > _NO_BETTER * evaluation.constant_loss:
        yield "the model is no better than a constant answer; check the label, and the kind of each feature"
    elif shortfall < _NEARLY_PERFECT * constants:
        name = max(evaluation.importances, key=evaluation.importances.__getitem__)
        repeats = "" if split.has_copies or split.repeats.repeated_share < 0.5 else ", and most rows are repeats"
        yield (
            f"the score is nearly perfect, chiefly through {show(name)}{repeats}; "
            "if that column is only known once the label is, --exclude it"
        )


def _time_column(dataset: DatasetProfile, spec: Spec) -> tuple[str, str] | None:
    """A column that seems to tell the time, and why it does."""
    times = [name for name, kind in spec.kinds.items() if isinstance(kind, Datetime)]
    if ordered := dataset.ordered_columns():
        name = next((each for each in times if each in ordered), ordered[0])
        return name, f"the rows are sorted by {show(name)}"
    return (times[0], f"{show(times[0])} holds times") if times else None


def _copied_share(split: Split, features: int) -> float:
    own = fingerprint(split.validation.rows, features)
    is_copied = np.zeros(len(own), bool)
    for block in split.training():
        is_copied |= np.isin(own, fingerprint(block.rows, features))
    return float(is_copied.mean())


def drift_notes(learnt: Features, rows: Columns) -> Iterator[str]:
    """Notes on features whose values are unlike those that a checkpoint learnt."""
    for name, (unknown, present) in learnt.count_unknown(rows).items():
        if present >= _LEAST_VALUES and unknown >= _NOTABLY_NEW * present:
            yield f"{unknown / present:.0%} of the values of {show(name)} are new; has their spelling changed?"
    for name, (centre, scale, _) in learnt.statistics.items():
        if name in learnt.vocabularies:  # Codes have no unit.
            continue
        logs = signed_log(rows.present(learnt.signature.positions[name]).astype(np.float64))
        if len(logs) >= _LEAST_VALUES and abs(np.median(logs) - centre) > _NOTABLE_SHIFT * scale:
            yield f"{show(name)} is far from its values in the first run; has its unit changed?"
