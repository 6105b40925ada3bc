"""A saved model's baseline, from real rows: how its number features and its scores are distributed."""

import math
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from itertools import count
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from rawmodel.readers.dates import read_seconds
from rawserve._core import Columns
from rawserve.artifact.classifier_outputs import with_roles
from rawserve.artifact.drift import OUTPUT_PREFIX, NumberColumns, baseline_of, bin_shares
from rawserve.artifact.errors import ModelError
from rawserve.artifact.graph_view import open_view
from rawserve.artifact.manifest import COMPILED_FORMAT, MOST_BINS, Baseline, Distribution, Manifest
from rawserve.artifact.model import Model
from rawserve.artifact.parameters import rankable, single_numbers
from rawserve.signature.batch import Signature
from rawserve.signature.cutting import BatchLimits, cut

LEAST_ROWS, MOST_ROWS = 100, 16_384
_MOST_FEATURES = 50
_BINS = MOST_BINS - 2
"""Which leaves room for an empty one at each end."""
_LEAST_BIN_ROWS = 20
_SHUFFLED_ROWS = 256
_SCORE_NOISE = 1e-5
"""Scores this close are one value, since another device or batch may round them another way."""
_RECENT_SECONDS = range(631_152_000, 2_208_988_800)
"""From 1990 to 2040."""
_CYCLES = range(24), range(1, 25), range(7), range(1, 8), range(1, 32), range(1, 13)
"""Hours, weekdays, days of the month and months."""
_PERCENTILES = (np.arange(100) + 0.5) / 100

Floats = NDArray[np.float64]


class BaselineRows(NamedTuple):
    """Rows for the baseline of drift, and each output for them from before the model had learnt them."""

    rows: Columns
    outputs: Mapping[str, NDArray[Any]]


class RowSample:
    """A uniform random sample of any number of rows, in bounded memory."""

    def __init__(self, signature: Signature) -> None:
        self._signature = signature
        self._random = np.random.default_rng(list(b"baseline"))
        self._parts: list[Columns] = []
        self._lots: list[Floats] = []
        self._held = 0

    def add(self, rows: Columns) -> None:
        self._parts.append(rows)
        self._lots.append(self._random.random(len(rows)))
        self._held += len(rows)
        if self._held > 2 * MOST_ROWS:
            self._thin()

    def rows(self) -> Columns:
        self._thin()
        return self._parts[0]

    def _thin(self) -> None:
        """Keeps the rows that drew the lowest lots."""
        lots = np.concatenate([np.zeros(0), *self._lots])
        kept = np.argsort(lots)[:MOST_ROWS]
        self._parts, self._lots, self._held = [self._signature.join(self._parts).take(kept)], [lots[kept]], len(kept)


def with_baseline(manifest: Manifest, model: Model, sample: RowSample, without: Collection[str] = ()) -> Manifest:
    """The manifest of `model`, with a baseline from the sample. With too few rows, it keeps what fits of its own.

    The features in `without` get no distribution, and nor do those that its own baseline left out.
    """
    rows, baseline = sample.rows(), baseline_of(manifest)
    if len(rows) >= LEAST_ROWS:
        numbers = NumberColumns(manifest).features
        features = [name for name in baseline.distributions or numbers if name in numbers and name not in without]
        baseline = Baseline(len(rows), baseline.distributions | _distributions(model, rows, features))
    return msgspec.structs.replace(manifest, baseline=baseline if baseline.distributions else msgspec.UNSET)


def with_scores(manifest: Manifest, outputs: Mapping[str, NDArray[Any]]) -> Manifest:
    """A model is surer of the rows that it has learnt than it will be of requests, so its own scores would mislead."""
    if not manifest.baseline:
        return manifest
    found = dict(manifest.baseline.distributions)
    for name, array in outputs.items():
        if OUTPUT_PREFIX + name in found and (own := _distribution(array.reshape(len(array), -1)[:, -1], True)):
            found[OUTPUT_PREFIX + name] = own
    return msgspec.structs.replace(manifest, baseline=msgspec.structs.replace(manifest.baseline, distributions=found))


def _distributions(model: Model, rows: Columns, features: list[str]) -> dict[str, Distribution]:
    columns, scores = NumberColumns(model.manifest), _scores(model)
    parts: dict[str, list[NDArray[Any]]] = {name: [] for name in (*features, *scores)}
    for piece in cut(rows, model.batch_limits(BatchLimits())):
        batch = model.signature.collate(piece.columns)
        arrays = model.run(batch).arrays
        for name, values in parts.items():
            values.append(columns.values(name, batch, arrays))
    found = {name: _distribution(np.concatenate(values), name in scores) for name, values in parts.items()}
    features = [name for name in features if found[name] and not _are_times(np.concatenate(parts[name]))]
    if len(features) > _MOST_FEATURES:
        strongest = sorted(features, key=_effects(model, rows, features).__getitem__, reverse=True)[:_MOST_FEATURES]
        features = [name for name in features if name in strongest]
    return {name: distribution for name in (*features, *scores) if (distribution := found[name])}


