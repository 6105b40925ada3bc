"""Stops a run that goes on from a checkpoint, where bad rows would make it replace a good model with a worse one."""

from collections.abc import Mapping

from torch import Tensor

from rawmodel.gaps import describe_lack
from rawmodel.training.splitting.sides import SideSummary
from rawmodel.training.tasks import Task, Truth
from rawserve.signature.errors import show

_LEAST_ROWS, _STANDARD_ERRORS = 10, 3
# Shares of a constant answer's loss, which is about all that a model can gain. Between sound periods of MovieLens,
# the new model is seldom more than 3% worse than the checkpoint.
_WORSE, _CONTRADICTED = 0.05, 0.2


def find_lacking(training: SideSummary, usual: Mapping[str, float]) -> str | None:
    """Names the features that these rows lack. `usual` are the checkpoint's shares of missing values."""
    lacks = {name: describe_lack(count, training.rows, usual.get(name)) for name, count in training.missing.items()}
    return "; ".join(f"{show(name)} {lack}" for name, lack in lacks.items() if lack) or None


def find_regression(task: Task, truth: Truth, earlier: Tensor, latest: Tensor, prior: Tensor) -> str | None:
    """Says how the `latest` logits show a bad run, beside the checkpoint's `earlier` ones on the same rows.

    `prior` is the best constant answer for those rows, which bad training labels cannot move as they do the task's.
    """
    before, after, best_constant, constant = (
        task.losses(logits.expand_as(latest), truth.targets).double()
        for logits in (earlier, latest, prior, task.prior())
    )
    old, new, plain = map(truth.mean, (before, after, constant))
    if _exceeds(after - before, truth, _WORSE * max(old, truth.mean(best_constant))):
        return (
            f"the new model is clearly worse than the checkpoint, with a validation loss of {new:.4g} against {old:.4g}"
        )
    # A fault that lasts all day favours the model that has learnt it, so the first test passes it.
    if _exceeds(before - constant, truth, _CONTRADICTED * plain):
        return (
            f"these rows contradict the checkpoint, as broken labels or another unit would: its validation loss is "
            f"{old:.4g}, and that of a constant answer is {plain:.4g}"
        )
    return None


def _exceeds(differences: Tensor, truth: Truth, margin: float) -> bool:
    """Whether the rows' mean difference is past the margin, and further from zero than chance would put it."""
    mean, shares = truth.mean(differences), truth.weights / truth.weights.sum()
    error = float((shares * (differences - mean)).square().sum().sqrt())
    return int(shares.count_nonzero()) >= _LEAST_ROWS and mean > max(margin, _STANDARD_ERRORS * error)
