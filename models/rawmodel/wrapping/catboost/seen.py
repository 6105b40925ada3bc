"""The hashes of the categories that a model has seen, solved for from its tables' keys."""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from rawmodel.wrapping.catboost.model import CatBoostModel, Statistic
from rawmodel.wrapping.catboost.statistics import condition_sums, feature_weights, normal_keys

Hashes = NDArray[np.int64]


def seen_hashes(model: CatBoostModel) -> dict[int, Hashes]:
    """Each feature's, from its one-hot splits and its smallest combination.

    Training makes a combination by adding one feature to another combination. So a feature that has no table of its own
    is the one unknown in a larger table's keys.
    """
    by_conditions = sorted(model.statistics, key=lambda each: len(each.combination.conditions), reverse=True)
    tables = {each.combination.features: each for each in by_conditions}

    @cache
    def rows(features: tuple[int, ...]) -> Hashes:
        """The rows of training, as these features' hashes. There are none if they cannot be found."""
        if not features:
            return np.zeros((1, 0), np.int64)
        for at in range(len(features) if features in tables else 0):
            if len(others := rows(features[:at] + features[at + 1 :])):
                return _solve(tables[features], at, others)
        return np.zeros((0, len(features)), np.int64)

    def hashes(feature: int) -> Hashes:
        columns = (rows(each)[:, each.index(feature)] for each in sorted(tables, key=len) if feature in each)
        matched = np.array([each.category for each in model.matches if each.feature == feature], np.int64)
        return np.union1d(matched, next((each for each in columns if len(each)), matched))

    return {feature: hashes(feature) for feature in model.categories}


def _solve(statistic: Statistic, at: int, others: Hashes) -> Hashes:
    """The rows that make its keys, given `others`, which are those rows without the column `at`.

    A key over that column's weight is its hash plus the other columns' share. The right share leaves 32 bits of the 64.
    """
    weights = feature_weights(others.shape[1] + 1)
    inverse = np.uint64(pow(int(weights[at]), -1, 2**64))
    shares = (others.view(np.uint64) @ np.delete(weights, at) * inverse).view(np.int64)
    order, keys, found = shares.argsort(), normal_keys(statistic), []
    for added in condition_sums(range(len(statistic.combination.conditions))):
        totals = ((keys - added) * inverse).view(np.int64)
        nearest = order.take(shares.searchsorted(totals - 2**31, "right", order), mode="clip")
        solved = totals - shares[nearest]
        fits = solved == solved.astype(np.int32)
        found.append(np.insert(others[nearest[fits]], at, solved[fits], axis=1))
    return np.unique(np.concatenate(found), axis=0)
