"""What differs between binary, multiclass and regression: the loss, the outputs and the score."""

from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from rawmodel.features.profiling.labels import Target


class Score(NamedTuple):
    """`baseline` is what the best constant answer gets."""

    name: str
    value: float
    baseline: float


def area_under_curve(scores: NDArray[Any], positive: NDArray[Any]) -> float:
    """The chance that a positive row scores above a negative one, with half for a tie. NaN without both."""
    positives, negatives = scores[positive], np.sort(scores[~positive])
    if not len(positives) or not len(negatives):
        return float("nan")
    below = np.searchsorted(negatives, positives, "left") + np.searchsorted(negatives, positives, "right")
    return float(below.mean() / 2 / len(negatives))


class Task:
    """`logits` are the network's last layer, [B, len(prior)]. `targets` are float64 class numbers or values."""

    has_label_output: ClassVar[bool] = False

    def __init__(self, target: Target) -> None:
        self.target = target
        self.shares = torch.tensor(target.counts, dtype=torch.float64) / sum(target.counts)

    def prior(self) -> Tensor:
        """The logits of the best constant answer."""
        raise NotImplementedError

    def loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        raise NotImplementedError

    def outputs(self, logits: Tensor) -> dict[str, Tensor]:
        raise NotImplementedError

    def scores(self, logits: Tensor, targets: Tensor) -> list[Score]:
        constant = self.prior().expand_as(logits)
        found, baseline = self._measure(logits, targets), self._measure(constant, targets)
        return [Score(name, value, baseline[name]) for name, value in found.items()]

    def _measure(self, logits: Tensor, targets: Tensor) -> dict[str, float]:
        raise NotImplementedError


class Binary(Task):
    def prior(self) -> Tensor:
        return self.shares[1:].logit().float()

    def loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        return functional.binary_cross_entropy_with_logits(logits[:, 0], targets.float())

    def outputs(self, logits: Tensor) -> dict[str, Tensor]:
        return {"score": logits.squeeze(1).sigmoid()}

    def _measure(self, logits: Tensor, targets: Tensor) -> dict[str, float]:
        return {
            "AUC": area_under_curve(logits[:, 0].numpy(), targets.bool().numpy()),
            "accuracy": float(((logits[:, 0] > 0) == targets.bool()).double().mean()),
            "log loss": float(self.loss(logits, targets)),
        }


class Multiclass(Task):
    has_label_output = True

    def prior(self) -> Tensor:
        return self.shares.log().float()

    def loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        return functional.cross_entropy(logits, targets.long())

    def outputs(self, logits: Tensor) -> dict[str, Tensor]:
        return {"label": logits.argmax(1), "probabilities": logits.softmax(1)}

    def _measure(self, logits: Tensor, targets: Tensor) -> dict[str, float]:
        accuracy = float((logits.argmax(1) == targets).double().mean())
        return {"accuracy": accuracy, "log loss": float(self.loss(logits, targets))}


class Regression(Task):
    def prior(self) -> Tensor:
        return torch.zeros(1)

    def loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        return functional.mse_loss(logits[:, 0], ((targets - self.target.mean) / self.target.deviation).float()) / 2

    def outputs(self, logits: Tensor) -> dict[str, Tensor]:
        return {"value": logits.squeeze(1) * self.target.deviation + self.target.mean}

    def _measure(self, logits: Tensor, targets: Tensor) -> dict[str, float]:
        errors = self.outputs(logits)["value"].double() - targets
        return {"RMSE": float(errors.square().mean().sqrt()), "mean absolute error": float(errors.abs().mean())}


class SkewedRegression(Regression):
    """Amounts with a long tail. Poisson loss on a log scale still estimates the mean, and never goes below zero."""

    _LARGEST_LOG_RATIO = 16.0

    def loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        log_ratio = logits[:, 0].clamp(max=self._LARGEST_LOG_RATIO)
        return functional.poisson_nll_loss(log_ratio, (targets / self.target.mean).float())

    def outputs(self, logits: Tensor) -> dict[str, Tensor]:
        return {"value": logits.squeeze(1).clamp(max=self._LARGEST_LOG_RATIO).exp() * self.target.mean}


def task_for(target: Target) -> Task:
    regression = SkewedRegression if target.skewed else Regression
    return {"binary": Binary, "multiclass": Multiclass, "regression": regression}[target.label.task](target)
