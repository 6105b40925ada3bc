"""A model's features taken together, and the batch of tensors that checked columns make."""

from collections.abc import Container, Iterable, Sequence
from dataclasses import replace
from itertools import starmap, zip_longest
from operator import mul
from typing import Any

import msgspec

from rawserve._core import Columns
from rawserve._core import Signature as NativeSignature
from rawserve._core import measure as measure_natively
from rawserve.signature.features import Category, Datetime, Feature, Id, Number, Tensors, Vector
from rawserve.signature.lists import CategoryList, IdList, ListFeature, NumberList, Text, VectorList
from rawserve.signature.rules import Rules
from rawserve.signature.spreads import ContextSpread, Spread, linked_lists

AnyFeature = Id | Category | Number | Datetime | Vector | IdList | CategoryList | NumberList | VectorList | Text


class Batch(msgspec.Struct):
    """The graph's inputs by name. For each feature, `present` counts its values or items, and `missing` its gaps."""

    rows: int
    tensors: Tensors
    present: list[int]
    missing: list[int]


class Size(msgspec.Struct):
    """How much work some columns are.

    `longest_list` is of one row's own list. For each list that the graph pads, `paddings` has its bags and the values
    of its longest.
    """

    rows: int
    values: int
    paddings: Sequence[tuple[int, int]]
    longest_list: int
    text_bytes: int

    @property
    def padded(self) -> int:
        """The most values that a list grows to."""
        return max(starmap(mul, self.paddings), default=0)

    def plus(self, other: "Size") -> "Size":
        pairs = zip_longest(self.paddings, other.paddings, fillvalue=(0, 0))
        paddings = [(own[0] + more[0], max(own[1], more[1])) for own, more in pairs]
        rows, values, longest = (
            self.rows + other.rows,
            self.values + other.values,
            max(self.longest_list, other.longest_list),
        )
        return Size(rows, values, paddings, longest, self.text_bytes + other.text_bytes)


def measure(parts: Sequence[Columns]) -> Size:
    return Size(*measure_natively(parts))


class Signature:
    """The features that a model takes, in order.

    `takes_nan` is for a plain file: a gap inside a vector or a list of floats reaches its graph as NaN, unless the
    feature's bounds refuse that. `spreads`, `context` and `repeats` are a graph's optional inputs; `repeats` is that
    input's name, and the features that it counts.
    A request may hold the `ignored` names, whose values are skipped.
    """

    def __init__(
        self,
        features: Iterable[Feature],
        *,
        takes_nan: bool = False,
        spreads: Sequence[Spread] = (),
        repeats: tuple[str, Sequence[str]] | None = None,
        ignored: Sequence[str] = (),
        context: ContextSpread | None = None,
    ) -> None:
        self.ignored = frozenset(ignored)
        self.features = tuple(features)
        self.positions = {feature.name: position for position, feature in enumerate(self.features)}
        self._takes_nan = takes_nan
        rules = [self._rules(feature) for feature in self.features]
        lists = {each.name: self.positions[each.name] for each in self.features if isinstance(each, ListFeature)}
        is_compact = {name: spread.compact for spread in spreads for name in spread.features}
        if strangers := is_compact.keys() - lists.keys():
            raise ValueError(f"it spreads {min(strangers)!r}, which is not a list of this model")
        if any(spread.compact and len(spread.features) > 1 for spread in spreads):
            raise ValueError("a compact spread must have one list, since lists of one pass need as many bags")
        for group in linked_lists(self.features):
            if flags := [is_compact[each.name] for each in group if each.name in is_compact]:
                positions = tuple(lists[each.name] for each in group)
                for position in positions:
                    rules[position] = replace(rules[position], spread_with=positions, compact=all(flags))

        inputs = [(spread.tensor, [lists[name] for name in spread.features]) for spread in spreads]
        repeatable = lists
        if context is not None:
            shared = self._share_context(context, rules, is_compact)
            inputs.append((context.tensor, list(shared.values())[:1]))
            repeatable = lists | shared
        counted = None
        if repeats is not None:
            counted = repeats[0], [repeatable[name] for name in repeats[1] if name in repeatable]
        self.native = NativeSignature(rules, inputs, counted, ignored)

    def _share_context(self, context: ContextSpread, rules: list[Rules], spread: Container[str]) -> dict[str, int]:
        """Changes the rules of its features, and returns their positions."""
        if not context.features or any(name not in self.positions or name in spread for name in context.features):
            raise ValueError("its context must name features of this model that have no other spread")
        shared = {name: self.positions[name] for name in context.features}
        together = tuple(shared.values())
        for name, at in shared.items():
            rules[at] = replace(rules[at], spread_with=together, compact=True, broadcast=name in context.broadcast)
        return shared

    def __getstate__(self) -> dict[str, Any]:
        return {"features": self.features, "takes_nan": self._takes_nan}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A pickled PyTorch model holds a signature. That of release 1 has `features` too."""
        Signature.__init__(self, state["features"], takes_nan=state.get("takes_nan", False))

    def collate(self, *parts: Columns) -> Batch:
        """One batch of all these rows, in order. Missing values get their stand-ins, and strings are `str`."""
        return Batch(*self.native.collate(parts, False))

    def collate_for_session(self, *parts: Columns) -> Batch:
        """As `collate`, but quicker for a session: short strings are bytes, and a context's lists may come once."""
        return Batch(*self.native.collate(parts, True))

    def join(self, parts: Sequence[Columns]) -> Columns:
        return self.native.join(parts)

    def restore(self, dumped: bytes) -> Columns:
        """What `Columns.dump` wrote."""
        return self.native.restore(dumped)

    def _rules(self, feature: Feature) -> Rules:
        takes_nan = self._takes_nan and feature.element.dtype.kind == "f"
        rules = replace(feature.rules(), takes_nan=takes_nan, is_plain=self._takes_nan)
        if not isinstance(feature, ListFeature) or feature.weights is None:
            return rules
        position = self.positions.get(feature.weights)
        if position is None or not isinstance(self.features[position], NumberList):
            raise ValueError(f"the weights of {feature.name!r} are not a number_list of this model")
        return replace(rules, weights=position)
