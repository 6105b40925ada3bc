"""Target statistics, worked out ahead: each key of a combination gets the bin of each statistic that reads it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rawmodel.wrapping.catboost.model import Statistic, StatisticKind

_MULTIPLIER = 0x4906BA494954CB65


class BinTable(NamedTuple):
    """`bins[statistic, code]` is for the keys with that code. Code 0 is for every key that is not listed."""

    keys: NDArray[np.uint64]
    codes: NDArray[np.int64]
    bins: NDArray[Any]


def normal_keys(statistic: Statistic) -> NDArray[np.uint64]:
    """Its table's keys, each as its features' hashes times `feature_weights`, plus one of the `condition_sums`.

    CatBoost folds each hash, and then each condition's 0 or 1, into `key = M * (key + M * value)`, modulo 2^64.
    Dividing that by M for each condition makes the features' share the same, whatever conditions follow.
    """
    return statistic.counts.keys * np.uint64(pow(_MULTIPLIER, -len(statistic.combination.conditions), 2**64))


def feature_weights(count: int) -> NDArray[np.uint64]:
    return np.array([pow(_MULTIPLIER, count - at + 1, 2**64) for at in range(count)], np.uint64)


def condition_sums(positions: range) -> NDArray[np.uint64]:
    """What a combination's conditions at these positions add to a key, by their bits as a number, the first lowest."""
    sums = np.zeros(1, np.uint64)
    for at in positions:
        sums = np.concatenate([sums, sums + np.uint64(pow(_MULTIPLIER, 1 - at, 2**64))])
    return sums


def bin_table(statistics: Sequence[Statistic]) -> BinTable:
    """For the statistics of one combination. Keys with the same bins share a code, and most keys do."""
    keys = np.unique(np.concatenate(list(map(normal_keys, statistics))))
    dtype = np.min_scalar_type(max(len(each.borders) for each in statistics))
    bins = np.empty((len(keys) + 1, len(statistics)), dtype)
    for at, statistic in enumerate(statistics):
        rows = statistic.counts.rows
        bins[:, at] = _bins(statistic, np.zeros((1, rows.shape[1]), rows.dtype))
        bins[1 + keys.searchsorted(normal_keys(statistic)), at] = _bins(statistic, rows)
    is_listed = (bins[1:] != bins[0]).any(axis=1)
    listed = bins[1:][is_listed]
    _, firsts, codes = np.unique(listed.view(f"V{bins[0].nbytes}").ravel(), return_index=True, return_inverse=True)
    return BinTable(keys[is_listed], codes + 1, np.concatenate([bins[:1], listed[firsts]]).T)


def _bins(statistic: Statistic, rows: NDArray[Any]) -> NDArray[np.int64]:
    """How many borders each row's value is above. It is in float32 at every step, as in CatBoost."""
    good, total = (np.asarray(each, np.float32) for each in _good_and_total(statistic, rows))
    numerator, denominator, shift, scale = np.array([*statistic.prior, statistic.shift, statistic.scale], np.float32)
    with np.errstate(all="ignore"):
        values = ((good + numerator) / (total + denominator) + shift) * scale
    return np.where(np.isnan(values), 0, statistic.borders.searchsorted(values))


def _good_and_total(statistic: Statistic, rows: NDArray[Any]) -> tuple[Any, Any]:
    match statistic.kind:
        case StatisticKind.BORDERS:
            return rows[:, statistic.target + 1 :].sum(axis=1), rows.sum(axis=1)
        case StatisticKind.BUCKETS:
            return rows[:, statistic.target], rows.sum(axis=1)
        case StatisticKind.COUNTER | StatisticKind.FEATURE_FREQUENCY:
            return rows[:, 0], statistic.counts.denominator
        case StatisticKind.BINARIZED_TARGET_MEAN | StatisticKind.FLOAT_TARGET_MEAN:
            return rows[:, 0], rows[:, 1]
