"""What is known of each tensor of a graph without running it, and how one operator's results follow from that."""

import math
from collections.abc import Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from rawserve.artifact.dataflow.flows import GARBAGE, NAN, SAFE, TRUE, Flow, filled, mixed, scattered
from rawserve.artifact.dataflow.missing import operand_states
from rawserve.artifact.dataflow.moves import KEEPING, Array, move
from rawserve.artifact.graph_view import Attributes, GraphNode, Tensor
from rawserve.artifact.onnx_fields import DataType

MAX_KEYS = 20_000
"""How many of a vocabulary's keys are read, where a sample of them will do."""
MAX_CELLS = 2**14
"""A wider input, such as an image, is followed as a whole."""
_FLOATS = (DataType.FLOAT, DataType.DOUBLE, DataType.FLOAT16, DataType.BFLOAT16)
_ELEMENTWISE = {"Abs", "Add", "And", "Ceil", "Clip", "Div", "Equal", "Exp", "Floor", "Greater", "GreaterOrEqual"}
_ELEMENTWISE |= {"Imputer", "IsInf", "IsNaN", "LabelEncoder", "Less", "LessOrEqual", "Log", "Max", "Min", "Mod", "Mul"}
_ELEMENTWISE |= {"Neg", "Not", "Or", "Pow", "Round", "Scaler", "Sqrt", "Sub", "Where"}


class Constant(NamedTuple):
    """A tensor that follows from no input. `stored` holds its values, or those that it was picked from."""

    shape: tuple[int, ...] | None = None
    stored: Tensor | None = None
    computed: Array | None = None

    def array(self) -> Array | None:
        if self.computed is not None or self.stored is None or self.shape is None:
            return self.computed
        if (size := math.prod(self.shape)) > MAX_CELLS or len(values := self.stored.values(size)) != size:
            return None
        return np.array(values).reshape(self.shape)

    def keys(self) -> list[Any]:
        if self.computed is not None:
            return list(self.computed.ravel().tolist())
        return self.stored.values(MAX_KEYS) if self.stored else []


class Known(NamedTuple):
    """What is known of a tensor. One that is `picked_from` a constant may have been so by an input.

    A mask that `is_below` holds for every negative value, and one that `marks` some keys holds for just those.
    The tensor is negative wherever the flow `keeps_sign` is. `offsets` were just added to its columns.
    Indices that `find_nan` of some cells are the places at which those are NaN.
    """

    flow: Flow | None = None
    constant: Constant | None = None
    picked_from: Constant | None = None
    marks: tuple[Any, ...] = ()
    is_below: bool = False
    keeps_sign: Flow | None = None
    offsets: frozenset[float] = frozenset()
    find_nan: Array | None = None

    def array(self) -> Array | None:
        return self.constant.array() if self.constant else None


def read_constant(attributes: Attributes) -> Constant:
    if tensor := attributes.tensor("value"):
        return Constant(tensor.shape, tensor)
    name = next(iter(attributes.spans), "")
    values = np.array(list(attributes.each(name)))
    array = values.reshape(()) if values.size == 1 and not name.endswith("s") else values
    return Constant(array.shape, computed=array) if values.size else Constant()


def after_move(node: GraphNode, inputs: list[Known]) -> list[Known]:
    results = _moved(node, inputs)
    if node.operator not in KEEPING or node.operator == "Concat" or not (flow := results[0].flow):
        return results
    if node.operator == "Cast" and (to := node.attributes.one("to")) not in _FLOATS:
        flow = (flow.changed() if to == DataType.BOOL else flow).turned({NAN: GARBAGE})
    return [inputs[0]._replace(flow=flow, picked_from=results[0].picked_from, is_below=False)]


