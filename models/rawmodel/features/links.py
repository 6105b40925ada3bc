"""What must hold across a spec's features: their names, and the links that `share` and `weights` make."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from rawmodel.errors import SpecError, nearest
from rawmodel.features.kinds import AnyKind, CategoryList, IdList, Keyed, Kind


def check_kinds(kinds: Mapping[str, AnyKind]) -> None:
    if not isinstance(kinds, Mapping) or not kinds:
        raise SpecError('a spec needs at least one feature, as in {"user_id": rawmodel.Id()}')
    for name, kind in kinds.items():
        check_name(name)
        if not isinstance(kind, Kind):
            raise SpecError(f"feature {name!r}: {kind!r} is not a kind; make one, as in rawmodel.Id()")
    resolve(kinds)


def check_name(name: object) -> None:
    if not isinstance(name, str) or not name or "\0" in name or name != name.encode(errors="replace").decode():
        raise SpecError(f"{name!r} cannot name a feature; use text, and put a number in quotes")


def table_owners(kinds: Mapping[str, AnyKind]) -> dict[str, str]:
    return {name: kind.shares_with or name for name, kind in kinds.items()}


def resolve(kinds: Mapping[str, AnyKind]) -> dict[str, AnyKind]:
    """Checks every link, and copies an owner's table options to the kinds that share its table."""
    resolved = dict(kinds)
    for name, kind in kinds.items():
        try:
            if isinstance(kind, IdList | CategoryList):
                kind.check_weights(kinds)
            if isinstance(kind, Keyed) and kind.share:
                resolved[name] = _sharing(name, kind, kinds)
        except SpecError as error:
            raise SpecError(f"feature {name!r}: {error}") from None
    return resolved


def _sharing(name: str, kind: Any, kinds: Mapping[str, AnyKind]) -> Any:
    if kind.share not in kinds:
        raise SpecError(f"share names {kind.share!r}, which is not in the spec; {nearest(kind.share, kinds)}")
    owner = kinds[kind.share]
    if kind.share == name:
        raise SpecError("share names the feature itself; name another, or leave it out")
    if not isinstance(owner, Keyed) or owner.strings is not kind.strings:
        raise SpecError(
            f"kind {kind.kind} cannot share with {kind.share!r}, of kind {owner.kind}; "
            "ids share with ids, and strings with strings"
        )
    if owner.share:
        raise SpecError(f"{kind.share!r} has no table of its own to share; name the feature that has it")
    inherited = owner.table_options()
    own = kind.table_options()
    for option in kind.chosen(*inherited):
        if own[option] != inherited[option]:
            raise SpecError(f"it shares the table of {kind.share!r}, so set {option} there")
    return replace(kind, **inherited, max_norm=kind.max_norm or owner.max_norm)
