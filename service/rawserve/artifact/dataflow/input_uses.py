"""What a graph does with each value of its inputs: the tables that it indexes, the keys that it meets, and NaN's fate.

The graph is read, and not run. A run cannot show these: ONNX Runtime counts a negative index from a table's end, and
a comparison or a ReLU makes an ordinary number of NaN.
"""

import math
from collections import ChainMap
from collections.abc import Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from operator import eq, ge, gt, le, lt
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rawserve.artifact.dataflow.flows import Flow, mixed, scattered
from rawserve.artifact.dataflow.moves import KEEPING, PICKING
from rawserve.artifact.dataflow.propagation import (
    MOST_CELLS,
    MOST_KEYS,
    Constant,
    Known,
    after_arithmetic,
    after_move,
    capped,
    is_below,
    read_constant,
)
from rawserve.artifact.graph_view import Attributes, Graph, function_body, functions, main_graph
from rawserve.artifact.manifest import FUNCTION_DOMAIN
from rawserve.artifact.protobuf import GraphNode, Message, open_model

_MODEL_DOMAIN, _PRODUCER = 4, 2
_SHAPE_ONLY = {"RandomNormalLike", "RandomUniformLike", "Shape", "Size"}
_COMPARISONS = {"Equal": eq, "Greater": gt, "GreaterOrEqual": ge, "Less": lt, "LessOrEqual": le}
_KEY_ATTRIBUTES = (
    "keys_strings",
    "keys_int64s",
    "keys_floats",
    "cats_strings",
    "cats_int64s",
    "pool_strings",
    "pool_int64s",
)


@dataclass
class Use:
    """What becomes of one cell.

    A value from `low` to `high` lies inside every table that it indexes. `keys` are lists of values that it is looked
    up among, and `choices` is one outside which the graph fails. `gap` is the value that the graph fills in.
    A graph that `masks_minus_one` tells -1 from real indices, as it must where lists are padded with it.
    """

    low: float = -math.inf
    high: float = math.inf
    keys: list[list[Any]] = field(default_factory=list)
    choices: list[Any] | None = None
    gap: Any = None
    masks_minus_one: bool = False
    is_tested_for_nan: bool = False
    reaches_output: bool = False

    @property
    def takes_nan(self) -> bool:
        """Trees that know where NaN goes, and steps that fill it, keep a cell from reaching an output."""
        return self.is_tested_for_nan or not (self.reaches_output or self.low > -math.inf)


class InputUses(NamedTuple):
    """For each input, the use of each of a row's cells in order, or one use for all of them."""

    by_input: dict[str, list[Use]]
    is_from_scikit_learn: bool


_Scope = MutableMapping[str, Known]


def find_uses(path: Path, row_shapes: Mapping[str, Sequence[int]]) -> InputUses:
    """Follows the inputs that have these shapes past their first axis, where -1 is a free size."""
    with open_model(path) as model:
        tracer, scope, by_input = _Tracer(model), {}, {}
        for name, shape in row_shapes.items():
            is_laid_out = min(shape, default=1) > 0 and math.prod(shape) <= MOST_CELLS
            sizes = (1, *shape) if is_laid_out else (1,)
            cells = len(tracer.uses) + np.arange(math.prod(sizes)).reshape(sizes)
            scope[name] = Known(Flow(cells, np.zeros(sizes), is_laid_out))
            by_input[name] = [Use() for _ in range(cells.size)]
            tracer.uses += by_input[name]
        for output in tracer.follow(main_graph(model), scope):
            for use in tracer.uses_in(output):
                use.reaches_output = True
    for use in tracer.uses:
        use.low -= use.masks_minus_one and use.low == 0
    return InputUses(by_input, tracer.is_from_scikit_learn)