def _are_times(values: NDArray[Any]) -> bool:
    """Whether numbers are times since 1970, dates in digits, or a part such as the hour. Those always move."""
    values = values[np.isfinite(values)]
    distinct, counts = np.unique(values, return_counts=True)
    if counts.min() * 10 >= counts.mean() and any(np.array_equal(distinct, cycle) for cycle in _CYCLES):
        return True
    low, high = np.quantile(values, [0.01, 0.99], method="nearest").tolist()
    are_in_one_unit = low < high < 4 * low
    return are_in_one_unit and all((read_seconds(f"{end:.0f}") or 0) in _RECENT_SECONDS for end in (low, high))


def _scores(model: Model) -> list[str]:
    """The outputs that are one number a row, or a score for each of two classes."""
    outputs = model.manifest.outputs
    if model.manifest.format < COMPILED_FORMAT:  # Only a compiled file stores their roles.
        with open_view(model.path) as view:
            outputs = with_roles(outputs, view)
    return [OUTPUT_PREFIX + name for name in dict.fromkeys([*single_numbers(outputs), *rankable(outputs)])]


def _effects(model: Model, rows: Columns, features: list[str]) -> dict[str, float]:
    """How much the answers change when each row gets its neighbour's value of a feature."""
    piece = next(cut(rows.take(np.arange(min(len(rows), _SHUFFLED_ROWS))), model.batch_limits(BatchLimits())))
    batch, tensors = model.signature.collate(piece.columns), NumberColumns(model.manifest).features
    before, effects = model.run(batch).arrays, dict.fromkeys(features, 0.0)
    for name in features:
        shuffled = batch.tensors | {tensors[name]: np.roll(batch.tensors[tensors[name]], 1, 0)}
        with suppress(ModelError):  # The graph may refuse a row that no client would send.
            effects[name] = sum(
                map(_change, before, model.run(msgspec.structs.replace(batch, tensors=shuffled)).arrays)
            )
    return effects


def _change(before: NDArray[Any], after: NDArray[Any]) -> float:
    if before.shape != after.shape or not before.size:
        return 0
    if before.dtype.kind != "f":
        return float((before != after).mean())
    with np.errstate(all="ignore"):
        return float(np.nan_to_num(np.abs(after - before).mean() / before.std(), posinf=0))


def _distribution(column: NDArray[Any], is_score: bool) -> Distribution | None:
    values = np.sort(column[np.isfinite(column)].astype(np.float64))
    if len(values) < LEAST_ROWS:
        return None
    edges = sorted(set(filter(math.isfinite, _edges(values, _SCORE_NOISE * is_score))))
    percentiles = values[(_PERCENTILES * len(values)).astype(int)].tolist() if is_score else []
    return Distribution(
        edges=tuple(edges),
        shares=tuple(bin_shares(values, edges).round(6).tolist()),
        missing=round(1 - len(values) / len(column), 6),
        percentiles=tuple(float(f"{value:.7g}") for value in percentiles),
    )


def _edges(values: Floats, noise: float) -> Iterator[float]:
    """Round numbers that part sorted values into bins of about equal shares.

    A value that many rows have stays in one bin, and the other rows share the other bins. Where the first or the last
    bin holds one value alone, an empty bin lies beyond it, so that a flag which becomes 100 is seen to move.
    """
    total, margins = len(values), noise * np.abs(values)
    firsts = np.searchsorted(values + margins, values)
    ends = np.searchsorted(values - margins, values, "right")
    bins = min(_BINS, total // _LEAST_BIN_ROWS)
    cuts = [0]
    for left in range(bins, 1, -1):
        size = max((total - cuts[-1]) // left, 1)
        at = cuts[-1] + size
        if at >= total:
            break
        first, end = int(firsts[at]), int(ends[at])
        position = first if first > cuts[-1] and (at - first <= end - at or end == total) else end
        if position == total:
            break
        # Within this many rows, a rounder edge is worth more than equal shares.
        slack = size // 10 if end - first <= size // 10 else 0
        yield _roundest(float(values[position - 1 - slack]), float(values[min(position + slack, total - 1)]))
        cuts.append(position)
    low, high = float(values[0]), float(values[-1])
    is_constant = len(cuts) == 1
    if is_constant or ends[0] >= cuts[1]:
        yield _roundest(low - (abs(low) or 1 if is_constant else float(values[cuts[1]]) - low), low)
    if is_constant or firsts[-1] <= cuts[-1]:
        yield _roundest(high, high + (abs(high) or 1 if is_constant else high - float(values[cuts[-1] - 1])))


def _roundest(low: float, high: float) -> float:
    """The number with the fewest digits in the middle half between two others, or `high` if there is no room."""
    middle, reach = low / 2 + high / 2, high / 4 - low / 4
    if not 0 < reach < math.inf or middle <= low:
        return high
    rounded = (round(middle, digits) for digits in count(-min(math.ceil(math.log10(reach)) + 1, 307)))
    return next(each for each in rounded if abs(each - middle) <= reach) + 0.0
