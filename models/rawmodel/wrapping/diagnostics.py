"""Warnings about a spec: what may be meant, but is more often a mistake."""

import math
import re
from collections.abc import Iterator, Sequence

from rawmodel.wrapping.cleaning import lost_keys
from rawmodel.wrapping.kinds import Datetime, Keyed, KeyList, OneNumber, Text
from rawmodel.wrapping.layout import Layout
from rawmodel.wrapping.vocabularies import KeyRows
from rawserve.signature.errors import show
from rawserve.signature.features import Feature

_LARGEST_LOG, _FIRST_DAYS = math.log(2**64), 10**5
_SPECIAL_KEY = re.compile(r"([<\[_]+\w+[>\]_]+)?")
"""Such as `<pad>`, `[UNK]` or the empty string with which Keras pads, which name a row rather than a value."""


def spec_warnings(layout: Layout, features: Sequence[Feature]) -> Iterator[str]:
    for feature in features:
        for name in layout.spec.sharing(feature.name):
            if isinstance(kind := layout.kinds[name], Keyed):
                yield from (f"feature {name!r}: {each}" for each in _key_warnings(layout, name, feature, kind))
            elif isinstance(kind, OneNumber) and (warning := _edge_warning(kind)):
                yield f"feature {name!r}: {warning}"


def _edge_warning(kind: OneNumber) -> str | None:
    if not kind.edges:
        return None
    highest = max(edge * kind.scale + kind.shift for edge in kind.edges)
    if kind.log1p and highest > _LARGEST_LOG:
        return f"the edges come after log1p, so no likely value reaches {highest:g}; leave out log1p to bin raw values"
    if isinstance(kind, Datetime) and kind.part == "unix_time" and not kind.log1p and abs(highest) < _FIRST_DAYS:
        return "the edges are seconds since 1970, and all in its first days; give the part that they are of"
    return None


def _key_warnings(layout: Layout, name: str, feature: Feature, kind: Keyed) -> Iterator[str]:
    is_divided = any(feed.input.is_divided for feed in layout.feeds_of(name))
    if is_divided and not kind.has_rows and feature.dtype == "int64":
        yield (
            "the graph takes its modulo, and reads an id from 2^63 on as negative; "
            "if training read such ids as unsigned, give it buckets and unsigned: true in a spec"
        )
    if known := kind.known:
        keys = [] if known.aliases else list(known.rows)  # A boolean has other spellings, which cleaning keeps.
        if lost := [key for key in lost_keys(feature, keys) if not _is_special(key)]:
            cause = f"the tokeniser {kind.tokeniser}" if isinstance(kind, Text) else "tidy, lower or missing_values"
            yield f"{len(lost):,} key(s) can never match after {cause}, such as {show(lost[0])}"
        if warning := _row_warning(layout, name, kind, known):
            yield warning


def _row_warning(layout: Layout, name: str, kind: Keyed, known: KeyRows) -> str | None:
    option = layout.spec.option
    padding = kind.padding if isinstance(kind, KeyList) and name in layout.paddings else None
    shared = None if kind.refuses_unknown else _sharing("unknown values share", kind.unknown, kind, known)
    if known.is_from_encoder and kind.first_row is None:
        if shared:
            return f"{shared}; if training added 1 to the encoder's numbers, set {option('first_row', 1)}"
    elif known.is_list and kind.first_row is None:
        signs = [] if 0 in (kind.unknown, padding) else ["no value reaches row 0"]
        if shared:
            signs.append(shared)
        if signs:
            return f"{', and '.join(signs)}; if they count from 0, as a LabelEncoder's do, set {option('first_row', 0)}"
    sizes = [rows for feed in layout.feeds_of(name) if len(feed.parts) == 1 for _, rows in feed.input.tables]
    if kind.refuses_unknown and (spare := kind.last + 1) + 1 in sizes:
        remedy = f"if that is theirs, set {option('unknown_row', spare)}"
        return f"unknown values are refused, and no value reaches row {spare}; {remedy}"
    if isinstance(kind, KeyList) and (padding, kind.padding_row) == (0, None):
        shared = _sharing("padding shares", 0, kind, known)
        return shared and f"{shared}; say which row it takes, with {option('padding_row')}"
    return None


def _sharing(subject: str, row: float, kind: Keyed, known: KeyRows) -> str | None:
    key = known.key_at(row - kind.first)
    return None if key in (None, known.gap) or _is_special(key) else f"{subject} row {row} with the key {show(key)}"


def _is_special(key: object) -> bool:
    return isinstance(key, str) and bool(_SPECIAL_KEY.fullmatch(key))
