"""The batches that need the most memory within some limits. A GPU keeps what they take, so no later batch lacks any."""

import math
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from rawserve._core import Columns
from rawserve.artifact.model import Model
from rawserve.artifact.warm_up import example_rows
from rawserve.signature.cutting import BatchLimits
from rawserve.signature.lists import ListFeature, Text
from rawserve.signature.reader import Reader
from rawserve.signature.samples import blank_value
from rawserve.signature.spreads import linked_lists

_Group = Sequence[ListFeature]


def largest_batches(model: Model, limits: BatchLimits) -> Iterator[Columns]:
    """Lists differ in what a value costs, so each has a turn at taking all the values that a batch may hold."""
    examples, reader = example_rows(model), Reader(model.signature)
    groups = linked_lists(model.signature.features)
    row = examples[0] | {feature.name: _filled(feature, examples, 0) for group in groups for feature in group}
    most_rows = min(limits.max_rows, max(limits.max_values // reader.read_rows([row]).values, 1))
    once = (each for group in groups for each in group if each.name in model.manifest.spread_lists and not each.padded)
    values = limits.max_values + sum(min(each.max_length or sys.maxsize, limits.max_list_values) for each in once)
    shapes = [_shape(first, groups, most_rows, values) for first in groups] or [(most_rows, ())]
    for rows, lengths in dict.fromkeys(shapes):
        pairs = zip(groups, lengths, strict=True)
        lists = {feature.name: _filled(feature, examples, length) for group, length in pairs for feature in group}
        yield reader.read_rows([row | lists]).take(np.zeros(rows, np.int64))


def _shape(first: _Group, groups: Sequence[_Group], rows: int, values: int) -> tuple[int, tuple[int, ...]]:
    """The rows, and the length of each group's lists.

    Attention needs most for few long rows, so a padded list gets its whole `max_length`. The limit on padding is for
    each list alone, so such a list never has to share.
    """
    if _is_padded(first) and (longest := _longest(first)):
        rows = min(rows, max(values // (longest * max(_item_sizes(first))), 1))
    room = left = math.ceil(values / rows)
    lengths = {}
    for group in (first, *(each for each in groups if each is not first)):
        length = room // max(_item_sizes(group)) if _is_padded(group) else left // sum(_item_sizes(group))
        lengths[group[0].name] = length = min(length, _longest(group) or length)
        left = max(left - length * sum(_item_sizes(group)), 0)
    return rows, tuple(lengths[group[0].name] for group in groups)


def _is_padded(group: _Group) -> bool:
    return any(feature.padded for feature in group)


def _longest(group: _Group) -> int | None:
    return min((feature.max_length for feature in group if feature.max_length), default=None)


def _item_sizes(group: _Group) -> list[int]:
    return [math.prod(feature.item_shape) for feature in group]


def _filled(feature: ListFeature, examples: Sequence[dict[str, Any]], length: int) -> Any:
    """An example's own value, if one has any, since a graph may refuse a made-up one."""
    if isinstance(feature, Text):
        return " ".join([blank_value(feature)] * length)
    lists = (value for row in examples if isinstance(value := row.get(feature.name), list) and value)
    return next(lists, blank_value(feature))[:1] * length
