"""The optional inputs (spreads) through which a context's list is pooled once, and broadcast to many rows.

That is right only for a list which reaches the outputs through its pooling alone, so the traced graph is searched for
any other way: `.sequence()`, `batch[name].lengths`, or a size that PyTorch took from its offsets.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from rawmodel.features.signature import spellings
from rawmodel.nn.tracing import POOL, SPREAD, placeholders
from rawserve.artifact.manifest import PRIVATE_PREFIX
from rawserve.artifact.rewriting.builder import Builder
from rawserve.artifact.rewriting.edits import replace, sources_of, typed_like
from rawserve.signature.features import Feature
from rawserve.signature.spreads import Spread, linked_lists


class Spreads:
    """Makes the optional inputs, and remembers them for the manifest.

    `stand_ins` were traced in place of the spreads of the lists with a learnt pooling, by name.
    """

    def __init__(self, op: Builder, features: Sequence[Feature], stand_ins: dict[str, ir.Value]) -> None:
        self.described: list[Spread] = []
        self.repeats: str | None = None
        self.optional_inputs: list[ir.Value] = []
        self._op = op
        self._taken = {name for feature in features for name in feature.tensor_shapes}
        self._made: dict[tuple[str, ...], ir.Value] = {}
        self._is_compact: dict[str, bool] = {}
        values = iter(op.graph.inputs)
        inputs: Any = {each.name: [next(values) for _ in each.tensor_shapes] for each in features}
        poolings = [*placeholders(op.graph, POOL), *placeholders(op.graph, SPREAD)]
        for lists in linked_lists(features):
            names, is_compact = [each.name for each in lists], any(each.padded for each in lists)
            own = [node for node in poolings if node.attributes["feature"].as_string() in names]
            if own and _are_only_pooled([inputs[name] for name in names], own, is_compact):
                self._is_compact.update(dict.fromkeys(names, is_compact))
        for name, stand_in in stand_ins.items():
            self._replace_stand_in(name, stand_in, offsets=inputs[name][1])

    def can_spread(self, name: str) -> bool:
        return name in self._is_compact

    def is_compact(self, name: str) -> bool:
        """Such a list has its own number of bags, so it cannot be pooled in one pass with another."""
        return self._is_compact.get(name, False)

    def input_for(self, names: Sequence[str]) -> ir.Value | None:
        """The spread of lists that are pooled in one pass. Either all of them allow one, or none does."""
        if not self.can_spread(names[0]):
            return None
        if (key := tuple(names)) not in self._made:
            self._made[key] = value = self._optional(f"spread_{len(self._made)}", [])
            self.described.append(Spread(tensor=str(value.name), features=key, compact=self._is_compact[names[0]]))
        return self._made[key]

    def repeats_for(self, counted_lists: Iterable[str]) -> ir.Value:
        """How many rows each value of the counted lists stands for."""
        if not any(map(self.can_spread, counted_lists)):
            return self._op.constant([1])
        value = self._optional("repeats", [1])
        self.repeats = value.name
        return value

    def _optional(self, name: str, default: list[int]) -> ir.Value:
        free = next(each for each in spellings(PRIVATE_PREFIX + name) if each not in self._taken)
        value = self._op.initializer(free, np.array(default, np.int64))
        value.shape = ir.Shape([f"{value.name}_size"])
        self.optional_inputs.append(value)
        return value

    def _replace_stand_in(self, name: str, stand_in: ir.Value, offsets: ir.Value) -> None:
        if not stand_in.uses():
            return
        op = self._op
        nodes = [node for node in placeholders(op.graph, SPREAD) if node.inputs[1] is stand_in]
        spread, count = self.input_for([name]), op("Sub", op.length(offsets), 1)
        bags = op("Range", 0, count, 1) if spread is None else bags_of_rows(op, spread, count)
        for node in nodes:
            replace(node, node.inputs[0] if spread is None else op("Gather", node.inputs[0], bags))
        ir.convenience.replace_all_uses_with(stand_in, typed_like(stand_in, bags))


def bags_of_rows(op: Builder, spread: ir.Value, bags: ir.Value) -> ir.Value:
    """A spread that was fed has no fewer entries than there are bags. An empty one becomes 0, 1, 2 and so on."""
    return op("Concat", spread, op("Range", op.length(spread), bags, 1), axis=0)


def _are_only_pooled(inputs: Sequence[Sequence[ir.Value]], poolings: Sequence[Any], is_compact: bool) -> bool:
    """Whether these lists' values and offsets lead only to their poolings, and nothing else leads there.

    Unless they are compact, their offsets keep an entry for each row, so the graph may take the rows from there.
    """
    own = {value for pair in inputs for value in pair}
    free_sizes = set() if is_compact else {offsets for _, offsets in inputs}
    pooled = [value for node in poolings for value in (node.inputs if node.op_type == POOL else node.inputs[:1])]
    return sources_of(pooled) <= own and not _escapes(own, set(poolings), free_sizes)


def _escapes(inputs: set[ir.Value], poolings: set[ir.Node], free_sizes: set[ir.Value]) -> bool:
    """Whether an input reaches an output or a subgraph by a path that has none of these poolings."""
    seen = set(pending := list(inputs))
    while pending:
        value = pending.pop()
        if value.is_graph_output() or any(node.graph is not value.graph for node in value.consumers()):
            return True
        for node in set(value.consumers()) - poolings:
            if not (node.op_type == "Shape" and value in free_sizes):
                pending += (new := set(node.outputs) - seen)
                seen |= new
    return False
