"""Cutting a graph in two: the nodes that depend on some features alone, and the rest, which run for each row."""

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple, Protocol

import numpy as np
import onnx_ir as ir

from rawmodel.compiling.calls import split_calls
from rawmodel.compiling.dependencies import ROWS, Dependencies, reads, sources
from rawmodel.compiling.draft import Draft
from rawmodel.compiling.regrouping import Pays, Regrouper
from rawmodel.compiling.trials import Facts
from rawmodel.errors import ExportError
from rawserve._core import Columns
from rawserve.artifact.rewriting.builder import Builder
from rawserve.artifact.rewriting.edits import hand_over, inputs_of
from rawserve.artifact.rewriting.host import function_kind
from rawserve.signature.lists import ListFeature

_CHEAP = ("Concat", "Expand", "Flatten", "Identity", "Reshape", "Squeeze", "Tile", "Transpose", "Unsqueeze")
"""It may cost less to fetch their inputs and run them again than to fetch their results."""


class ListParts(NamedTuple):
    """A list's offsets, and some of what has an entry for each of its values."""

    feature: str
    offsets: ir.Value
    values: ir.Value | None


class Fetcher(Protocol):
    """How a row gets a value that was worked out for its context, or for its item. `picks` names each row's entry."""

    picks: ir.Value

    def can_fetch(self, value: ir.Value) -> bool: ...
    def fetch(self, value: ir.Value) -> ir.Value: ...
    def all_entries(self, parts: ListParts) -> tuple[ir.Value, ir.Value | None]:
        """The offsets and the values of all the entries, of which `picks` chooses."""


