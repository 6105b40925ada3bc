"""The values of a wrap spec's features that go into made-up rows, on which a file is tried before it is written."""

import math
from itertools import zip_longest
from typing import Any

import numpy as np

from rawmodel.wrapping.cleaning import Cleaner
from rawmodel.wrapping.kinds import Datetime, Keyed, Numeric, OneNumber
from rawmodel.wrapping.layout import Layout
from rawmodel.wrapping.manifest_features import served_features
from rawserve.artifact.dataflow.input_uses import Use
from rawserve.artifact.restrictions import unscaled_keys
from rawserve.signature.features import Feature
from rawserve.signature.samples import Row, RowMaker, RowStyle

_LENGTHS = (2, 1, 9, 3, 5, 1, 2, 0, 2, 1)
_SPREAD_KEYS, _NUMBERS, _LARGEST_LOG = 20, 64, 30
_NEW_YEAR = 978_307_200
"""That of 2001, a Monday after a leap year. Every part of a time is at its least, and a second before at its most."""


def made_up_rows(layout: Layout) -> list[Row]:
    """They reach each vocabulary's highest index and its unknown one, and lists vary in length."""
    random, features = np.random.default_rng(0), served_features(layout)
    known = {each.name: _known_values(layout, each, random) for each in features}
    maker = RowMaker(features, known, closed=[name for name, values in known.items() if values])
    rows = [row for length in _LENGTHS for row in maker.rows(1, RowStyle(lengths=(length, length)))]
    return Cleaner(features).rows([row | dict.fromkeys(layout.untried) for row in rows])


def _known_values(layout: Layout, feature: Feature, random: np.random.Generator) -> list[list[Any]]:
    """For each place of a value. If it has several readers, it gets the values of each in turn."""
    found = [own for name in layout.readers_of(feature.name) if (own := _values_for(layout, name, feature, random))]
    if len(found) < 2:
        return found[0] if found else []
    by_place = (zip_longest(*places) for places in zip(*found, strict=False))
    places = [[value for turn in turns for value in turn if value is not None] for turns in by_place]
    return [[value for value in values if not feature.bounds or value > -1] for values in places]


def _values_for(layout: Layout, name: str, feature: Feature, random: np.random.Generator) -> list[list[Any]]:
    kind = layout.kinds[name]
    if isinstance(kind, Keyed) and (known := kind.known):
        spread = known.keys[:: len(known.keys) // _SPREAD_KEYS + 1].tolist()
        return [[known.last_key, known.absent_key, *spread]]
    if isinstance(kind, Keyed) and kind.buckets:
        return []
    if isinstance(kind, Datetime):
        times = [_NEW_YEAR - 1, _NEW_YEAR, *random.integers(_NEW_YEAR - 10**8, _NEW_YEAR, _SPREAD_KEYS).tolist()]
        return [[time - kind.offset_seconds for time in times]]
    uses = layout.uses_of(name)[: math.prod(kind.item_shape)] or [Use()]
    if not (isinstance(kind, Numeric) and feature.dtype.startswith("float")):
        return [_graph_keys(feature, use) for use in uses]
    fed = random.integers(32, 96, _NUMBERS) / 64
    if isinstance(kind, OneNumber) and kind.edges:
        ends = [kind.edges[0] - 1, *kind.edges, kind.edges[-1] + 1]
        middles = np.convolve(ends, [0.5, 0.5], "valid")
        fed = np.concatenate([middles[-1:], middles[:: len(middles) // _SPREAD_KEYS + 1]])
    raw = kind.shift + kind.scale * fed
    numbers = (np.expm1(raw.clip(-_LARGEST_LOG, _LARGEST_LOG)) if kind.log1p else raw).tolist()
    if not kind.is_linear:
        return [numbers for _ in uses]
    if kind.is_scaled:
        return [unscaled_keys(use.choices or [], kind.shift, kind.scale) or numbers for use in uses]
    return [use.choices or numbers for use in uses]


def _graph_keys(feature: Feature, use: Use) -> list[Any]:
    """For a value that reaches the graph as it is: the keys of the first encoder that it meets, or its least index."""
    keys = use.choices or next((keys for keys in use.keys if len(keys) > 1), [])
    keys = [key for key in keys if not isinstance(key, float) and feature.element.holds(key)]
    if feature.element.dtype.kind not in "iu":
        return keys
    return [key for key in keys if use.low <= key <= use.high] or [int(min(max(0, use.low), use.high))]
