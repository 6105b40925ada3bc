"""A spec's kinds to and from plain data: `{"features": {name: {"kind": ..., option: ...}}}`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from rawmodel.errors import SpecError, nearest
from rawmodel.features.kinds import KINDS, AnyKind, Kind, common
from rawmodel.features.pretrained import ProvidedArray

SomeKind = TypeVar("SomeKind", bound=common.Kind)


def read_kinds(document: object, folder: Path) -> dict[str, AnyKind]:
    """The paths of vocabularies and vectors start at `folder`."""
    if not isinstance(document, Mapping) or not isinstance(document.get("features"), Mapping):
        raise SpecError("a spec needs the key features, which maps each name to its kind and options")
    for key in document:
        if key not in ("features", "training"):
            raise SpecError(f"unknown key {key!r}; a spec has features and training, and a feature goes under features")
    kinds = {}
    for name, entry in document["features"].items():
        try:
            kinds[name] = _read_kind(entry, folder)
        except SpecError as error:
            raise SpecError(f"feature {name!r}: {error}") from None
    return kinds


def write_kinds(kinds: Mapping[str, AnyKind]) -> dict[str, Any]:
    return {"features": {name: _write_kind(kind) for name, kind in kinds.items()}}


def read_entry(entry: object, kinds: Mapping[str, type[SomeKind]]) -> tuple[type[SomeKind], dict[str, Any]]:
    """One feature's kind and options, whose names are checked."""
    if not isinstance(entry, Mapping) or "kind" not in entry:
        raise SpecError(f"it needs a kind, as in {{kind: id}}; the kinds are {', '.join(kinds)}")
    given = dict(entry)
    name = given.pop("kind")
    if not isinstance(name, str) or name not in kinds:
        raise SpecError(f"unknown kind {name!r}; {nearest(name, kinds)}, of {', '.join(kinds)}")
    known = kinds[name].options()
    for option in given:
        if option not in known:
            raise SpecError(f"kind {name} has no option {option!r}; {nearest(option, known)}, of {', '.join(known)}")
    for option, is_required in known.items():
        if is_required and option not in given:
            raise SpecError(f"kind {name} needs the option {option!r}")
    return kinds[name], given


def _read_kind(entry: object, folder: Path) -> AnyKind:
    kind, given = read_entry(entry, KINDS)
    for option in ("vocabulary", "vectors"):
        if isinstance(given.get(option), str):
            given[option] = folder / given[option]
    return kind(**given)


def _write_kind(kind: Kind) -> dict[str, Any]:
    entry: dict[str, Any] = {"kind": kind.kind}
    for option, value in kind.given().items():
        value = value.written() if isinstance(value, ProvidedArray) else value
        entry[option] = list(value) if isinstance(value, tuple) else value
    return entry
