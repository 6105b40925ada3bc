"""Trains a network on a labelled file: splits it, fits, stops early, then trains again on every row."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import torch

from rawmodel.features.spec import Features
from rawmodel.graph.baseline import BaselineRows
from rawmodel.graph.export import export_model
from rawmodel.nn.growth import carry_weights
from rawmodel.training import diagnostics, guard
from rawmodel.training.checkpoint import Checkpoint
from rawmodel.training.evaluation import Evaluation, Validation
from rawmodel.training.network import Network
from rawmodel.training.planning import Plan
from rawmodel.training.run_log import RunLog
from rawmodel.training.schedule import Round, Schedule, make_schedule
from rawmodel.training.splitting.blocks import Block, join_blocks, temporary_spool
from rawmodel.training.splitting.hold_outs import VALIDATION_SHARE
from rawmodel.training.splitting.labelled import Moment
from rawmodel.training.splitting.sides import SplitSummary
from rawmodel.training.splitting.split import BLOCK_ROWS, Split
from rawmodel.training.statistics.counting import OutOfFold
from rawmodel.training.statistics.counts import Counts, Outcomes
from rawmodel.training.statistics.folds import Folds
from rawmodel.training.statistics.selection import choose_crosses
from rawmodel.training.tasks import Score, Task
from rawmodel.training.train_loop import TrainLoop
from rawmodel.training.workers import Workers
from rawserve.artifact.errors import ModelError
from rawserve.signature.errors import InputError, show

_SAMPLED_BLOCKS = 2


@dataclass(frozen=True)
class Trained:
    """The result of a run: the network, and what its summary and report show.

    `evaluation`, `curve` and `baseline` are from before the validation rows joined the training, if they did (`refit`).

    `earlier` are the checkpoint's scores on the same rows. `cut` is the time from which rows were held out, and
    `latest` that of the last row which the network has learnt.
    """

    plan: Plan
    network: Network
    evaluation: Evaluation
    curve: list[Round]
    kept: Round
    training: SplitSummary
    validation: SplitSummary
    refit: bool
    earlier: list[Score]
    cut: str | None
    latest: Moment | None
    baseline: BaselineRows

    @property
    def features(self) -> Features:
        return self.network.encoder.features

    @property
    def checkpoint(self) -> Checkpoint:
        plan = self.plan
        return Checkpoint(
            self.network,
            plan.settings,
            plan.ignored,
            plan.dataset.data.weight,
            self.training.missing_rates,
            self.latest,
        )

    def save(self, path: Path) -> None:
        label, split_by = self.plan.target.label, self.plan.dataset.data.split_by
        export_model(
            self.network,
            path,
            label=label,
            validation_unknown_rates=self.evaluation.unknown_rates,
            training_missing_rates=self.training.missing_rates,
            class_outputs={"label": label.classes} if self.network.task.has_label_output else {},
            ignored=self.plan.ignored,
            baseline_rows=self.baseline,
            not_in_baseline=[split_by] if split_by else [],  # Time always moves.
        )


def train(plan: Plan, workers: Workers, log: RunLog) -> Trained:
    start, signature = plan.start, plan.spec.reader().signature
    learnt, latest = (start.features, start.latest) if start else (None, None)
    with temporary_spool() as spool, _repeatable(plan.seed, workers.device):
        split = Split(plan.dataset, plan.validation_file, signature, plan.target, spool, plan.seed, latest)
        keys = learnt and list(map(len, learnt.vocabularies.values()))
        workers.check_same((plan.target.counts, split.digest, plan.settings, keys), plan.dataset.data.name)
        training, held_out = (
            SplitSummary(each, signature, plan.target) for each in (split.training(), [split.validation])
        )
        _check_rows(plan, split, training, held_out, log)
        log.progress(_describe_sides(split, training, held_out, workers))
        task = training.task(rescale=learnt is None)
        schedule = make_schedule(training.rows, split.blocks, plan.settings, workers.size, resumed=learnt is not None)
        checks = start and guard.Guard(start.network, next(split.training()), split.validation, task, held_out)
        if checks:
            _refuse(workers.from_leader(checks.find_changed_unit()), plan, log)

        counts = start.counts if start else workers.from_leader(_choose_statistics(plan, task, split))

        def begin(blocks: Callable[[], Iterator[Block]]) -> TrainLoop:
            network, counted = _start(plan, task, counts, split, blocks()), None
            if network.statistics:
                folds = Folds.fit(split, next(blocks()), len(plan.spec.kinds), plan.seed)
                counted = OutOfFold(network.encoder, network.task, network.statistics, blocks(), folds)
                network.statistics = counted.totals
            return TrainLoop(network, blocks(), spool, workers, schedule, learnt, counted)

        def damp(network: Network, blocks: Iterable[Block]) -> float:
            return checks.damp(network, _start(plan, task, counts, split, blocks)) if checks else 1

        loop = begin(split.training)
        validation = Validation(loop.averaged, split.validation, workers.device)
        curve, kept = _train_rounds(loop, validation, schedule, workers, log)
        share = 1.0
        if checks:
            _refuse(workers.from_leader(checks.find_regression(loop.averaged)), plan, log)
            if plan.dataset.data.split_by:
                _refuse(workers.from_leader(checks.find_bad_ending(plan.dataset.data.split_by)), plan, log)
        is_unproved = bool(checks and not plan.force and workers.from_leader(checks.is_unproved(loop.averaged)))
        if is_unproved:
            share = damp(loop.averaged, split.training())
        evaluation, baseline = validation.evaluate(), validation.baseline()
        log.warn(*diagnostics.result_warnings(evaluation, split))
        total = split.training_rows + split.held_out_rows
        # Past this size, random validation rows are too small a share to be worth a second run. The latest never are.
        if refit := not plan.validation_file and (not split.is_random or total * VALIDATION_SHARE <= BLOCK_ROWS):
            log.progress(f"training again for as long, on all {total:,} rows")
            del loop, validation
            loop = begin(split.mixed)
            loop.run(math.ceil(kept.epochs * total / schedule.batch_rows))
            share = damp(loop.averaged, split.mixed()) if is_unproved else share
        if share < 1:
            log.warn(
                f"{held_out.rows:,} validation row(s) are too few to show that the new model is no worse, so it keeps "
                f"only {100 * share:.2g}% of its change from the checkpoint; were rows lost? --force keeps it all"
            )
    earlier, latest = checks.earlier if checks else [], split.latest or latest
    return Trained(
        plan, loop.result(), evaluation, curve, kept, training, held_out, refit, earlier, split.cut, latest, baseline
    )


def _check_rows(plan: Plan, split: Split, training: SplitSummary, held_out: SplitSummary, log: RunLog) -> None:
    """All that can be said before training."""
    if plan.start and split.is_all_learnt:
        learnt = f"the checkpoint has learnt the rows with {show(plan.dataset.data.split_by)} up to {plan.start.latest}"
        _refuse(f"{learnt}, and none of these is later", plan, log)
    _check_sides(plan, training, held_out)
    if plan.start:
        _refuse(guard.find_lacking(training, plan.start.missing_rates), plan, log)
    if plan.start and plan.start.counts and not split.are_later:
        _refuse(guard.find_repeats(plan.start.counts.sketch, split.training(), len(plan.spec.kinds)), plan, log)
    log.note(*diagnostics.split_notes(split, plan))
    log.warn(*diagnostics.data_warnings(split, plan, training, held_out))
    log.note(*diagnostics.drift_notes(plan.start.features, split.validation.rows) if plan.start else ())


def _describe_sides(split: Split, training: SplitSummary, validation: SplitSummary, workers: Workers) -> str:
    where = f"{workers.device}" + f" in {workers.size} processes" * (workers.size > 1)
    which = f" of {split.held_out_rows:,}" * (split.held_out_rows > validation.rows)
    which += f" from {split.cut} on" if split.cut else ""
    return f"training on {training.rows:,} rows and validating on {validation.rows:,}{which}, on {where}"


def _check_sides(plan: Plan, training: SplitSummary, validation: SplitSummary) -> None:
    data = plan.dataset.data
    for name, side in (("training", training), ("validation", validation)):
        if not side.weight:
            raise InputError(f"is 0 in every {name} row", f"{data.name}, column {data.weight}")
    if plan.target.label.classes and training.classes < 2:
        cause = "has one class in the rows that are left for training, so there is nothing to learn"
        raise InputError(cause, f"{data.name}, column {data.label}")
    if plan.target.label.task == "binary" and validation.classes < 2 and (plan.validation_file or data.split_by):
        absent = plan.target.label.classes[int(validation.class_rows.argmin())]
        cause = f"has no {show(absent)} in the validation rows, so there is no score; have their labels all arrived?"
        raise InputError(cause, f"{(plan.validation_file or plan.dataset).data.name}, column {data.label}")


def _refuse(fault: str | None, plan: Plan, log: RunLog) -> None:
    if fault and not plan.force:
        remedy = "Nothing was written; mend or skip these rows, or if they are right, give --force"
        raise InputError(f"{fault}. {remedy}", plan.dataset.data.name)
    if fault:
        log.warn(fault)


def _choose_statistics(plan: Plan, task: Task, split: Split) -> Counts | None:
    if not plan.settings.target_statistics:
        return None
    sample = join_blocks(plan.spec.reader().signature, list(islice(split.training(), _SAMPLED_BLOCKS)))
    outcomes, folds = Outcomes.fit(task, sample), Folds.fit(split, sample, len(plan.spec.kinds), plan.seed)
    crosses = choose_crosses(plan.spec, sample, task, outcomes, folds, plan.settings.pairs)
    return Counts.empty(crosses, outcomes) if crosses else None


def _start(plan: Plan, task: Task, counts: Counts | None, split: Split, blocks: Iterable[Block]) -> Network:
    """A network whose features are fitted on these rows, or grown by them. Its `counts` are not."""
    rows, hidden = (block.rows for block in blocks), plan.settings.hidden
    if plan.start is None:
        return Network(plan.spec.fit_clean(rows, split.thousands_points), task, hidden, counts)
    network = Network(plan.start.features.extend_clean(rows, split.thousands_points), task, hidden, counts)
    carry_weights(plan.start.network, network)
    return network


def _train_rounds(
    loop: TrainLoop, validation: Validation, schedule: Schedule, workers: Workers, log: RunLog
) -> tuple[list[Round], Round]:
    """Returns every round, and the one whose weights it leaves in `loop.averaged`."""
    task, curve, kept, kept_weights = loop.averaged.task, list[Round](), None, []
    for number, done in enumerate(range(0, schedule.most_steps, schedule.round_steps), 1):
        steps = min(done + schedule.round_steps, schedule.most_steps)
        training_loss, logits = loop.run(steps - done), validation.logits()
        loss = workers.from_leader(task.loss(logits, validation.truth))
        curve.append(latest := Round(steps, steps * schedule.batch_rows / schedule.rows, training_loss, loss))
        if schedule.prefers(latest, kept):
            kept, kept_weights = latest, [each.clone() for each in loop.averaged.parameters()]
        if number <= 4 or number % (2 if number <= 20 else 10) == 0:
            name, score = next(iter(task.measure(logits, validation.truth).items()))
            log.progress(f"  epoch {latest.epochs:5.1f}  validation loss {loss:.4f}  {name} {score:.4g}")
        if schedule.gives_up(latest, kept):
            break
    if kept is None:
        raise ModelError("training gave no finite loss; look for extreme values in the label and in vectors")
    for parameter, weights in zip(loop.averaged.parameters(), kept_weights, strict=True):
        parameter.copy_(weights)
    return curve, kept


@contextmanager
def _repeatable(seed: int, device: torch.device) -> Iterator[None]:
    """One thread, because sums depend on how they are divided, and a network this small gains little from more."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            torch.manual_seed(seed)
            yield
    finally:
        torch.set_num_threads(threads)
