"""Which features each value of a graph depends on."""

from collections.abc import Iterable, Iterator

import onnx_ir as ir

from rawmodel.compiling.draft import Draft
from rawserve.artifact.rewriting.host import function_kind

ROWS = ""
"""Stands among a value's features for the number of rows, which no feature's name can."""


def reads(node: ir.Node) -> Iterator[tuple[ir.Node, int, ir.Value]]:
    """Each use of a value of its graph, by it or by a node in its branches or its loop: the user, and the position."""
    for user in ir.traversal.RecursiveGraphIterator(ir.GraphView([], [], nodes=[node])):
        for at, value in enumerate(user.inputs):
            if value is not None and (user is node or value.graph is node.graph):
                yield user, at, value


def sources(value: ir.Value) -> list[ir.Value]:
    """The values that it is computed from in one step. Each of a `Lookup`'s outputs has its own input."""
    if (node := value.producer()) is None:
        return []
    inputs = [each for _, _, each in reads(node)]
    return [inputs[node.outputs.index(value)]] if function_kind(node) == "Lookup" else inputs


def upstream_nodes(values: Iterable[ir.Value]) -> set[ir.Node]:
    nodes, pending = set[ir.Node](), list(values)
    while pending:
        if (node := pending.pop().producer()) is not None and node not in nodes:
            nodes.add(node)
            pending += [value for _, _, value in reads(node)]
    return nodes


class Dependencies:
    """Answers for values as it is asked, and remembers. So a pass that edits the graph asks in the graph's order.

    A value is `own` if it depends on some of the pass's `features`, and on no other.
    """

    def __init__(self, draft: Draft, features: Iterable[str], rows: ir.Value) -> None:
        self._own = frozenset(features)
        self._found = {rows: frozenset([ROWS])}
        inputs, manifest = {value.name: value for value in draft.graph.inputs}, draft.manifest
        for feature in manifest.features:
            self._found |= {inputs[name]: frozenset([feature.name]) for name in feature.tensor_shapes}
        for spread in manifest.all_spreads:
            self._found[inputs[spread.tensor]] = frozenset(spread.features)

    def of(self, value: ir.Value) -> frozenset[str]:
        pending = [value]
        while pending:
            if (last := pending[-1]) in self._found:
                pending.pop()
            elif unknown := [each for each in sources(last) if each not in self._found]:
                pending += unknown
            else:
                self._found[last] = frozenset().union(*map(self._found.__getitem__, sources(last)))
        return self._found[value]

    def features(self, *values: ir.Value) -> frozenset[str]:
        return frozenset().union(*map(self.of, values)) - {ROWS}

    def is_own(self, *values: ir.Value) -> bool:
        return bool(features := self.features(*values)) and features <= self._own

    def is_mixed(self, value: ir.Value) -> bool:
        return not self.is_own(value) and not self._own.isdisjoint(self.of(value))
