"""The nodes that decide every distinct split once for each row."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial, reduce

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from rawmodel.wrapping.catboost.lines import binary_numbers, column, padded, pick
from rawmodel.wrapping.catboost.model import CatBoostModel, Combination, Statistic
from rawmodel.wrapping.catboost.spellings import HASHING, Spelling, hashes_of
from rawmodel.wrapping.catboost.statistics import bin_table, condition_sums, feature_weights
from rawserve.artifact.rewriting.builder import Builder, stored_pairs

_CONDITIONS_AT_ONCE = 6


def _as_bits(op: Builder, parts: Sequence[ir.Value]) -> ir.Value:
    return op("Cast", op("Concat", *parts, axis=0) if len(parts) > 1 else parts[0], to=ir.DataType.UINT8)


def split_bits(
    op: Builder, model: CatBoostModel, inputs: Mapping[str, ir.Value], spellings: Mapping[int, Spelling]
) -> ir.Value:
    """A uint8 [splits, rows], in the order by which the trees number them. `inputs` are numbers and unsigned hashes."""
    hashes = _hashes(op, [inputs[each.name] for each in model.categories.values()], spellings) if spellings else None
    parts = [_thresholds(op, model, inputs)] if model.thresholds else []
    if hashes and model.matches:
        lines = pick(op, hashes, [list(model.categories).index(each.feature) for each in model.matches])
        parts.append(op("Equal", lines, column([each.category for each in model.matches], np.int64)))
    if hashes and model.statistics:
        parts.append(_statistics(op, model, hashes, _as_bits(op, parts) if parts else None))
    return _as_bits(op, parts)


def _hashes(op: Builder, unsigned: Sequence[ir.Value], spellings: Mapping[int, Spelling]) -> ir.Value:
    """Signed, and with each alias changed to the spelling of training."""
    stacked, half = op.stack(unsigned), HASHING.buckets // 2
    hashes = op("Sub", op("Mod", op("Add", stacked, half), HASHING.buckets), half)
    if not any(each.aliases for each in spellings.values()):
        return hashes
    salts, aliases = HASHING.buckets * np.arange(len(spellings)), [each.aliases for each in spellings.values()]
    keys = np.concatenate([hashes_of(own) + salt for own, salt in zip(aliases, salts, strict=True)])
    changes = np.concatenate([hashes_of(own.values()) - hashes_of(own) for own in aliases])
    keys, firsts = np.unique(keys, return_index=True)  # Two aliases may have one hash.
    pairs = stored_pairs(keys, changes[firsts])
    return op("Add", hashes, op.encode_labels(op("Add", hashes, salts[:, None]), *pairs))


def _thresholds(op: Builder, model: CatBoostModel, inputs: Mapping[str, ir.Value]) -> ir.Value:
    used = {each.feature: model.numbers[each.feature] for each in model.thresholds}
    numbers, places = op.stack([inputs[each.name] for each in used.values()]), {x: at for at, x in enumerate(used)}
    gaps = column([np.inf if each.nan_is_high else -np.inf for each in used.values()], np.float32)
    numbers = op("Where", op("IsNaN", numbers), gaps, numbers)
    lines = pick(op, numbers, [places[each.feature] for each in model.thresholds])
    return op("Greater", lines, column([each.border for each in model.thresholds], np.float32))


def _statistics(op: Builder, model: CatBoostModel, hashes: ir.Value, conditions: ir.Value | None) -> ir.Value:
    """One lookup serves all the tables, since each combination adds a random salt of its own to its keys."""
    readers: dict[Combination, list[Statistic]] = defaultdict(list)
    for statistic in model.statistics:
        readers[statistic.combination].append(statistic)
    tables = [bin_table(own) for own in readers.values()]
    salts = np.random.default_rng(0).integers(2**64, size=len(tables), dtype=np.uint64)
    keys = np.concatenate([table.keys + salt for table, salt in zip(tables, salts, strict=True)]).view(np.int64)
    pairs = stored_pairs(keys, np.concatenate([table.codes for table in tables]))
    row_keys = _feature_keys(op, model, list(readers), hashes)
    for added in _condition_keys(op, model, list(readers), salts, conditions):
        row_keys = op("Add", row_keys, added)
    codes = op.encode_labels(row_keys, *pairs)

    lines = {each: line for line, own in enumerate(readers.values()) for each in own}
    stored = [bins for table in tables for bins in table.bins]
    places = op("Add", pick(op, codes, list(lines.values())), column(np.cumsum([0, *map(len, stored[:-1])]), np.int64))
    # A key that meets another table's by chance must not read past the end.
    all_bins = np.concatenate([*stored, np.zeros(max(map(len, stored)))]).astype(np.float32)
    bins = op("GatherElements", op.initializer("bins", all_bins), op("Reshape", places, [-1]))

    order = {each: at for at, each in enumerate(lines)}
    owners, borders = zip(
        *((order[each], at) for each in model.statistics for at in range(len(each.borders))), strict=True
    )
    return op("Greater", pick(op, op("Reshape", bins, [len(stored), -1]), owners), column(borders, np.float32))


def _feature_keys(op: Builder, model: CatBoostModel, combinations: Sequence[Combination], hashes: ir.Value) -> ir.Value:
    """[combinations, rows]. CUDA has no exact product of int64 matrices, so each term is a step of its own."""
    sets = {features: at for at, features in enumerate(dict.fromkeys(each.features for each in combinations))}
    lines, shape = {feature: line for line, feature in enumerate(model.categories)}, (max(map(len, sets)), len(sets))
    picks, weights = np.zeros(shape, np.int32), np.zeros(shape, np.uint64)
    for own, at in sets.items():
        picks[: len(own), at], weights[: len(own), at] = [lines[each] for each in own], feature_weights(len(own))
    terms = [op("Mul", pick(op, hashes, x), y[:, None]) for x, y in zip(picks, weights.view(np.int64), strict=True)]
    return pick(op, reduce(partial(op, "Add"), terms), [sets[each.features] for each in combinations])


def _condition_keys(
    op: Builder,
    model: CatBoostModel,
    combinations: Sequence[Combination],
    salts: NDArray[np.uint64],
    bits: ir.Value | None,
) -> Iterator[ir.Value]:
    """The rest of the keys, with their salts, as terms. A few conditions at a time choose among their sums."""
    most = max(len(each.conditions) for each in combinations)
    if not (bits and most):
        yield op.constant(salts.view(np.int64)[:, None])
        return
    lines = {each: line for line, each in enumerate([*model.thresholds, *model.matches])}
    digits = [np.array([lines[x] for x in each.conditions], np.int32) for each in combinations]
    for first in range(0, most, _CONDITIONS_AT_ONCE):
        own = [each[first : first + _CONDITIONS_AT_ONCE] for each in digits]
        sums = padded([condition_sums(range(first, first + len(each))) for each in own])
        sums = sums if first else sums + salts[:, None]
        yield op("GatherElements", sums.view(np.int64), binary_numbers(op, bits, own), axis=1)
