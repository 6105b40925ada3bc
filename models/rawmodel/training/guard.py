"""Keeps a run that goes on from a checkpoint from replacing a good model with a worse one."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from rawmodel.features.tallies import Statistics, signed_log
from rawmodel.gaps import describe_lack
from rawmodel.training.evaluation import Validation
from rawmodel.training.network import Network
from rawmodel.training.splitting.blocks import Block, Floats
from rawmodel.training.splitting.sides import SplitSummary
from rawmodel.training.statistics.selection import has_statistics
from rawmodel.training.statistics.sketch import RowSketch
from rawmodel.training.tasks import Task
from rawserve._core import Columns
from rawserve.signature.errors import show

# Rises of the loss, as shares of a constant answer's. That is about all that a model can gain.
_SMALL_RISE, _LARGE_RISE = 0.05, 0.2
# Standard errors: to show that a rise is past a margin, and to show that it is not.
_TO_PROVE, _TO_RULE_OUT = 3, 2
_LEAST_ROWS = 30
"""Fewer cannot estimate the standard error of losses, which have a long tail."""
_BATCHES = 10
_MOST_HALVINGS = 20
_FACTORS = np.logspace(-12, 12, 961)
_LEAST_FACTOR, _MOST_MISFIT, _QUANTILES = 2, 0.5, 500
_UNIT_RISE = 0.01
"""A share of the checkpoint's loss. It is small, since the values themselves are most of the evidence."""
_ENDINGS = (1, 1 / 2, 1 / 4, 1 / 8)
"""The last shares of the validation rows that are judged alone."""
_MOST_TIMES_USUAL = 4
_LEAST_SURPRISE = 15
"""A total loss. That of rows with no click is about the number of clicks that the checkpoint expected."""
_MANY_VALUES, _BURST_SHARE, _BURST_GROWTH = 30, 0.1, 3


def find_lacking(training: SplitSummary, usual: Mapping[str, float]) -> str | None:
    """Names the features that these rows lack. `usual` are the checkpoint's shares of missing values."""
    lacks = {name: describe_lack(count, training.rows, usual.get(name)) for name, count in training.missing.items()}
    return "; ".join(f"{show(name)} {lack}" for name, lack in lacks.items() if lack) or None


def find_repeats(counted: RowSketch, blocks: Iterable[Block], features: int) -> str | None:
    if not (share := counted.repeated_share(blocks, features)):
        return None
    return (
        f"the checkpoint seems to have learnt about {share:.0%} of these rows, and its target statistics would give "
        "their labels away, so --init needs new rows alone"
    )


class Comparison(NamedTuple):
    """Each row's loss under the checkpoint, under the new model and under the best constant answer for those rows."""

    block: Block
    old: Floats
    new: Floats
    constant: Floats

    def take(self, positions: NDArray[np.int64]) -> "Comparison":
        return Comparison(self.block.take(positions), *(losses[positions] for losses in self[1:]))

    @property
    def effective_rows(self) -> float:
        """Kish's effective sample size, which is below the number of rows where their weights differ."""
        return 1 / float(self._shares @ self._shares or np.inf)

    def mean(self, values: Floats) -> float:
        return float(self._shares @ values)

    def lower_bound(self, values: Floats) -> float:
        """Of their mean. One user's rows come together and are alike, so batch means in time may widen the error."""
        residuals = self._residuals(values)[self.block.times.argsort(kind="stable")]
        sums = np.array([batch.sum() for batch in np.array_split(residuals, _BATCHES)])
        variance = max(residuals @ residuals, sums @ sums * _BATCHES / (_BATCHES - 1))
        return self.mean(values) - _TO_PROVE * float(np.sqrt(variance)) if self._has_enough_rows else -np.inf

    def upper_bound(self, values: Floats) -> float:
        error = float(np.linalg.norm(self._residuals(values)))
        return self.mean(values) + _TO_RULE_OUT * error if self._has_enough_rows else np.inf

    @property
    def _shares(self) -> Floats:
        return self.block.weights / (self.block.weights.sum() or 1)

    @property
    def _has_enough_rows(self) -> bool:
        return self.effective_rows > _LEAST_ROWS - 0.5

    def _residuals(self, values: Floats) -> Floats:
        return self._shares * (values - self.mean(values))


