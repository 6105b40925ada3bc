"""Chooses the columns and pairs whose target statistics tell something, from a sample of the training rows."""

from collections.abc import Sequence
from functools import reduce

import numpy as np
from numpy.typing import NDArray

from rawmodel.features.kinds import Category, Id, Kind, Number
from rawmodel.features.spec import Spec
from rawmodel.training.splitting.blocks import Block, Floats
from rawmodel.training.statistics.counts import Cross, Outcomes
from rawmodel.training.statistics.folds import Folds
from rawmodel.training.tasks import Task

_LEAST_ROWS = 1000
_MOST_COLUMNS, _MOST_PAIRS = 24, 12
_MOST_MEMBERS, _MOST_CANDIDATES = 3, 64
_MOST_OUTCOMES = 3
_LEAST_VALUES = 32
"""With fewer, each has rows enough for the embeddings to learn it."""
_LEAST_SCORE = 10.0
"""A chi-squared of one degree of freedom, which chance reaches in the right direction about once in 1,300."""
_LEAST_LATER_SCORE = 3.0
"""The bar falls to this once some pairs have passed it. Where pairs matter, many weak ones add up."""
_LEAST_GAIN = 5e-4
"""A share of the outcomes' variance. With many rows, what is too small to matter is still significant."""
_NEWTON_STEPS = 6

Codes = NDArray[np.int64]


def has_statistics(kind: Kind) -> bool:
    return isinstance(kind, Id | Category) or (isinstance(kind, Number) and kind.codes)


def choose_crosses(
    spec: Spec, sample: Block, task: Task, outcomes: Outcomes, folds: Folds, named: Sequence[Cross] | None
) -> tuple[Cross, ...]:
    """The columns, and then the pairs, the best first. Pairs are searched for unless they are `named`."""
    if len(sample.rows) < _LEAST_ROWS:
        return tuple(named or ())
    rows = _Sample(sample, task, outcomes, folds)
    positions = {name: at for at, (name, kind) in enumerate(spec.kinds.items()) if has_statistics(kind)}

    def codes(name: str) -> Codes:
        return np.unique(sample.rows.fingerprints(positions[name]), return_inverse=True)[1]

    alone = _ScoreTest(rows, [])
    scores = {name: alone.scores(alone.residualise([rows.log_odds(codes(name))]))[0] for name in positions}
    best = {name: codes(name) for name in sorted(scores, key=lambda name: -scores[name])[:_MOST_COLUMNS]}
    columns = [(name,) for name, own in best.items() if own.max() >= _LEAST_VALUES and scores[name] > alone.least]
    pairs = _choose_pairs(rows, best) if named is None else named
    return (*columns, *pairs)


class _Sample:
    """`outcomes` are [outcomes, rows], and the `weights` sum to the number of rows that they are worth."""

    def __init__(self, block: Block, task: Task, outcomes: Outcomes, folds: Folds) -> None:
        self._counted, self._folds, self._sees = outcomes, folds.of(block), folds.sees
        self.see_each_other = folds.edges is None
        self._amounts = outcomes.amounts(block, task).T
        weights = self._amounts[0]
        self.outcomes = self._amounts[1 : 1 + _MOST_OUTCOMES] / np.where(weights > 0, weights, 1)
        self.weights = weights * weights.sum() / (weights @ weights or 1)

    def log_odds(self, codes: Codes) -> NDArray[np.float32]:
        """Each row's, out of its fold, in the shape of `outcomes`."""
        size, folds = int(codes.max()) + 1, len(self._sees)
        places = self._folds * size + codes
        sums = (np.bincount(places, amount, folds * size).reshape(folds, size) for amount in self._amounts)
        seen = np.stack([(self._sees @ each).ravel()[places] for each in sums], 1)
        return self._counted.log_odds(seen).T[:_MOST_OUTCOMES].astype(np.float32)


