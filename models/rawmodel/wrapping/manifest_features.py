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
from rawmodel.wrapping.kinds import AnyKind, Datetime, Keyed, ListKind, Number, Numeric, OneKey, Vector
from rawmodel.wrapping.layout import Layout
from rawmodel.wrapping.vocabularies import absent_key
from rawserve.signature.elements import ElementName
from rawserve.signature.features import Bounds

NO_BUCKET = -1
"""A missing value's bucket, where its row is NaN."""


def served_features(layout: Layout, required: Collection[str] = (), taken: Iterable[str] = ()) -> tuple[Any, ...]:
    """`taken` are the names that no input may have."""
    sent = (name for name, kind in layout.kinds.items() if not kind.source)
    return tuple(name_tensors((_feature(layout, name, required) for name in sent), taken))


def _feature(layout: Layout, name: str, required: Collection[str]) -> Any:
    kind, readers = layout.kinds[name], layout.readers_of(name)
    kinds: list[Any] = [layout.kinds[each] for each in readers]
    feeds = [feed for each in readers for feed in layout.feeds_of(each)]
    fields: dict[str, Any] = {"dtype": _dtype(layout, readers), "required": any(each in required for each in readers)}
    if isinstance(kind, OneKey):
        fields |= _for_missing(kind, kinds)
    if isinstance(kind, OneKey | Number):
        fields["column"] = all(feed.form == "packed" and len(feed.parts) == 1 for feed in feeds)
    is_sent_as_number = isinstance(kind, Numeric) and not isinstance(kind, Datetime)
    if is_sent_as_number and any(each.log1p and each.limits[0] <= -1 for each in kinds):
        fields["bounds"] = (Bounds(low=math.nextafter(-1, 0)),)
    if isinstance(kind, Vector):
        is_strict = any(use.choices for each in readers for use in layout.uses_of(each))
        fields["required"] = not fields["dtype"].startswith("float") or is_strict
    if isinstance(kind, ListKind):
        fields["padded"] = any(each in layout.paddings for each in layout.spec.sharing(name))
    feature = kind.feature(name, **fields)
    for each in readers:
        feature = _with_choices(layout, each, feature)
    return feature


def _with_choices(layout: Layout, name: str, feature: Any) -> Any:
    """Refuses a value that has no index of its own, or that an encoder in the graph would fail on."""
    kind, keys = layout.kinds[name], []
    if isinstance(kind, Keyed) and kind.known and kind.refuses_unknown:
        keys = list(kind.known.rows)
    elif isinstance(kind, Keyed) and not kind.has_rows:
        keys = list(filter(feature.element.holds, layout.choices_of(name) or ()))
    if not keys:
        return feature
    lost = set(lost_keys(feature, keys))
    if len(lost) == len(keys):
        raise SpecError(f"feature {name!r}: after tidy, lower or missing_values, no value is one of its keys")
    if not (taken := set(feature.choices or keys).intersection(keys) - lost):
        raise SpecError(f"feature {name!r}: no value is in all the vocabularies of its source; give an unknown_row")
    return msgspec.structs.replace(feature, choices=tuple(key for key in keys if key in taken))


def _dtype(layout: Layout, readers: list[str]) -> ElementName:
    """A value that reaches the graph as it is has the graph's own type, so that one which does not fit is a 400."""
    kind, kinds = layout.kinds[readers[0]], [layout.kinds[name] for name in readers]
    passed = (name for name, each in zip(readers, kinds, strict=True) if _is_passed(each))
    dtypes = [feed.input.dtype for name in passed for feed in layout.feeds_of(name)]
    if isinstance(kind, Datetime):
        return "int64"
    if isinstance(kind, Keyed) and (kind.strings or not dtypes):
        return kind.sent_dtype
    is_computed = any(isinstance(each, Numeric) and not each.is_passed for each in kinds)
    has_fractions = isinstance(kind, Numeric) and (is_computed or any("float" in each for each in dtypes))
    if has_fractions and (whole := [each for each in dtypes if "int" in each]):
        raise SpecError(
            f"feature {readers[0]!r} is read as a fraction, which its {whole[0]} input would cut off; "
            "have clients send it under two names"
        )
    if not dtypes or is_computed:
        return "float64"
    if "string" in dtypes:
        return "string"
    dtype = (max if isinstance(kind, Numeric) else min)(dtypes, key=lambda dtype: np.dtype(dtype).itemsize)
    if dtype != "int64" and any(isinstance(each, Keyed) and each.has_rows for each in kinds):
        raise SpecError(f"feature {readers[0]!r} is both looked up and passed as {dtype}; make that input int64")
    return dtype


def _is_passed(kind: AnyKind) -> bool:
    return not kind.has_rows if isinstance(kind, Keyed) else kind.is_passed


def _for_missing(kind: OneKey, readers: list[OneKey]) -> dict[str, Any]:
    """One stand-in must suit every entry that reads the value."""
    if hashing := kind.hashing:
        (row,) = kind.encode([None])
        return {"hashing": msgspec.structs.replace(hashing, missing=NO_BUCKET if math.isnan(row) else row - kind.first)}
    if any(each.default is None and (each.refuses_unknown or not each.has_rows) for each in readers):
        return {"required": True}
    vocabularies = [each.known for each in readers if each.known]
    if kind.default is not None:
        return {"missing": kind.default, "missing_is_key": bool(vocabularies) and kind.default in vocabularies[0].rows}
    if len(vocabularies) == len(readers):
        return {"missing": absent_key(vocabularies)}
    # Every id has a bucket. Where none of them is the unknown row, one id must be given up.
    (only, *others) = readers
    is_free = not others and only.first <= only.unknown <= only.last
    return {"missing": only.unknown - only.first if is_free else UNLIKELY_ID}