class Separation:
    """Prepares a draft, so that as much as can be depends on `features` alone. `connect` then makes the cut.

    Until then the number of rows is an input, `rows`. The exporter takes it from any one feature, on which every node
    that needs it would seem to depend.
    """

    def __init__(self, draft: Draft, features: Collection[str], samples: Sequence[Columns], pays: Pays) -> None:
        self._draft, self._graph, self._features = draft, draft.graph, features
        self.rows = ir.val(draft.free_name("__rows"), ir.DataType.INT64, [])
        self._graph.inputs.append(self.rows)
        draft.drop_spreads(features)
        dependencies = self._fresh_dependencies()
        split_calls(draft.functions, lambda inputs: dependencies.is_own(*inputs))
        facts = Facts(draft, samples, self.rows)
        self._detach_row_counts(facts)
        Regrouper(self._graph, self._fresh_dependencies(), facts).regroup(pays)
        self.facts, self.dependencies = Facts(draft, samples, self.rows), self._fresh_dependencies()
        self.nodes = list(self._graph)
        for node in self.nodes:  # They must be as they are now, before the cut.
            self.dependencies.features(*node.outputs)
        self._per_row: dict[ir.Value, ir.Value] = {}
        self._costs: dict[ir.Value, float] = {}
        self._lists = self._find_lists()

    def is_own(self, node: ir.Node) -> bool:
        return self.dependencies.is_own(*node.outputs)

    def connect(self, fetcher: Fetcher, own_rows: ir.Value, all_rows: ir.Value) -> None:
        """The own nodes will run on `own_rows` entries, and the others get what they need of those from `fetcher`."""
        self._fetcher, self._op, is_own = fetcher, Builder(self._graph), self.dependencies.is_own
        for node in self.nodes:
            if not self.is_own(node) and function_kind(node) != "Lookup":
                for user, at, value in list(reads(node)):
                    user.replace_input_with(at, self._for_each_row(value))
        for at, output in enumerate(list(self._graph.outputs)):
            if is_own(output):
                (new,) = ir.node("Identity", [self._for_each_row(output)], graph=self._graph).outputs
                new.name, new.type, new.shape, output.name = output.name, output.type, output.shape, None
                self._graph.outputs[at] = new
        copies = {self.rows: own_rows}
        for node in filter(self.is_own, self.nodes):
            for user, at, value in list(reads(node)):
                user.replace_input_with(at, self._with_own_rows(value, copies))
        ir.convenience.replace_all_uses_with(self.rows, all_rows)
        self._graph.inputs.remove(self.rows)

    def _fresh_dependencies(self) -> Dependencies:
        return Dependencies(self._draft, self._features, self.rows)

    def _detach_row_counts(self, facts: Facts) -> None:
        """A compact input's size only seems to be the number of rows. A padded list's length may only seem fixed."""
        op, dependencies = Builder(self._graph), self._fresh_dependencies()
        compact = self._draft.compact_features()
        lists = {each.name for each in self._draft.manifest.features if isinstance(each, ListFeature)}
        for node in list(self._graph):
            for value in node.outputs:
                features = dependencies.features(value)
                if not features or features & compact or value.is_graph_output():
                    continue
                if (found := facts.as_row_count(value)) is None or (example := facts.example(value)) is None:
                    continue
                if found[0].all() or (node.op_type == "Shape" and not features & lists):
                    new = op("Add", op("Mul", self.rows, np.asarray(found[0])), np.asarray(found[1]))
                    if example.dtype != np.int64:
                        new = op("Cast", new, to=ir.DataType.from_numpy(example.dtype))
                    facts.inherit(new, value)
                    hand_over(value, new)

    def _find_lists(self) -> dict[ir.Value, ListParts]:
        found = {}
        for feature in self._draft.manifest.features:
            if isinstance(feature, ListFeature) and feature.name in self._features:
                values, offsets = self._draft.inputs_of(feature.name)
                found[offsets] = ListParts(feature.name, offsets, None)
                lookups = [node.outputs[at] for node, at in values.uses() if function_kind(node) == "Lookup"]
                found |= {each: ListParts(feature.name, offsets, each) for each in (values, *lookups)}
        return found

    def _for_each_row(self, value: ir.Value) -> ir.Value:
        if not self.dependencies.is_own(value):
            return value
        if value not in self._per_row:
            if value in self._lists:
                self._per_row[value] = self._pick_lists(self._lists[value])
            elif self._fetcher.can_fetch(value) and self._cost(value) >= self._own_cost(value) / 2:
                self._per_row[value] = self._fetcher.fetch(value)
            else:
                self._per_row |= self._copy(value, list(map(self._for_each_row, sources(value))))
        return self._per_row[value]

    def _cost(self, value: ir.Value) -> float:
        """The fewest numbers that a row must fetch to have it."""
        if not self.dependencies.is_own(value):
            return 0
        if value not in self._costs:
            cost, node = self._own_cost(value), value.producer()
            if node is not None and not node.domain and node.op_type in _CHEAP:
                cost = min(cost, sum(map(self._cost, inputs_of(node))))
            self._costs[value] = cost
        return self._costs[value]

    def _own_cost(self, value: ir.Value) -> float:
        """One that can be fetched, and has no axis for the rows, is the same for all of them."""
        if not self._fetcher.can_fetch(value):
            return math.inf
        return 0 if self.facts.row_axis(value) is None else self.facts.row_size(value)

    def _with_own_rows(self, value: ir.Value, copies: dict[ir.Value, ir.Value]) -> ir.Value:
        """Both sides may need what follows from the number of rows alone, and each has its own number."""
        if value not in copies and self.dependencies.of(value) == {ROWS}:
            copies |= self._copy(value, [self._with_own_rows(each, copies) for each in sources(value)])
        return copies.get(value, value)

    def _copy(self, value: ir.Value, inputs: list[ir.Value]) -> dict[ir.Value, ir.Value]:
        """Its node once more, on other inputs. Returns the copy of each output."""
        node, given = value.producer(), iter(inputs)
        has_body = node is not None and any(each.type == ir.AttributeType.GRAPH for each in node.attributes.values())
        if node is None or has_body or function_kind(node):
            features = ", ".join(map(repr, sorted(self.dependencies.features(value)))) or "the number of rows"
            raise ExportError(
                f"the value {value.name!r}, which comes from {features}, has no axis for the rows and cannot be "
                "worked out again for each; leave such a feature to the requests' rows"
            )
        operands = [each and next(given) for each in node.inputs]
        copy = ir.Node(node.domain, node.op_type, operands, node.attributes.values(), num_outputs=len(node.outputs))
        self._graph.append(copy)
        return dict(zip(node.outputs, copy.outputs, strict=True))

    def _pick_lists(self, parts: ListParts) -> ir.Value:
        """The offsets or the values of a list in which each row has its entry's bag."""
        op, picks, (offsets, values) = self._op, self._fetcher.picks, self._fetcher.all_entries(parts)
        starts, ends = op("Gather", offsets, picks), op("Gather", offsets, op("Add", picks, 1))
        lengths = op("Sub", ends, starts)
        if values is None:
            return op("Concat", [0], op("CumSum", lengths, 0), axis=0)
        longest = op("ReduceMax", lengths, keepdims=0)
        places = op("Add", op("Unsqueeze", starts, [1]), op("Range", 0, longest, 1))
        is_inside = op("Less", places, op("Unsqueeze", ends, [1]))
        return op("Gather", values, op("Compress", op("Reshape", places, [-1]), op("Reshape", is_inside, [-1])))