class _Tracer:
    """Passes over the nodes once, and notes in `uses` what happens to each cell."""

    def __init__(self, model: Message) -> None:
        self.uses: list[Use] = []
        self._functions = functions(model)
        # A wrapped file has us as its producer, and keeps the domain that skl2onnx gave it.
        origin = model.strings(_PRODUCER), model.strings(_MODEL_DOMAIN)
        self.is_from_scikit_learn = origin[0] == ["skl2onnx"] or origin == (["rawmodel"], ["ai.onnx"])

    def uses_in(self, value: Known) -> list[Use]:
        return [self.uses[cell] for cell in value.flow.listed] if value.flow else []

    def follow(self, graph: Graph, scope: _Scope) -> list[Known]:
        """Returns what is known of the graph's outputs."""
        for tensor in graph.initializers:
            scope[tensor.name] = Known(constant=Constant(tensor.shape, tensor))
        for node in graph.nodes:
            inputs = [scope.get(name, Known()) for name in node.inputs]
            results = self._node(node, Attributes(node), inputs, scope)
            scope.update(zip(node.outputs, results * len(node.outputs), strict=False))
            scope.pop("", None)
        return [scope.get(name, Known()) for name in graph.outputs]

    def _node(self, node: GraphNode, attributes: Attributes, inputs: list[Known], scope: _Scope) -> list[Known]:
        """One result stands for all of them."""
        operator, flows = node.operator, [each.flow for each in inputs if each.flow]
        if operator == "Constant":
            return [Known(constant=read_constant(attributes))]
        if operator in _SHAPE_ONLY:
            return [Known()]
        if node.domain != FUNCTION_DOMAIN and (function := self._functions.get((node.domain, operator))):
            body = function_body(function)
            return self.follow(body, dict(zip(body.inputs, inputs, strict=False)))
        if operator in ("If", "Loop", "Scan", "SequenceMap"):
            for inner in filter(None, map(attributes.graph, ("body", "then_branch", "else_branch"))):
                flows += [each.flow for each in self.follow(inner, ChainMap({}, scope)) if each.flow]
            return [Known(scattered(flows) if operator == "If" and len(node.outputs) == 1 else mixed(flows))]
        if flows:
            self._note_indices(node, attributes, inputs)
            self._note_keys(operator, attributes, inputs)
            self._note_mask(operator, inputs)
        if operator in KEEPING or operator in PICKING:
            return after_move(node, attributes, inputs)
        if not flows:
            is_constant = all(each.constant for each, name in zip(inputs, node.inputs, strict=True) if name)
            shape = inputs[0].constant.shape if operator == "DequantizeLinear" and inputs[0].constant else None
            return [Known(constant=Constant(shape) if is_constant else None)]
        if operator == "IsNaN" or (operator == "Equal" and node.inputs[0] == node.inputs[1]):
            for use in self.uses_in(inputs[0]):
                use.is_tested_for_nan = True
            return [Known(marks_nan=operator == "IsNaN")]
        if operator.startswith("TreeEnsemble") and self._routes_nan(attributes):
            return [Known()]
        flow = after_arithmetic(operator, attributes, inputs, flows)
        return [Known(flow, is_below=is_below(operator, inputs), capped=capped(operator, inputs))]

    def _routes_nan(self, attributes: Attributes) -> bool:
        """skl2onnx drops the way that each split sends NaN. XGBoost's may all send it right, and lack hit rates."""
        if any(attributes.each("nodes_missing_value_tracks_true")):
            return True
        is_forgetful = self.is_from_scikit_learn and "nodes_hitrates" in attributes.spans
        return "nodes_missing_value_tracks_true" in attributes.spans and not is_forgetful

    def _note_indices(self, node: GraphNode, attributes: Attributes, inputs: list[Known]) -> None:
        reads = _table_reads(node, attributes, inputs)
        if reads and node.operator == "Gather":
            reads.append((inputs[1].capped, math.inf))
        for indices, rows in reads:
            for cell, shift in indices.intact if indices else ():
                use = self.uses[cell]
                use.low, use.high = max(use.low, -shift), min(use.high, rows - 1 - shift)

    def _note_mask(self, operator: str, inputs: list[Known]) -> None:
        if not (compare := _COMPARISONS.get(operator)) or not inputs[0].flow:
            return
        if (limit := inputs[1].array()) is None or limit.size != 1 or limit.dtype.kind not in "if":
            return
        if compare(-1, limit) != compare(0, limit) == compare(1, limit):
            for cell, shift in inputs[0].flow.intact:
                self.uses[cell].masks_minus_one |= not shift

    def _note_keys(self, operator: str, attributes: Attributes, inputs: list[Known]) -> None:
        if operator in _COMPARISONS:
            sources = [(one, other.constant or other.picked_from) for one, other in (inputs, inputs[::-1])]
            found = [(value, source.keys()) for value, source in sources if value.flow and source]
        elif tensor := attributes.tensor("keys_tensor"):
            found = [(inputs[0], tensor.values(MOST_KEYS))]
        else:
            found = [(inputs[0], list(islice(attributes.each(name), MOST_KEYS))) for name in _KEY_ATTRIBUTES]
        # skl2onnx gives an `OrdinalEncoder` that refuses unknown values no default, and ONNX's own is -1.
        is_ordinal = self.is_from_scikit_learn and operator == "LabelEncoder" and "values_int64s" in attributes.spans
        is_closed = "default_int64" not in attributes.spans if is_ordinal else not attributes.one("zeros", 1)
        for value, keys in found:
            for use in self.uses_in(value) if keys else ():
                use.keys.append(keys)
            for cell, shift in value.flow.intact if value.flow and keys else ():
                use = self.uses[cell]
                if is_closed and not shift and len(keys) < MOST_KEYS:
                    use.choices = keys
                if use.gap is None and operator != "TfIdfVectorizer":
                    use.gap = next((gap for gap in ("", "nan") if gap in keys), None)
        if operator == "Imputer" and "imputed_value_int64s" in attributes.spans:
            for use in self.uses_in(inputs[0]):
                use.gap = attributes.one("replaced_value_int64", 0)