def find_regression(training: Comparison, validation: Comparison) -> str | None:
    """Says how the losses prove that the run is bad, or None if they do not."""
    old, new = map(validation.mean, (validation.old, validation.new))
    if validation.lower_bound(validation.new - validation.old) > _SMALL_RISE * _scale(validation):
        return (
            f"the new model is clearly worse than the checkpoint, with a validation loss of {new:.4g} against {old:.4g}"
        )
    # A fault that lasts all day favours the model that has learnt it, so the first test passes it. This one takes the
    # training rows, which are new to the checkpoint too, and come from far more users.
    old, constant = map(training.mean, (training.old, training.constant))
    is_proved = training.lower_bound(training.old - training.constant) > _SMALL_RISE * constant
    if is_proved and old - constant > _LARGE_RISE * constant:
        return (
            f"these rows contradict the checkpoint, as broken labels or another unit would: its loss on them is "
            f"{old:.4g}, and that of a constant answer is {constant:.4g}"
        )
    return None


def find_bad_ending(training: Comparison, ending: Comparison) -> str | None:
    """Says how the last rows are unlike the rest, or None. The `constant` of both is that of the training rows.

    The rows' own constant would know the hour, and so beat a sound checkpoint wherever nights differ from days.
    """
    usual, old = training.mean(training.constant), ending.mean(ending.old)
    # Where one row in n has most of the loss, as a rare click does, this is about n.
    rarity = training.mean(training.constant**2) / (usual**2 or 1)
    labels = np.unique(ending.block.targets[ending.block.weights > 0])
    is_unexpected = ending.effective_rows >= _LEAST_ROWS * rarity and ending.effective_rows * old > _LEAST_SURPRISE
    if is_unexpected and len(labels) == 1 < len(np.unique(training.block.targets)):
        return "have one and the same label"
    for constant in (ending.constant, np.full_like(ending.old, _MOST_TIMES_USUAL * usual)):
        scale = max(ending.mean(constant), usual)
        is_proved = ending.lower_bound(ending.old - constant) > _SMALL_RISE * scale
        if is_proved and old - ending.mean(constant) > _LARGE_RISE * scale:
            before = training.mean(training.old)
            return f"contradict the checkpoint, whose loss on them is {old:.4g}, and {before:.4g} on the training rows"
    return None


def outside_bursts(ending: Block, training: Block, positions: Iterable[int], empty: Columns) -> NDArray[np.int64]:
    """The rows that are left without those of a user, or an item, who suddenly fills much of the log.

    However many they are, they show only that this one is unusual. `positions` are the features to look at.
    The values of the `empty` row are nobody's, and many of them are a sign of a fault.
    """
    is_left = np.ones(len(ending.rows), bool)
    for position in positions:
        usual, own = (each.rows.fingerprints(position) for each in (training, ending))
        values, counts = np.unique(own, return_counts=True)
        if counts.max() >= _BURST_SHARE * len(own) and len(np.unique(usual)) >= _MANY_VALUES:
            for value in np.setdiff1d(values[counts >= _BURST_SHARE * len(own)], empty.fingerprints(position)):
                if (own == value).mean() > _BURST_GROWTH * (usual == value).mean():
                    is_left &= own != value
    return np.flatnonzero(is_left)


def unit_factor(values: Floats, first: Statistics) -> float | None:
    """The factor that gives the first run's values the level and the spread of these, if it is far from 1.

    A counter or a time moves on without spreading in proportion, and so has none.
    """
    if len(values := values[np.isfinite(values)]) < _LEAST_ROWS:
        return None
    logs = signed_log(np.quantile(values, (np.arange(_QUANTILES) + 0.5) / _QUANTILES) / _FACTORS[:, None])
    misfits = abs(logs.mean(1) - first.centre) + abs(logs.std(1) - first.scale)
    factor = float(_FACTORS[misfits.argmin()])
    return factor if misfits.min() < _MOST_MISFIT * first.scale and max(factor, 1 / factor) > _LEAST_FACTOR else None


def is_shown_safe(validation: Comparison) -> bool:
    """Whether the rows are enough to rule out that the new model is much worse."""
    return validation.upper_bound(validation.new - validation.old) < _LARGE_RISE * _scale(validation)


