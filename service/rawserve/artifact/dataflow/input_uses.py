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
from typing import Any

import numpy as np

from rawserve.artifact.dataflow.flows import GARBAGE, NAN, SAFE, Flow, mixed, scattered
from rawserve.artifact.dataflow.missing import lacks_indicators, routes_nan
from rawserve.artifact.dataflow.moves import KEEPING, PICKING
from rawserve.artifact.dataflow.propagation import (
    MAX_CELLS,
    MAX_KEYS,
    Constant,
    Known,
    after_arithmetic,
    after_move,
    gives_nan,
    read_constant,
    replaced_keys,
)
from rawserve.artifact.dataflow.tables import TableRead, index_ranges, table_reads
from rawserve.artifact.graph_view import SHAPE_ONLY, Graph, GraphNode, ModelView, Tensor
from rawserve.artifact.manifest import FUNCTION_DOMAIN
from rawserve.artifact.repairs.guards import GUARD_PREFIX

_NO_VALUES = {"RandomNormalLike", "RandomUniformLike", *SHAPE_ONLY}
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
_NEIGHBOUR_IMPUTER = "knn_imputer_column"
"""skl2onnx's function for a `KNNImputer`, which fills gaps by scattering rather than by a mask."""

NodeKey = tuple[str, str]
"""An operator and a name, which is how ONNX Runtime says that a node failed."""


@dataclass
class Use:
    """What becomes of one cell.

    Attributes:
        low, high: A value between them lies inside every table that it indexes.
        is_field: Whether they keep it out of another cell's part of a shared table.
        keys: Lists of values that it is looked up among or compared with.
        choices: A list outside which the graph fails, or answers where scikit-learn would not.
        imputed: Values that the graph replaces before it looks them up.
        gap: The value that the graph takes for a missing one.
        vocabulary: The keys of the `Lookup` that gets it.
        masks_minus_one: Whether the graph tells -1 from real indices, as it must where lists are padded with it.
        takes_nan: Whether the graph fills NaN, routes it in trees, or never lets it reach an output.
        may_become_nan: Whether the graph itself turns some of its values into NaN.
        is_lowered, is_read_as_sent: Whether some node lowers its case, and whether any other reads it.
        lookups: The nodes that fail on a value which they lack, and whose values it has a part in.
        scaling: The shift and the scale that were passed over, in a search `past_scaling`.
    """

    low: float = -math.inf
    high: float = math.inf
    is_field: bool = False
    keys: list[list[Any]] = field(default_factory=list)
    choices: list[Any] | None = None
    imputed: list[Any] = field(default_factory=list)
    gap: Any = None
    vocabulary: Tensor | None = None
    masks_minus_one: bool = False
    takes_nan: bool = True
    may_become_nan: bool = False
    is_lowered: bool = False
    is_read_as_sent: bool = False
    lookups: set[NodeKey] = field(default_factory=set)
    scaling: tuple[float, float] | None = None


_Scope = MutableMapping[str, Known]


def find_uses(
    model: ModelView, row_shapes: Mapping[str, Sequence[int]], past_scaling: bool = False
) -> dict[str, list[Use]]:
    """For each input, the use of each of a row's cells in order, or one use for all of them.

    `row_shapes` are the inputs' shapes past their first axis, where -1 is a free size. With `past_scaling`, a cell's
    first `(value - shift) / scale` counts as the value itself, so that the use is that of the scaled value.
    """
    scope, by_input, uses = {}, {}, list[Use]()
    for name, shape in row_shapes.items():
        is_laid_out = min(shape, default=1) > 0 and math.prod(shape) <= MAX_CELLS
        sizes = (1, *shape) if is_laid_out else (1,)
        cells = len(uses) + np.arange(math.prod(sizes)).reshape(sizes)
        scope[name] = Known(Flow(cells, np.zeros(sizes), np.full(sizes, NAN), is_laid_out))
        by_input[name] = [Use() for _ in range(cells.size)]
        uses += by_input[name]
    _Tracer(model, uses, past_scaling).trace(scope)
    return by_input


