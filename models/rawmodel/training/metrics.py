"""AUC, average precision and calibration, for weighted rows."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Numbers = NDArray[Any]


class Bin(NamedTuple):
    """Some rows' mean score, and the share of them that is positive."""

    predicted: float
    observed: float


def area_under_curve(scores: Numbers, positive: Numbers, weights: Numbers | float = 1.0) -> float:
    """The chance that a positive row scores above a negative one, with half for a tie. NaN without both."""
    positives, negatives = _by_falling_score(scores, positive, weights)
    pairs = positives.sum() * negatives.sum()
    return float(negatives @ (positives.cumsum() - positives / 2) / pairs) if pairs else float("nan")


def average_precision(scores: Numbers, positive: Numbers, weights: Numbers) -> float:
    """The area under the curve of precision against recall, in steps. NaN with no positive row."""
    positives, negatives = _by_falling_score(scores, positive, weights)
    found = positives > 0
    precision = positives.cumsum()[found] / (positives + negatives).cumsum()[found]
    return float(positives[found] @ precision / positives.sum()) if found.any() else float("nan")


def calibration(predicted: Numbers, observed: Numbers, weights: Numbers, count: int) -> list[Bin]:
    """Bins of about equal weight, by rising prediction."""
    order = np.argsort(predicted, kind="stable")
    predicted, observed, weights = predicted[order], observed[order], weights[order]
    numbers = ((weights.cumsum() - weights / 2) / weights.sum() * count).astype(np.int64)
    totals, *sums = (np.bincount(numbers, weights * each) for each in (1, predicted, observed))
    return [
        Bin(float(one / total), float(other / total)) for total, one, other in zip(totals, *sums, strict=True) if total
    ]


def _by_falling_score(scores: Numbers, positive: Numbers, weights: Numbers | float) -> tuple[Numbers, Numbers]:
    """The weight of the positive rows and of the negative ones, at each distinct score."""
    ranks = np.unique(-scores, return_inverse=True)[1]
    return np.bincount(ranks, positive * weights), np.bincount(ranks, ~positive * weights)