def _scale(rows: Comparison) -> float:
    return max(rows.mean(rows.old), rows.mean(rows.constant))


class Guard:
    """Compares new rows, and the networks that have learnt them, with the `checkpoint`.

    `sample` is a block of the training rows, and `task` is theirs. `earlier` are the checkpoint's scores on the
    validation rows.
    """

    def __init__(
        self, checkpoint: Network, sample: Block, validation: Block, task: Task, held_out: SplitSummary
    ) -> None:
        self._features, self._task = checkpoint.encoder.features, task
        self._sample, late = _ready(checkpoint, sample), _ready(checkpoint, validation)
        logits = late.logits()
        self.earlier = task.scores(logits, late.truth)
        self._on_sample = _start_comparison(task, self._sample, self._sample.logits(), task.prior())
        self._on_validation = _start_comparison(task, late, logits, held_out.task(rescale=False).prior())
        self._on_ending = _start_comparison(task, late, logits, task.prior())

    def find_changed_unit(self) -> str | None:
        """Names a number that the checkpoint reads better at its old size.

        A model that learns the new unit scores well on these rows, and badly on requests. Where values have truly
        grown, or the checkpoint has learnt their new unit, scaling them back does not help it.
        """
        rows = self._on_sample
        for name, first in self._features.statistics.items():
            values = self._sample.values(name)
            if factor := unit_factor(values.double().numpy(), first):
                restored = _losses(self._task, self._sample, self._sample.logits({name: values / factor}))
                if rows.lower_bound(rows.old - restored) > _UNIT_RISE * rows.mean(rows.old):
                    return (
                        f"{show(name)} seems to have another unit: its values are about {float(f'{factor:.2g}'):g} "
                        f"times those of the first run, and the checkpoint's loss falls from "
                        f"{rows.mean(rows.old):.4g} to {rows.mean(restored):.4g} if they are scaled back"
                    )
        return None

    def find_regression(self, network: Network) -> str | None:
        return find_regression(self._on_sample, self._compare(network, self._on_validation))

    def find_bad_ending(self, split_by: str) -> str | None:
        """The latest rows are learnt after the score is measured, so only the checkpoint can vouch for them."""
        kinds = enumerate(self._features.spec.kinds.items())
        keyed = [at for at, (name, kind) in kinds if has_statistics(kind) and name != split_by]
        empty = self._features.spec.reader().read_rows([{}])
        order = self._on_ending.block.times.argsort(kind="stable")
        for share in _ENDINGS:
            ending = self._on_ending.take(order[int(len(order) * (1 - share)) :])
            ending = ending.take(outside_bursts(ending.block, self._on_sample.block, keyed, empty))
            if fault := find_bad_ending(self._on_sample, ending):
                return f"{len(ending.old):,} of the latest rows {fault}: their labels may be late or broken"
        return None

    def is_unproved(self, network: Network) -> bool:
        """Whether the validation rows are too few to vouch for the network."""
        return not is_shown_safe(self._compare(network, self._on_validation))

    def damp(self, network: Network, start: Network) -> float:
        """Moves the network back towards `start` until the answers are near its own. Returns the share kept.

        The distance is taken on the training rows, where it is largest.
        """
        halvings = 0
        while halvings < _MOST_HALVINGS and not self._is_near_checkpoint(network):
            network.move_halfway(start)
            halvings += 1
        return 0.5**halvings

    def _is_near_checkpoint(self, network: Network) -> bool:
        rows = self._compare(network, self._on_sample)
        return rows.mean(abs(rows.new - rows.old)) <= _SMALL_RISE * rows.mean(rows.old)

    def _compare(self, network: Network, start: Comparison) -> Comparison:
        rows = _ready(network, start.block)
        return start._replace(new=_losses(self._task, rows, rows.logits()))


def _ready(network: Network, block: Block) -> Validation:
    return Validation(network, block, network.linear.weight.device)


def _start_comparison(task: Task, rows: Validation, logits: Tensor, prior: Tensor) -> Comparison:
    losses = _losses(task, rows, logits)
    return Comparison(rows.block, losses, losses, _losses(task, rows, prior.expand_as(logits)))


def _losses(task: Task, rows: Validation, logits: Tensor) -> Floats:
    return task.losses(logits, rows.truth.targets).double().numpy()
