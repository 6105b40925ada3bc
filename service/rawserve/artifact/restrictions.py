"""Narrowing a model's features to the values that its graph can take, so that any other is refused by name."""

import math
from collections.abc import Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from rawserve.artifact.dataflow.input_uses import Use, find_uses
from rawserve.signature.batch import AnyFeature
from rawserve.signature.features import Bounds, Category, Datetime, Id, Number, Scalar, Vector

_SAMPLED_LISTS, _SAMPLED_KEYS = 4, 6


class Restricted(NamedTuple):
    """The features, and for those that the graph looks up, some keys that it knows for each cell of a row."""

    features: tuple[AnyFeature, ...]
    known_keys: dict[str, list[list[Any]]]


def restrict(features: Sequence[AnyFeature], path: Path, is_plain: bool) -> Restricted:
    """A manifest says what a missing value becomes, and is overruled only where scikit-learn's trees would get NaN."""
    tensors = {each.name: next(iter(each.tensor_shapes.items())) for each in features if not each.hashing}
    uses = find_uses(path, {tensor: shape[1:] for tensor, (_, shape) in tensors.values()})
    narrowed, known_keys = [], {}
    for feature in features:
        if feature.name in tensors:
            cells = uses.by_input[tensors[feature.name][0]]
            if any(keys := [_some_keys(feature, use) for use in cells]):
                known_keys[feature.name] = keys
            feature = _with_bounds(feature, cells, is_plain)
            if isinstance(feature, Number) and (is_plain or uses.is_from_scikit_learn) and not cells[0].takes_nan:
                feature = replace(feature, required=True)
            # Zeros may stand in for one embedding among other inputs, but not for a whole row of a table.
            if is_plain and isinstance(feature, Vector) and (len(features) == 1 or uses.is_from_scikit_learn):
                feature = replace(feature, required=True)
            if is_plain and isinstance(feature, Id | Category):
                feature = _with_keys(feature, cells[0])
        narrowed.append(feature)
    return Restricted(tuple(narrowed), known_keys)


def _with_bounds(feature: AnyFeature, cells: list[Use], is_plain: bool) -> AnyFeature:
    kind = feature.element.dtype.kind
    if kind not in "iuf" or isinstance(feature, Datetime):
        return feature
    may_hold_nan = is_plain and kind == "f" and not isinstance(feature, Scalar)
    bounds = [_bounds(use, may_hold_nan) for use in cells]
    if all(each == Bounds() for each in bounds):
        return feature
    # What stands in for a missing value is not read, and so would pass the bounds unchecked.
    stand_in = feature.rules().stand_in
    is_required = feature.required or (
        feature.rules().layout != "list"
        and not all(use.takes_nan if stand_in != stand_in else use.low <= stand_in <= use.high for use in cells)
    )
    return replace(feature, bounds=tuple(bounds[:1] if len(set(bounds)) == 1 else bounds), required=is_required)


def _bounds(use: Use, may_hold_nan: bool) -> Bounds:
    low = math.ceil(use.low) if math.isfinite(use.low) else None
    high = math.floor(use.high) if math.isfinite(use.high) else None
    return Bounds(low=low, high=high, takes_nan=use.takes_nan or not may_hold_nan)


def _with_keys(feature: Id | Category, use: Use) -> AnyFeature:
    """A converted imputer or encoder names the value that its training frame had for a gap."""
    if use.choices and all(_is_value_of(feature, key) for key in use.choices):
        feature = replace(feature, choices=tuple(use.choices))
    if use.gap is not None and _is_value_of(feature, use.gap):
        feature = replace(feature, missing=use.gap, required=False)
    return feature


def _some_keys(feature: AnyFeature, use: Use) -> list[Any]:
    """From all over each list, since neighbours may share an index."""
    spread = (keys[:: -(-len(keys) // _SAMPLED_KEYS)] for keys in islice(use.keys, _SAMPLED_LISTS))
    fitting = (key for key in chain.from_iterable(spread) if _is_value_of(feature, key))
    return [key for key in dict.fromkeys(fitting) if isinstance(key, str) or use.low <= key <= use.high]


def _is_value_of(feature: AnyFeature, key: Any) -> bool:
    is_whole_enough = feature.element.dtype.kind == "f" or not isinstance(key, float)
    return key == key and is_whole_enough and feature.element.holds(key)
