"""Broadcasting one bag of a list, or one whole context, to many rows, so that the graph works on it once."""

from collections.abc import Iterable

import msgspec

from rawserve.signature.features import Feature
from rawserve.signature.lists import ListFeature


class Spread(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """An optional input that names each row's bag: all the rows for the first list, then for the second, and so on.

    Bags are numbered on from one list to the next. A `compact` list needs only the bags that rows name. Any other
    keeps a bag for each row, and those that no row names are empty.
    """

    tensor: str
    features: tuple[str, ...]
    compact: bool = False


class ContextSpread(Spread, frozen=True, kw_only=True):
    """A compact spread for features of any kind, whose inputs hold one entry for each context. It names each row's.

    The graph repeats the `broadcast` lists for each row, so they count in the limits as if each row had them.
    """

    compact: bool = True
    broadcast: tuple[str, ...] = ()


def linked_lists(features: Iterable[Feature]) -> list[list[ListFeature]]:
    """The lists, grouped with their weights. A group has the same bags, so it is shared as a whole or not at all."""
    groups: dict[str, list[ListFeature]] = {}
    for feature in features:
        if isinstance(feature, ListFeature):
            groups.setdefault(feature.weights or feature.name, []).append(feature)
    return list(groups.values())