def _moved(node: GraphNode, inputs: list[Known]) -> list[Known]:
    operator, count = node.operator, len(inputs) if node.operator == "Concat" else 1
    data, others = inputs[:count], [] if operator == "CastLike" else inputs[count:]
    flows, chosen_by = [each.flow for each in data if each.flow], [each.flow for each in others if each.flow]
    more = [each.array() for each in others]

    def apply(arrays: Sequence[Array]) -> list[Array] | None:
        return move(operator, node.attributes, arrays, more, len(node.outputs))

    if all(each.constant for each in inputs[: count + len(others)]):
        if operator in ("Cast", "CastLike", "Identity"):
            return data
        arrays = [array for each in data if (array := each.array()) is not None]
        results = apply(arrays) if len(arrays) == count else None
        unknown = Known(constant=Constant(stored=data[0].constant.stored if data[0].constant else None))
        return [Known(constant=Constant(each.shape, computed=each)) for each in results] if results else [unknown]
    if len(flows) == count and all(flow.is_laid_out for flow in flows):
        cells, shifts, if_nan = (apply(arrays) for arrays in zip(*(flow[:3] for flow in flows), strict=True))
        # A move along the first axis, or one that takes it away, mixes the rows.
        if cells and shifts and if_nan and all(each.shape[:1] == (1,) for each in cells):
            return [Known(Flow(*arrays, is_laid_out=True)) for arrays in zip(cells, shifts, if_nan, strict=True)]
    # A loop over the rows, as for an EmbeddingBag, takes each of its slices in turn.
    is_by_rows = operator == "Slice" and len(more) > 2 and more[0] is None and more[2] is not None and not more[2].any()
    flow = scattered(flows) if operator in KEEPING or is_by_rows else scattered(flows).picked()
    if chosen_by:
        flow = scattered([flow, mixed(chosen_by)])
    if operator == "Reshape" and len(flow.cells) <= 1 and (shape := more[0] if more else None) is not None:
        batch, *sizes = shape.tolist() or [1]
        if batch == -1 and min(sizes, default=1) > 0 and math.prod(sizes) <= MAX_CELLS:
            flow = filled((1, *sizes), *flow.cells.tolist(), *flow.shifts.tolist(), *flow.if_nan.tolist())
    picked_from = data[0].constant or data[0].picked_from
    return [Known(flow if flow.cells.size else None, picked_from=picked_from)]


def after_arithmetic(node: GraphNode, inputs: list[Known]) -> Known:
    if node.operator == "ScatterND" and inputs[0].flow and inputs[1].find_nan is not None:  # `x[x.isnan()] = 0`
        filled_in = inputs[0].flow.with_state(SAFE, inputs[1].find_nan).changed()
        return Known(scattered([filled_in, *(each.flow for each in inputs[1:] if each.flow)]))
    flow = _computed(node, inputs)
    if gives_nan(node, inputs) and inputs[0].flow:
        flow = flow.with_state(NAN, inputs[0].flow.cells)
    added = (each.array() for each in inputs if node.operator == "Add")
    return Known(
        flow,
        marks=_marked_keys(node, inputs),
        find_nan=inputs[0].flow.cells_that_are(TRUE) if node.operator == "NonZero" and inputs[0].flow else None,
        is_below=_is_below(node, inputs),
        keeps_sign=_keeps_sign(node, inputs),
        offsets=frozenset(offset for array in added if array is not None for offset in array.ravel().tolist()),
    )