def _table_reads(node: GraphNode, attributes: Attributes, inputs: list[Known]) -> list[tuple[Flow | None, float]]:
    """The indices that this node reads a constant table at, each with that table's number of rows."""

    def rows(table: Known, axis: int) -> float:
        return table.constant.shape[axis] if table.constant and table.constant.shape else math.inf

    operator, (first, *rest) = node.operator, inputs
    if operator == "OneHot":  # Past its depth it gives zeros, as TensorFlow does.
        return [(first.flow, math.inf)]
    if operator == "EmbedLayerNormalization":
        return [(first.flow, rows(inputs[2], 0)), (inputs[1].flow, rows(inputs[4], 0) if inputs[4:] else math.inf)]
    if first.constant is None:
        return []
    if operator in ("Gather", "GatherElements", "GatherBlockQuantized"):
        return [(rest[0].flow, rows(first, attributes.one("axis", attributes.one("gather_axis", 0))))]
    if operator == "ArrayFeatureExtractor":
        return [(rest[0].flow, rows(first, -1))]
    if operator == "GatherND" and (flow := rest[0].flow) and not attributes.one("batch_dims"):
        if not flow.is_laid_out:
            return [(flow, max(first.constant.shape or [math.inf]))]
        axes = range(flow.cells.shape[-1])
        return [(Flow(flow.cells[..., axis], flow.shifts[..., axis], False), rows(first, axis)) for axis in axes]
    if node.domain == FUNCTION_DOMAIN and operator.startswith("Pool") and (firsts := [*attributes.each("firsts")]):
        step = len(rest[1:]) // len(firsts)
        return [(each.flow, rows(first, 0) - start) for each, start in zip(rest[2::step], firsts, strict=False)]
    return []
