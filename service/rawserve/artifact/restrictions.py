"""Narrowing a model's features to the values that its graph can take, so that any other is refused by name."""

import math
from collections.abc import Sequence
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from rawserve.artifact.dataflow.input_uses import Use, find_uses
from rawserve.artifact.failed_lookups import FailedLookups
from rawserve.artifact.graph_view import ModelView
from rawserve.signature.batch import AnyFeature
from rawserve.signature.features import Bounds, Category, Datetime, Id, Number, Scalar, Vector

_SAMPLED_LISTS, _SAMPLED_KEYS = 4, 6
_SURE_DIGITS = 6
"""Two decimals of this many digits are never one float32."""


class Restricted(NamedTuple):
    """The narrowed features, some keys that the graph knows for each cell of a row, and what only a run can refuse."""

    features: tuple[AnyFeature, ...]
    known_keys: dict[str, list[list[Any]]]
    failed_lookups: FailedLookups


def restrict(features: Sequence[AnyFeature], model: ModelView, is_plain: bool) -> Restricted:
    """A manifest says what a missing value becomes, and is overruled only where scikit-learn's trees would get NaN."""
    tensors = [next(iter(each.tensor_shapes.items())) for each in features]
    by_input = find_uses(model, shapes := {tensor: shape[1:] for tensor, (_, shape) in tensors})
    # A scaled number is sent as a float64.
    if model.is_from_scikit_learn and not is_plain and any(each.dtype == "float64" for each in features):
        for tensor, scaled in find_uses(model, shapes, past_scaling=True).items():
            for use, after in zip(by_input[tensor], scaled, strict=True):
                if after.scaling and after.choices:
                    use.choices = unscaled_keys(after.choices, *after.scaling)
    uses = {feature.name: by_input[tensor] for feature, (tensor, _) in zip(features, tensors, strict=True)}
    narrowed, known_keys = [], {}
    for feature in features:
        cells = uses[feature.name]
        if model.is_from_scikit_learn and not is_plain and cells[0].may_become_nan and not cells[0].takes_nan:
            feature = _without_unknown(feature, cells[0])
        if not feature.hashing:
            if any(keys := [_some_keys(feature, use) for use in cells]):
                known_keys[feature.name] = keys
            feature = _narrowed(feature, cells, is_plain, model.is_from_scikit_learn)
        # Zeros may stand in for one embedding among other inputs, but not for a whole row of a table.
        if is_plain and isinstance(feature, Vector) and (len(features) == 1 or model.is_from_scikit_learn):
            feature = replace(feature, required=True)
        narrowed.append(feature)
    return Restricted(tuple(narrowed), known_keys, FailedLookups(uses))


def unscaled_keys(keys: list[Any], shift: float, scale: float) -> list[float] | None:
    """The raw numbers that give an encoder's keys, also as a float32 column has them. None if a key leaves doubt.

    A key is a float32, which many raw numbers give. It shows which was meant only if that is short, or whole.
    """
    found = []
    for key in keys:
        if isinstance(key, str):
            return None
        near = key * scale + shift
        short = [0.0, *(float(f"{near:.{digits}g}") for digits in range(1, _SURE_DIGITS + 1))]
        fitting = [raw for raw in short if _gives(raw, key, shift, scale)]
        wholes = [float(raw) for raw in range(round(near) - 1, round(near) + 2) if _gives(raw, key, shift, scale)]
        if len(wholes) > 1 or not (fitting := fitting or wholes):
            return None
        found += [raw for raw in (fitting[0], float(np.float32(fitting[0]))) if _gives(raw, key, shift, scale)]
    return found


def _gives(raw: float, key: float, shift: float, scale: float) -> bool:
    scaled = (raw - shift) / scale
    return key in (scaled, float(np.float32(scaled)))


def _narrowed(feature: AnyFeature, cells: list[Use], is_plain: bool, is_from_scikit_learn: bool) -> AnyFeature:
    feature = _with_bounds(feature, cells, is_plain)
    if isinstance(feature, Number) and (is_plain or is_from_scikit_learn) and not cells[0].takes_nan:
        feature = replace(feature, required=True)
    if is_plain and isinstance(feature, Id | Category):
        feature = _with_keys(feature, cells[0])
    # The core lowers case as Python does, and so as training did. The graph's locale differs for a few letters.
    is_lowered = any(use.is_lowered for use in cells) and not any(use.is_read_as_sent for use in cells)
    return replace(feature, lower=True) if is_from_scikit_learn and is_lowered else feature


def _without_unknown(feature: AnyFeature, use: Use) -> AnyFeature:
    """For `unknown_row: nan` in front of trees that cannot route NaN, which `wrap` once took."""
    keys = use.vocabulary.values() if use.vocabulary else []
    if isinstance(feature, Id | Category) and not feature.missing_is_key:
        feature = replace(feature, required=True)
    return replace(feature, choices=tuple(keys)) if keys else feature


def _with_bounds(feature: AnyFeature, cells: list[Use], is_plain: bool) -> AnyFeature:
    kind = feature.element.dtype.kind
    if kind == "b" or isinstance(feature, Datetime):
        return feature
    may_hold_nan = is_plain and kind == "f" and not isinstance(feature, Scalar)
    has_own_choices = not isinstance(feature, Id | Category)
    bounds = [_bounds(use, kind, may_hold_nan, _choices(feature, use) if has_own_choices else ()) for use in cells]
    if all(each == Bounds() for each in bounds):
        return feature
    # What stands in for a missing value is not read, and so would pass the bounds unchecked.
    stand_in = feature.rules().stand_in
    is_required = feature.required or (
        feature.rules().layout != "list"
        and not all(
            use.takes_nan if stand_in != stand_in else each.nearest(stand_in) == stand_in
            for use, each in zip(cells, bounds, strict=True)
        )
    )
    return replace(feature, bounds=tuple(bounds[:1] if len(set(bounds)) == 1 else bounds), required=is_required)


def _bounds(use: Use, kind: str, may_hold_nan: bool, choices: tuple[Any, ...]) -> Bounds:
    low = (math.floor if kind == "f" else math.ceil)(use.low) if math.isfinite(use.low) and kind != "O" else None
    high = math.floor(use.high) if math.isfinite(use.high) and kind != "O" else None
    return Bounds(low=low, high=high, takes_nan=use.takes_nan or not may_hold_nan, choices=choices)


def _choices(feature: AnyFeature, use: Use) -> tuple[Any, ...]:
    """None, if a cast makes the graph's keys of another type than the feature's values."""
    keys = use.choices or []
    if feature.element.dtype.kind == "f":
        keys = [key if isinstance(key, str) else float(key) for key in keys]
    elif feature.element.dtype.kind in "iu":
        keys = [int(key) if isinstance(key, float) and key.is_integer() else key for key in keys]
    return tuple(dict.fromkeys(keys)) if all(_is_value_of(feature, key) for key in keys) else ()


def _with_keys(feature: Id | Category, use: Use) -> AnyFeature:
    """A converted imputer or encoder names the value that its training frame had for a gap."""
    if choices := _choices(feature, use):
        feature = replace(feature, choices=choices)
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
