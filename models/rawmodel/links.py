"""The options by which one feature names another: `share` and `weights`."""

from collections.abc import Mapping
from typing import Any

import msgspec

from rawmodel.errors import SpecError, nearest
from rawmodel.kinds import TABLE_OPTIONS, AnyKind, Keyed, NumberList


def resolve(kinds: Mapping[str, AnyKind]) -> dict[str, AnyKind]:
    """Checks every link, and copies an owner's table options to the kinds that share its table."""
    resolved = dict(kinds)
    for name, kind in kinds.items():
        try:
            if getattr(kind, "weights", None):
                _check_weights(kind, kinds)
            if isinstance(kind, Keyed) and kind.share:
                resolved[name] = _sharing(name, kind, kinds)
        except SpecError as error:
            raise SpecError(f"feature {name!r}: {error}") from None
    return resolved


def _check_weights(kind: Any, kinds: Mapping[str, AnyKind]) -> None:
    if kind.weights not in kinds:
        raise SpecError(f"weights names {kind.weights!r}, which is not in the spec; add it as a number_list")
    weights = kinds[kind.weights]
    if not isinstance(weights, NumberList):
        raise SpecError(f"weights names {kind.weights!r}, of kind {weights.kind}; it must be a number_list")
    if (weights.max_length, weights.overflow) != (kind.max_length, kind.overflow):
        raise SpecError(f"its weights {kind.weights!r} must have the same max_length and overflow, to be cut alike")
    if kind.missing_values and kind.key_type is object:
        raise SpecError("missing_values drops values but not their weights; leave out one of the two options")


def _sharing(name: str, kind: Any, kinds: Mapping[str, AnyKind]) -> Any:
    if kind.share not in kinds:
        raise SpecError(f"share names {kind.share!r}, which is not in the spec; {nearest(kind.share, kinds)}")
    owner = kinds[kind.share]
    if kind.share == name:
        raise SpecError("share names the feature itself; name another, or leave it out")
    if not isinstance(owner, Keyed) or owner.key_type is not kind.key_type:
        raise SpecError(
            f"kind {kind.kind} cannot share with {kind.share!r}, of kind {owner.kind}; "
            "ids share with ids, and strings with strings"
        )
    if owner.share:
        raise SpecError(f"{kind.share!r} has no table of its own to share; name the feature that has it")
    inherited = {option: getattr(owner, option) for option in TABLE_OPTIONS if hasattr(owner, option)}
    for option in kind.chosen(*inherited):
        if getattr(kind, option) != inherited[option]:
            raise SpecError(f"it shares the table of {kind.share!r}, so set {option} there")
    return msgspec.structs.replace(kind, **inherited, max_norm=kind.max_norm or owner.max_norm)
