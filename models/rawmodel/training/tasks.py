"""What differs between binary, multiclass and regression: the loss, the outputs and the score."""

from typing import ClassVar, NamedTuple

from torch import Tensor
from torch.nn import functional

from rawmodel.features.profiling.labels import Target
from rawmodel.training.metrics import area_under_curve, average_precision


class Score(NamedTuple):
    """One measure of a model, such as its AUC.

    `baseline` is what the best constant answer for the training rows gets.
    """

    name: str
    value: float
    baseline: float

    @property
    def is_error(self) -> bool:
        """Otherwise it is a share, for which 1 is perfect."""
        return self.name not in ("AUC", "PR-AUC", "accuracy")


class Truth(NamedTuple):
    """Each row's class number or value, as a float64, and its weight."""

    targets: Tensor
    weights: Tensor

    def mean(self, values: Tensor) -> float:
        return float((values * self.weights).sum() / self.weights.sum())


class Task:
    """The loss, the outputs and the scores for one sort of label.

    `logits` are the network's last layer, [B, len(prior)].

    `shares` are those of the classes in the training rows, by weight. A regression has their mean there instead.
    """

    has_label_output: ClassVar[bool] = False

    def __init__(self, target: Target, shares: Tensor) -> None:
        self.target, self.shares = target, shares

    def prior(self) -> Tensor:
        """The logits of the best constant answer."""
        raise NotImplementedError

    def losses(self, logits: Tensor, targets: Tensor) -> Tensor:
        raise NotImplementedError

    def outputs(self, logits: Tensor) -> dict[str, Tensor]:
        raise NotImplementedError

    def forecasts(self, logits: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """What the network expects of each row, and what came about. Their means should be equal."""
        raise NotImplementedError

    def measure(self, logits: Tensor, truth: Truth) -> dict[str, float]:
        """The first one is the headline."""
        raise NotImplementedError

    def loss(self, logits: Tensor, truth: Truth) -> float:
        return truth.mean(self.losses(logits, truth.targets))

    def scores(self, logits: Tensor, truth: Truth) -> list[Score]:
        found, baseline = self.measure(logits, truth), self.measure(self.prior().expand_as(logits), truth)
        return [Score(name, value, baseline[name]) for name, value in found.items()]


class Binary(Task):
    def prior(self) -> Tensor:
        return self.shares[1:].logit().float()

    def losses(self, logits: Tensor, targets: Tensor) -> Tensor:
        return functional.binary_cross_entropy_with_logits(logits[:, 0], targets.float(), reduction="none")

    def outputs(self, logits: Tensor) -> dict[str, Tensor]:
        return {"score": logits.squeeze(1).sigmoid()}

    def forecasts(self, logits: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        return self.outputs(logits)["score"], targets

    def measure(self, logits: Tensor, truth: Truth) -> dict[str, float]:
        ranked = logits[:, 0].numpy(), truth.targets.bool().numpy(), truth.weights.numpy()
        return {
            "AUC": area_under_curve(*ranked),
            "PR-AUC": average_precision(*ranked),
            "accuracy": truth.mean((logits[:, 0] > 0) == truth.targets.bool()),
            "log loss": self.loss(logits, truth),
        }


class Multiclass(Task):
    has_label_output = True

    def prior(self) -> Tensor:
        return self.shares.log().float()

    def losses(self, logits: Tensor, targets: Tensor) -> Tensor:
        return functional.cross_entropy(logits, targets.long(), reduction="none")

    def outputs(self, logits: Tensor) -> dict[str, Tensor]:
        return {"label": logits.argmax(1), "probabilities": logits.softmax(1)}

    def forecasts(self, logits: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        confidence, labels = logits.softmax(1).max(1)
        return confidence, (labels == targets).double()

    def measure(self, logits: Tensor, truth: Truth) -> dict[str, float]:
        return {"accuracy": truth.mean(logits.argmax(1) == truth.targets), "log loss": self.loss(logits, truth)}


class Regression(Task):
    def prior(self) -> Tensor:
        return ((self.shares - self.target.mean) / self.target.deviation).float()

    def losses(self, logits: Tensor, targets: Tensor) -> Tensor:
        return (logits[:, 0] - ((targets - self.target.mean) / self.target.deviation).float()).square() / 2

    def outputs(self, logits: Tensor) -> dict[str, Tensor]:
        return {"value": logits.squeeze(1) * self.target.deviation + self.target.mean}

    def forecasts(self, logits: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        return self.outputs(logits)["value"], targets

    def measure(self, logits: Tensor, truth: Truth) -> dict[str, float]:
        errors = self.outputs(logits)["value"].double() - truth.targets
        return {"RMSE": truth.mean(errors.square()) ** 0.5, "mean absolute error": truth.mean(errors.abs())}


class SkewedRegression(Regression):
    """Amounts with a long tail. Poisson loss on a log scale still estimates the mean, and never goes below zero."""

    _LARGEST_LOG_RATIO = 16.0

    def prior(self) -> Tensor:
        return (self.shares / self.target.mean).log().clamp(min=-self._LARGEST_LOG_RATIO).float()

    def losses(self, logits: Tensor, targets: Tensor) -> Tensor:
        """Half the Poisson deviance, which is 0 for a perfect answer as the other losses are."""
        log_ratio = logits[:, 0].clamp(max=self._LARGEST_LOG_RATIO)
        ratios = (targets / self.target.mean).float().clamp(min=0)
        return log_ratio.exp() - ratios * log_ratio + ratios.xlogy(ratios) - ratios

    def outputs(self, logits: Tensor) -> dict[str, Tensor]:
        return {"value": logits.squeeze(1).clamp(max=self._LARGEST_LOG_RATIO).exp() * self.target.mean}


def task_for(target: Target, shares: Tensor) -> Task:
    regression = SkewedRegression if target.skewed else Regression
    return {"binary": Binary, "multiclass": Multiclass, "regression": regression}[target.label.task](target, shares)
