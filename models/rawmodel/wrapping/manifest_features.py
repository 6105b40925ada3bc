"""The manifest's features for a layout: what clients send, and what the wrapped graph gets for each."""

import math
from collections.abc import Collection, Iterable
from typing import Any

import msgspec
import numpy as np

from rawmodel.errors import SpecError
from rawmodel.features.signature import name_tensors
from rawmodel.features.vocabulary import UNLIKELY_ID
from rawmodel.wrapping.cleaning import lost_keys
from rawmodel.wrapping.kinds import Keyed, ListKind, Number, Numeric, OneKey, Vector
from rawmodel.wrapping.layout import Layout
from rawserve.signature.elements import ElementName

NO_BUCKET = -1
"""A missing value's bucket, where its row is NaN."""


def served_features(layout: Layout, required: Collection[str] = (), taken: Iterable[str] = ()) -> tuple[Any, ...]:
    """`taken` are the names that no input may have."""
    return tuple(name_tensors((_feature(layout, name, name in required) for name in layout.kinds), taken))


def _feature(layout: Layout, name: str, is_required: bool) -> Any:
    kind, feeds = layout.kinds[name], layout.feeds_of(name)
    fields: dict[str, Any] = {"dtype": _dtype(layout, name), "required": is_required}
    if isinstance(kind, OneKey):
        fields |= _for_missing(kind, kind.hashing)
    if isinstance(kind, OneKey | Number):
        fields["column"] = all(feed.form == "packed" and len(feed.parts) == 1 for feed in feeds)
    if isinstance(kind, Vector):
        fields["required"] = not fields["dtype"].startswith("float") or any(use.choices for use in layout.uses_of(name))
    if isinstance(kind, ListKind):
        fields["padded"] = name in layout.paddings
    return _with_choices(layout, kind.feature(name, **fields))


def _with_choices(layout: Layout, feature: Any) -> Any:
    """Refuses a value that has no index of its own, or that an encoder in the graph would fail on."""
    kind, keys = layout.kinds[feature.name], []
    if isinstance(kind, Keyed) and kind.known and kind.refuses_unknown:
        keys = list(kind.known.rows)
    elif isinstance(kind, Keyed) and not kind.has_rows:
        keys = list(filter(feature.element.holds, layout.choices_of(feature.name) or ()))
    if not keys:
        return feature
    lost = set(lost_keys(feature, keys))
    if len(lost) == len(keys):
        raise SpecError(f"feature {feature.name!r}: tidy, lower or missing_values keeps every value from its keys")
    return msgspec.structs.replace(feature, choices=tuple(key for key in keys if key not in lost))


def _dtype(layout: Layout, name: str) -> ElementName:
    """A value that reaches the graph as it is has the graph's own type, so that one which does not fit is a 400."""
    kind, dtypes = layout.kinds[name], [feed.input.dtype for feed in layout.feeds_of(name)]
    if isinstance(kind, Keyed) and (kind.has_rows or kind.strings or not dtypes):
        return kind.sent_dtype
    if isinstance(kind, Numeric) and (kind.is_scaled or not dtypes):
        return "float64"
    if "string" in dtypes:
        return "string"
    return (max if isinstance(kind, Numeric) else min)(dtypes, key=lambda dtype: np.dtype(dtype).itemsize)


def _for_missing(kind: OneKey, hashing: Any) -> dict[str, Any]:
    if hashing:
        (row,) = kind.encode([None])
        return {"hashing": msgspec.structs.replace(hashing, missing=NO_BUCKET if math.isnan(row) else row - kind.first)}
    if kind.default is not None:
        return {"missing": kind.default, "missing_is_key": bool(kind.known)}
    if kind.known:
        return {"required": True} if kind.refuses_unknown else {"missing": kind.known.absent_key}
    if not kind.buckets:
        return {"required": True}
    # Every id has a bucket. Where none of them is the unknown row, one id must be given up.
    return {"missing": kind.unknown - kind.first if kind.first <= kind.unknown <= kind.last else UNLIKELY_ID}