class _ScoreTest:
    """Rao's score test of what one more input would add to a logistic regression of each outcome on the `inputs`."""

    def __init__(self, rows: _Sample, inputs: Sequence[NDArray[np.float32]]) -> None:
        self.least = max(_LEAST_SCORE + 3 * (len(rows.outcomes) - 1), _LEAST_GAIN * rows.weights.sum())
        # Two rows that see each other's labels add the same product twice, which doubles the variance of the sum.
        self._inflation = 2 if rows.see_each_other else 1
        self._roots, self._bases, residuals = [], [], []
        for number, outcome in enumerate(rows.outcomes):
            design = np.stack([np.ones_like(outcome), *(each[number] for each in inputs)], 1)
            fitted = _logistic_regression(design, outcome, rows.weights)
            self._roots.append(root := np.sqrt(rows.weights * fitted * (1 - fitted)))
            self._bases.append(np.linalg.qr(design * root[:, None])[0].astype(np.float32))
            errors = (outcome - fitted) * np.sqrt(rows.weights / (fitted * (1 - fitted)))
            # A regression's outcome varies less than a coin with the same mean.
            spread = rows.weights @ (outcome - fitted) ** 2 / (root @ root or 1)
            residuals.append(errors / np.sqrt(spread or 1))
        self._residuals = np.array(residuals, np.float32)

    def residualise(self, candidates: Sequence[NDArray[np.float32]]) -> NDArray[np.float32]:
        """What the inputs do not explain of each, as [outcomes, candidates, rows]."""
        stacked = np.stack(candidates, 1)
        for own, root, basis in zip(stacked, self._roots, self._bases, strict=True):
            own *= root
            own -= own @ basis @ basis.T
        return stacked

    def scores(self, candidates: NDArray[np.float32]) -> Floats:
        """A statistic that points away from the label only echoes its folds, and scores nothing."""
        along = np.einsum("ocr,or->oc", candidates, self._residuals).clip(0)
        variances = self._inflation * np.einsum("ocr,ocr->oc", candidates, candidates) + 1e-3
        return np.asarray((along**2 / variances).sum(0), np.float64)

    def accept(self, candidates: NDArray[np.float32], chosen: int) -> None:
        """Makes the chosen one an input, and takes it out of all the candidates."""
        for number, own in enumerate(candidates):
            direction = own[chosen] / (np.linalg.norm(own[chosen]) or 1)
            self._bases[number] = np.hstack([self._bases[number], direction[:, None]])
            for candidate in own:
                candidate -= (candidate @ direction) * direction


def _choose_pairs(rows: _Sample, columns: dict[str, Codes]) -> list[Cross]:
    """Greedily, so that each adds to the columns and to those before it. A chosen one may then gain another column."""
    test = _ScoreTest(rows, list(map(rows.log_odds, columns.values())))
    names, chosen, tried = list[Cross](), list[Cross](), set[frozenset[str]]()
    candidates = np.zeros((len(rows.outcomes), 0, len(rows.weights)), np.float32)
    parents: list[Cross] = [(name,) for name in columns]
    while len(chosen) < _MOST_PAIRS:
        for parent in parents:
            others = {name: own for name, own in columns.items() if name not in parent}
            others = {name: own for name, own in others.items() if frozenset([*parent, name]) not in tried}
            tried.update(frozenset([*parent, name]) for name in others)
            base = reduce(_joined, map(columns.__getitem__, parent))
            joined = {name: both for name, own in others.items() if (both := _joined(base, own)).max() >= _LEAST_VALUES}
            if joined:
                names += [(*parent, name) for name in joined]
                candidates = np.hstack([candidates, test.residualise(list(map(rows.log_odds, joined.values())))])
            if len(names) > 2 * _MOST_CANDIDATES:
                kept = np.argsort(-test.scores(candidates), kind="stable")[:_MOST_CANDIDATES]
                names, candidates = [names[at] for at in kept], candidates[:, kept]
        if not names or (scores := test.scores(candidates)).max() <= max(
            test.least / (1 + len(chosen)) ** 2, _LEAST_LATER_SCORE
        ):
            break
        chosen.append(best := names[scores.argmax()])
        test.accept(candidates, int(scores.argmax()))
        parents = [best] * (len(best) < _MOST_MEMBERS)
    return chosen


def _joined(first: Codes, second: Codes) -> Codes:
    """A code for each pair of codes that some row has."""
    return np.unique(first * len(second) + second, return_inverse=True)[1]


def _logistic_regression(design: Floats, outcome: Floats, weights: Floats) -> Floats:
    """The fitted means, by Newton's method. A little ridge keeps it finite where columns repeat or tell all."""
    coefficients, fitted = np.zeros(design.shape[1]), np.full(len(outcome), 0.5)
    for _ in range(_NEWTON_STEPS):
        curvature = design.T * (weights * fitted * (1 - fitted)) @ design + np.eye(len(coefficients))
        coefficients += np.linalg.solve(curvature, design.T @ (weights * (outcome - fitted)) - coefficients)
        fitted = 1 / (1 + np.exp(-(design @ coefficients).clip(-12, 12)))
    return fitted
