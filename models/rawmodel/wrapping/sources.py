"""Entries of a wrap spec that have a `source`: one value of a request, which reaches the graph in several ways."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from rawmodel.errors import SpecError, nearest
from rawmodel.wrapping.kinds import AnyKind, Datetime, Keyed, OneKey, OneNumber

_READING = ("tidy", "lower", "missing_values", "separator", "tokeniser", "max_length", "overflow", "size", "weights")
"""The options by which a request's value is read, which happens once."""


def with_source_options(entry: Mapping[str, Any], sent: Mapping[str, AnyKind]) -> dict[str, Any]:
    """The entry with its source's kind, and with the options that they share."""
    name = entry["source"]
    if not isinstance(name, str) or name not in sent:
        raise SpecError(f"source is {name!r}, which is no feature that clients send; {nearest(name, sent)}")
    source = sent[name]
    if entry.get("kind", source.kind) != source.kind:
        raise SpecError(f"its source {name!r} is of kind {source.kind}; leave out the kind")
    if isinstance(source, Keyed) and (source.hash or entry.get("hash")):
        raise SpecError(f"a hash replaces the value of {name!r} before the graph; have clients send it under two names")
    shared = _shared_options(source)
    for option in entry:
        if option in shared or (option == "default" and isinstance(source, OneKey)):
            raise SpecError(f"{option} says how a request's value is read, so give it to the source {name!r}")
    return {**_inherited(entry, source), **entry, **shared, "kind": source.kind}


def check_gap(kind: AnyKind, sent: Mapping[str, AnyKind]) -> None:
    """The graph gets one stand-in for a missing value, and the source's vocabulary chooses it."""
    source = sent.get(kind.source or "")
    if isinstance(kind, OneKey) and isinstance(source, OneKey) and kind.default not in (None, source.default):
        raise SpecError(
            f"its vocabulary has an index for missing values, and that of {kind.source!r} has none; swap the two"
        )


def following_sources(kinds: Mapping[str, AnyKind]) -> dict[str, AnyKind]:
    """After a change of options, each entry again shares those of its source."""
    return {
        name: replace(kind, **_shared_options(kinds[kind.source])) if kind.source else kind
        for name, kind in kinds.items()
    }


def _inherited(entry: Mapping[str, Any], source: AnyKind) -> dict[str, Any]:
    """The options that say which number is meant, and that an entry has from its source unless it gives its own."""
    if not isinstance(source, OneNumber):
        return {}
    options = {option: getattr(source, option) for option in source.chosen("part", "utc_offset", "default")}
    is_another_part = isinstance(source, Datetime) and entry.get("part", source.part) != source.part
    if is_another_part or entry.get("unknown_row") is not None:
        options.pop("default", None)
    return options


def _shared_options(source: AnyKind) -> dict[str, Any]:
    shared = {option: getattr(source, option) for option in _READING if option in source.options()}
    if isinstance(source, OneKey) and source.default not in (None, source.known and source.known.gap):
        shared["default"] = source.default
    return shared
