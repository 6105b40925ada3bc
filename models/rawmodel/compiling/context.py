"""The pass for `--context`: what depends on the context alone runs once for each request."""

from collections.abc import Sequence

import onnx_ir as ir

from rawmodel.compiling.dependencies import reads
from rawmodel.compiling.draft import Draft
from rawmodel.compiling.separation import ListParts, Separation
from rawmodel.compiling.work import work_of
from rawmodel.graph.spreads import bags_of_rows
from rawserve._core import Columns
from rawserve.artifact.rewriting.builder import Builder
from rawserve.signature.lists import ListFeature
from rawserve.signature.spreads import ContextSpread


class ContextPass:
    name = "context"

    def __init__(self, features: Sequence[str]) -> None:
        self._features = tuple(features)

    def apply(self, draft: Draft, samples: Sequence[Columns]) -> list[str]:
        separation = Separation(draft, self._features, samples, pays=lambda inputs, outputs: True)
        lines = _report(separation)
        op, contexts = Builder(draft.graph), draft.count_entries(self._features[0])
        spread = draft.add_optional_input("context", [])
        broadcaster = _Broadcaster(op, separation, bags_of_rows(op, spread, contexts))
        # A later pass can tell the number of rows for what it is only if it comes from an input that has them all.
        partial = {*self._features, *draft.compact_features()}
        whole = next((each.name for each in draft.manifest.features if each.name not in partial), None)
        separation.connect(broadcaster, contexts, draft.count_entries(whole) if whole else op.length(broadcaster.picks))
        lists = (each.name for each in draft.manifest.features if isinstance(each, ListFeature))
        broadcast = tuple(name for name in lists if name in broadcaster.growing)
        draft.update(context=ContextSpread(tensor=str(spread.name), features=self._features, broadcast=broadcast))
        return lines


class _Broadcaster:
    """Gives each row its context's values. `growing` are the features whose length decides how large those are."""

    def __init__(self, op: Builder, separation: Separation, picks: ir.Value) -> None:
        self.picks, self.growing = picks, set[str]()
        self._op, self._facts, self._dependencies = op, separation.facts, separation.dependencies

    def can_fetch(self, value: ir.Value) -> bool:
        return self._facts.row_axis(value) is not None or self._facts.is_invariant(value)

    def fetch(self, value: ir.Value) -> ir.Value:
        if self._facts.row_shape(value) is None:
            self.growing |= self._dependencies.features(value)
        axis = self._facts.row_axis(value)
        return value if axis is None else self._op("Gather", value, self.picks, axis=axis)

    def all_entries(self, parts: ListParts) -> tuple[ir.Value, ir.Value | None]:
        self.growing.add(parts.feature)
        return parts.offsets, parts.values


def _report(separation: Separation) -> list[str]:
    """The share of the work that runs once, and the node that first mixes the context into most of the rest."""
    dependencies, work = separation.dependencies, {node: work_of(node, separation.facts) for node in separation.nodes}
    once = sum(amount for node, amount in work.items() if separation.is_own(node))
    lines = [f"{once / max(sum(work.values()), 1):.0%} of a row's arithmetic runs once for each request"]
    after: dict[ir.Node, set[ir.Node]] = {}
    for node in reversed(separation.nodes):
        users = {user for value in node.outputs for user in value.consumers() if user in after}
        after[node] = {node}.union(*map(after.__getitem__, users))
    meetings = [
        node
        for node in separation.nodes
        if any(map(dependencies.is_mixed, node.outputs))
        and any(dependencies.is_own(each) for _, _, each in reads(node))
    ]
    if meetings:
        node = max(meetings, key=lambda each: sum(map(work.__getitem__, after[each])))
        own = dependencies.features(*(value for _, _, value in reads(node) if dependencies.is_own(value)))
        others = sorted(dependencies.features(*node.outputs) - own)
        shown = ", ".join(others[:4]) + ", ..." * (len(others) > 4)
        lines.append(f"the rest runs for each row from the {node.op_type} node {node.name!r}, which also needs {shown}")
    return lines