def _computed(node: GraphNode, inputs: list[Known]) -> Flow:
    operator, flows = node.operator, operand_states(node, [each.flow for each in inputs])
    first = flows[0]
    if operator not in _ELEMENTWISE or not all(np.array_equal(flow.cells, first.cells) for flow in flows):
        return scattered(flows).changed()
    result = first.changed()._replace(if_nan=np.max([flow.if_nan for flow in flows], axis=0))
    if operator == "Imputer" or (operator == "Where" and inputs[1].constant and inputs[0].marks):
        return result._replace(shifts=flows[-1].shifts) if inputs[-1].flow else result
    arrays = [each.array() for each, name in zip(inputs, node.inputs, strict=True) if name and not each.flow]
    shapes = [array.shape for array in arrays if array is not None and array.size > 1]
    is_aligned = not shapes or (first.is_laid_out and all(_spreads_over(shape, first.cells.shape) for shape in shapes))
    if not is_aligned or any(array is None for array in arrays):
        return scattered([result])
    if len(arrays) == 1 and arrays[0] is not None and (operator == "Add" or (operator == "Sub" and inputs[0].flow)):
        shift = arrays[0].astype(float) if shapes else float(arrays[0].item())
        is_laid_out = first.is_laid_out and arrays[0].ndim <= first.cells.ndim
        return result._replace(shifts=first.shifts + (shift if operator == "Add" else -shift), is_laid_out=is_laid_out)
    return result


def _marked_keys(node: GraphNode, inputs: list[Known]) -> tuple[Any, ...]:
    """Those for which this node's result is true. skl2onnx's imputer finds strings with a `LabelEncoder`."""
    if node.operator == "IsNaN":
        return (math.nan,)
    if not (inputs[0].flow and inputs[0].flow.intact) or inputs[0].flow.shifts.any():
        return ()
    if node.operator == "Equal" and (key := inputs[1].array()) is not None and key.size == 1:
        return (key.item(),)
    attributes = node.attributes
    if node.operator == "LabelEncoder" and attributes.one("default_int64") == 0 != attributes.one("values_int64s", 0):
        keys = tuple(islice(attributes.each("keys_strings"), 2))
        return keys if len(keys) == 1 else ()
    return ()


def replaced_keys(node: GraphNode, inputs: list[Known]) -> list[Any]:
    """The values other than NaN for which this node, as an imputer, gives a constant."""
    keys = inputs[0].marks if node.operator == "Where" and inputs[1].constant else ()
    if node.operator == "Imputer":
        is_integer = "imputed_value_int64s" in node.attributes.spans
        keys = (node.attributes.one("replaced_value_int64" if is_integer else "replaced_value_float", 0),)
    return [key for key in keys if key == key]


def gives_nan(node: GraphNode, inputs: list[Known]) -> bool:
    """Whether it chooses a constant NaN for some values, as a wrapped file does for `unknown_row: nan`."""
    chosen = inputs[1].array() if node.operator == "Where" else None
    return chosen is not None and chosen.dtype.kind == "f" and bool(np.isnan(chosen).all())


def _is_positive(value: Known) -> bool:
    return (array := value.array()) is not None and array.dtype.kind in "iuf" and bool((array > 0).all())


def _is_below(node: GraphNode, inputs: list[Known]) -> bool:
    return node.operator in ("Less", "LessOrEqual") and _is_positive(inputs[1])


def _keeps_sign(node: GraphNode, inputs: list[Known]) -> Flow | None:
    """Scaling leaves a negative index negative, and so do the usual guards against one past a table's end."""
    operator, (first, *rest) = node.operator, inputs
    if operator == "Where":
        is_own = first.flow and rest[0].flow and first.flow.listed == rest[0].flow.listed
        return rest[0].flow if first.is_below and is_own else None
    if operator == "Mul" and _is_positive(first):
        first, rest = rest[0], [first]
    has_no_floor = operator == "Clip" and len(rest) == 2 and not (rest[0].constant or rest[0].flow)
    is_scaling = operator == "Floor" or (operator in ("Mul", "Div") and _is_positive(rest[0]))
    return first.keeps_sign or first.flow if operator == "Min" or has_no_floor or is_scaling else None


def _spreads_over(small: tuple[int, ...], large: tuple[int, ...]) -> bool:
    """Whether broadcasting leaves the larger shape as it is."""
    return len(small) <= len(large) and all(
        one in (1, other) for one, other in zip(small[::-1], large[::-1], strict=False)
    )
