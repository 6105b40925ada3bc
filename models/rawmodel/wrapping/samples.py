"""Made-up rows for a layout, on which a wrapped file is tried before it is written."""

from collections.abc import Iterator
from itertools import count, cycle
from typing import Any

import numpy as np

from rawmodel.wrapping.cleaned import Cleaner
from rawmodel.wrapping.kinds import AnyKind, Keyed, ListKind, Numeric
from rawmodel.wrapping.layout import Layout
from rawmodel.wrapping.served import served_features
from rawserve.signature.features import Feature

_ROWS, _SPREAD_KEYS = 10, 20
_LENGTHS = (2, 1, 9, 3, 5, 1, 2, 0)


def made_up_rows(layout: Layout) -> list[dict[str, Any]]:
    """They reach each vocabulary's highest row and its unknown one, and lists vary in length."""
    random, features = np.random.default_rng(0), served_features(layout)
    rows: list[dict[str, Any]] = [{} for _ in range(_ROWS)]
    for feature, (name, kind) in zip(features, layout.kinds.items(), strict=True):
        values = _values(kind, feature, random)
        for row, length in zip(rows, cycle(_LENGTHS)):
            if isinstance(kind, ListKind):
                row[name] = [next(values) for _ in range(min(length, kind.max_length or length))]
            else:
                row[name] = next(values)
    return Cleaner(features).rows(rows)


def _values(kind: AnyKind, feature: Feature, random: np.random.Generator) -> Iterator[Any]:
    if isinstance(kind, Keyed) and (known := kind.known):
        spread = known.keys[:: len(known.keys) // _SPREAD_KEYS + 1].tolist()
        return cycle([known.last_key, *([] if kind.refuses_unknown else [known.absent_key]), *spread])
    if isinstance(kind, Keyed) and kind.buckets:
        ids = (int(random.integers(-(2**63), 2**63)) for _ in count())
        return map(str, ids) if kind.strings else ids
    if isinstance(kind, Numeric) and feature.dtype.startswith("float"):
        numbers = (random.integers(32, 96, kind.item_shape) / 64 for _ in count())
        return (np.asarray(kind.shift + kind.scale * each).tolist() for each in numbers)
    return cycle([np.full(kind.item_shape, feature.element.blank, object).tolist()])