class _Tracer:
    """Passes over the nodes once, and notes in each cell's use what happens to it."""

    def __init__(self, model: ModelView, uses: list[Use], past_scaling: bool) -> None:
        self._model, self._uses, self._past_scaling = model, uses, past_scaling
        self._reads: list[TableRead] = []

    def trace(self, inputs: _Scope) -> None:
        for output in self._follow(self._model.graph, inputs):
            for cell in output.flow.cells_that_are(NAN, GARBAGE).tolist() if output.flow else ():
                self._uses[cell].takes_nan = False
            for use in self._as_sent(output.flow):
                use.is_read_as_sent = True
        for cell, low, high, is_field in index_ranges(self._reads):
            use = self._uses[cell]
            use.low, use.high, use.is_field = max(use.low, low), min(use.high, high), use.is_field or is_field
        for use in self._uses:
            use.low -= use.masks_minus_one and use.low == 0
            use.choices = use.choices and [key for key in (*use.choices, *use.imputed) if key == key]
            numbers = [key for key in use.imputed if not isinstance(key, str)]
            use.low, use.high = min([use.low, *numbers]), max([use.high, *numbers])

    def _all_in(self, flow: Flow | None) -> list[Use]:
        return [self._uses[cell] for cell in flow.listed] if flow else []

    def _as_sent(self, flow: Flow | None) -> list[Use]:
        """Of the cells that are in it unchanged."""
        return [self._uses[cell] for cell, shift in flow.intact if not shift] if flow else []

    def _follow(self, graph: Graph, scope: _Scope) -> list[Known]:
        """Returns what is known of the graph's outputs."""
        for tensor in graph.initializers:
            scope[tensor.name] = Known(constant=Constant(tensor.shape, tensor))
        for node in graph.nodes:
            results = self._node(node, [scope.get(name, Known()) for name in node.inputs], scope)
            scope.update(zip(node.outputs, results * len(node.outputs), strict=False))
            scope.pop("", None)
        return [scope.get(name, Known()) for name in graph.outputs]

    def _node(self, node: GraphNode, inputs: list[Known], scope: _Scope) -> list[Known]:
        """One result stands for all of them."""
        operator, flows = node.operator, [each.flow for each in inputs if each.flow]
        if operator == "Constant":
            return [Known(constant=read_constant(node.attributes))]
        if operator in _NO_VALUES or (operator == "Tokenizer" and node.name.startswith(GUARD_PREFIX)):
            return [Known()]
        if operator == _NEIGHBOUR_IMPUTER:
            return [Known(mixed(flows).turned({GARBAGE: SAFE}))]
        if (node.domain, operator.rstrip("_0123456789")) == (FUNCTION_DOMAIN, "Lookup"):
            return self._look_up(node, inputs)
        if node.domain != FUNCTION_DOMAIN and (body := self._model.function_body(node)):
            return self._follow(body, dict(zip(body.inputs, inputs, strict=False)))
        if node.subgraphs:
            return self._control_flow(node, inputs, scope)
        if self._past_scaling and operator == "Div" and (scaled := self._pass_scaling(*inputs)):
            return [Known(scaled)]
        if flows:
            self._note_reads(node, inputs)
            self._note_keys(node, inputs)
            self._note_mask(operator, inputs)
        if operator in KEEPING or operator in PICKING:
            return after_move(node, inputs)
        if not flows:
            is_constant = all(each.constant for each, name in zip(inputs, node.inputs, strict=True) if name)
            shape = inputs[0].constant.shape if operator == "DequantizeLinear" and inputs[0].constant else None
            return [Known(constant=Constant(shape) if is_constant else None)]
        if routes_nan(node, self._model.is_from_scikit_learn):
            return [Known(mixed(flow.turned({NAN: SAFE}) for flow in flows))]
        if lacks_indicators(node, inputs[0].flow):
            return [Known(mixed(flows).turned({SAFE: GARBAGE}))]
        result = after_arithmetic(node, inputs)
        self._note_arithmetic(node, inputs, result)
        return [result]

    def _pass_scaling(self, value: Known, divisor: Known) -> Flow | None:
        flow, scale = value.flow, divisor.array()
        if not flow or scale is None or scale.size != 1 or np.isnan(flow.shifts).any():
            return None
        if any(use.scaling for use in self._all_in(flow)):
            return None
        for cell, shift in flow.intact:
            self._uses[cell].scaling = (-shift, float(scale.item()))
        return flow._replace(shifts=np.zeros(flow.shifts.shape))

    def _look_up(self, node: GraphNode, inputs: list[Known]) -> list[Known]:
        for value, number in zip(inputs, node.attributes.each("vocabularies"), strict=False):
            for use in self._as_sent(value.flow):
                use.vocabulary, use.is_read_as_sent = node.attributes.tensor(f"keys_{number}"), True
        return [Known(each.flow and each.flow.changed().turned({NAN: SAFE})) for each in inputs]

    def _control_flow(self, node: GraphNode, inputs: list[Known], scope: _Scope) -> list[Known]:
        flows = [each.flow for each in inputs if each.flow]
        if node.operator == "Scan" and node.attributes.one("num_scan_inputs") == len(inputs):
            # It has no state, so its body gets each row as it is.
            (body,) = node.subgraphs
            rows = {name: Known(_one_row(each.flow)) for name, each in zip(body.inputs, inputs, strict=True)}
            return [Known(each.flow and scattered([each.flow])) for each in self._follow(body, ChainMap(rows, scope))]
        for inner in node.subgraphs:
            flows += [each.flow for each in self._follow(inner, ChainMap({}, scope)) if each.flow]
        return [Known(scattered(flows) if node.operator == "If" and len(node.outputs) == 1 else mixed(flows))]

    def _note_reads(self, node: GraphNode, inputs: list[Known]) -> None:
        self._reads += (reads := table_reads(node, inputs))
        looked_up: list[Flow | None] = [read.indices for read in reads]
        if node.operator in ("OneHotEncoder", "Tokenizer"):
            looked_up.append(inputs[0].flow)
        for flow in looked_up:
            for use in self._all_in(flow):
                use.lookups.add((node.operator, node.name))

    def _note_mask(self, operator: str, inputs: list[Known]) -> None:
        if not (compare := _COMPARISONS.get(operator)) or not inputs[0].flow:
            return
        if (limit := inputs[1].array()) is None or limit.size != 1 or limit.dtype.kind not in "if":
            return
        if compare(-1, limit) != compare(0, limit) == compare(1, limit):
            for use in self._as_sent(inputs[0].flow):
                use.masks_minus_one = True

    def _note_keys(self, node: GraphNode, inputs: list[Known]) -> None:
        attributes, is_closed = node.attributes, self._is_closed(node)
        most = None if is_closed else MAX_KEYS
        if node.operator in _COMPARISONS:
            sources = [(one, other.constant or other.picked_from) for one, other in (inputs, inputs[::-1])]
            found = [(value, source.keys()) for value, source in sources if value.flow and source]
        elif tensor := attributes.tensor("keys_tensor"):
            found = [(inputs[0], tensor.values(most))]
        else:
            found = [(inputs[0], list(islice(attributes.each(name), most))) for name in _KEY_ATTRIBUTES]
        for value, keys in found:
            for use in self._all_in(value.flow) if keys else ():
                use.keys.append(keys)
            for use in self._as_sent(value.flow) if keys else ():
                if is_closed:
                    use.choices = keys
                if use.gap is None and node.operator != "TfIdfVectorizer":
                    use.gap = next((gap for gap in ("", "nan") if gap in keys), None)

    def _is_closed(self, node: GraphNode) -> bool:
        """skl2onnx gives an `OrdinalEncoder` that refuses unknown values no default, and ONNX's own is -1."""
        stored = node.attributes.spans
        if self._model.is_from_scikit_learn and node.operator == "LabelEncoder" and "values_int64s" in stored:
            return "default_int64" not in stored
        return not node.attributes.one("zeros", 1)

    def _note_arithmetic(self, node: GraphNode, inputs: list[Known], result: Known) -> None:
        is_lowering = node.operator == "StringNormalizer" and node.attributes.one("case_change_action") == "LOWER"
        for use in (use for each in inputs for use in self._as_sent(each.flow)):
            use.is_lowered |= is_lowering
            use.is_read_as_sent |= not is_lowering
        if keys := replaced_keys(node, inputs):
            for use in self._as_sent(result.flow):
                use.imputed += keys
                if "imputed_value_int64s" in node.attributes.spans:
                    (use.gap,) = keys
        if gives_nan(node, inputs):
            for use in self._all_in(inputs[0].flow):
                use.may_become_nan = True


def _one_row(flow: Flow | None) -> Flow | None:
    """What a `Scan` gives its body. Only a row that keeps a first axis of 1 is laid out as a batch is."""
    if flow is None:
        return None
    return flow.at(0, 0) if flow.is_laid_out and flow.cells.shape[:2] == (1, 1) else scattered([flow])
