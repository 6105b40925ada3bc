"""What is known of each tensor of a graph without running it, and how one operator's results follow from that."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from rawserve.artifact.dataflow.flows import Flow, filled, mixed, scattered
from rawserve.artifact.dataflow.moves import KEEPING, Array, move
from rawserve.artifact.graph_view import Attributes, Tensor
from rawserve.artifact.protobuf import GraphNode

MOST_KEYS = 20_000
_BOOL = 9
MOST_CELLS = 2**14
"""A wider input, such as an image, is followed as a whole."""
_ELEMENTWISE = {"Abs", "Add", "Clip", "Div", "Exp", "Imputer", "LabelEncoder", "Log", "Mod", "Mul", "Neg", "Pow"}
_ELEMENTWISE |= {"Scaler", "Sqrt", "Sub", "Where"}


class Constant(NamedTuple):
    """A tensor that follows from no input. `stored` holds its values, or those that it was picked from."""

    shape: tuple[int, ...] | None = None
    stored: Tensor | None = None
    computed: Array | None = None

    def array(self) -> Array | None:
        if self.computed is not None or self.stored is None or self.shape is None:
            return self.computed
        if (size := math.prod(self.shape)) > MOST_CELLS or len(values := self.stored.values(size)) != size:
            return None
        return np.array(values).reshape(self.shape)

    def keys(self) -> list[Any]:
        if self.computed is not None:
            return list(self.computed.ravel().tolist())
        return self.stored.values(MOST_KEYS) if self.stored else []


class Known(NamedTuple):
    """What is known of a tensor. One that is `picked_from` a constant may have been so by an input.

    A mask that `is_below` holds for every negative value. In a tensor that is `capped`, that flow's stay as they are.
    """

    flow: Flow | None = None
    constant: Constant | None = None
    picked_from: Constant | None = None
    marks_nan: bool = False
    is_below: bool = False
    capped: Flow | None = None

    def array(self) -> Array | None:
        return self.constant.array() if self.constant else None


def read_constant(attributes: Attributes) -> Constant:
    if tensor := attributes.tensor("value"):
        return Constant(tensor.shape, tensor)
    name = next(iter(attributes.spans), "")
    values = np.array(list(attributes.each(name)))
    array = values.reshape(()) if values.size == 1 and not name.endswith("s") else values
    return Constant(array.shape, computed=array) if values.size else Constant()


def after_move(node: GraphNode, attributes: Attributes, inputs: list[Known]) -> list[Known]:
    operator, count = node.operator, len(inputs) if node.operator == "Concat" else 1
    data, others = inputs[:count], [] if operator == "CastLike" else inputs[count:]
    flows, chosen_by = [each.flow for each in data if each.flow], [each.flow for each in others if each.flow]
    more = [each.array() for each in others]

    def apply(arrays: Sequence[Array]) -> list[Array] | None:
        return move(operator, attributes, arrays, more, len(node.outputs))

    if all(each.constant for each in inputs[: count + len(others)]):
        if operator in ("Cast", "CastLike", "Identity"):
            return data
        arrays = [array for each in data if (array := each.array()) is not None]
        results = apply(arrays) if len(arrays) == count else None
        unknown = Known(constant=Constant(stored=data[0].constant.stored if data[0].constant else None))
        return [Known(constant=Constant(each.shape, computed=each)) for each in results] if results else [unknown]
    if len(flows) == count and all(flow.is_laid_out for flow in flows):
        cells, shifts = apply([flow.cells for flow in flows]), apply([flow.shifts for flow in flows])
        # A move along the first axis, or one that takes it away, mixes the rows.
        if cells and shifts and all(each.shape[:1] == (1,) for each in cells):
            is_flag = operator == "Cast" and attributes.one("to") == _BOOL
            laid_out = [Flow(*pair, is_laid_out=True) for pair in zip(cells, shifts, strict=True)]
            return [Known(flow.changed() if is_flag else flow) for flow in laid_out]
    # A loop over the rows, as for an EmbeddingBag, takes each of its slices in turn.
    is_by_rows = operator == "Slice" and len(more) > 2 and more[0] is None and more[2] is not None and not more[2].any()
    flow = scattered(flows) if operator in KEEPING or is_by_rows else scattered(flows).picked()
    if chosen_by:
        flow = scattered([flow, mixed(chosen_by)])
    if operator == "Reshape" and len(flow.cells) <= 1 and (shape := more[0] if more else None) is not None:
        batch, *sizes = shape.tolist() or [1]
        if batch == -1 and min(sizes, default=1) > 0 and math.prod(sizes) <= MOST_CELLS:
            flow = filled((1, *sizes), *flow.cells.tolist(), *flow.shifts.tolist())
    picked_from = data[0].constant or data[0].picked_from
    return [Known(flow if flow.cells.size else None, picked_from=picked_from, marks_nan=data[0].marks_nan)]


def after_arithmetic(operator: str, attributes: Attributes, inputs: list[Known], flows: list[Flow]) -> Flow:
    first = flows[0]
    if operator not in _ELEMENTWISE or not all(np.array_equal(flow.cells, first.cells) for flow in flows):
        return mixed(flows)
    if operator == "Imputer" and math.isnan(attributes.one("replaced_value_float", 0)):
        return filled(first.cells.shape)._replace(is_laid_out=first.is_laid_out)
    if operator == "LabelEncoder" and any(map(math.isnan, attributes.each("keys_floats"))):
        return filled(first.cells.shape)._replace(is_laid_out=first.is_laid_out)
    if operator == "Where" and inputs[0].marks_nan and inputs[1].constant:
        return first
    arrays = [each.array() for each in inputs if not each.flow]
    if any(array is None for array in arrays):
        return mixed(flows)
    shapes = [array.shape for array in arrays if array is not None and array.size > 1]
    if shapes and not (first.is_laid_out and all(_spreads_over(shape, first.cells.shape) for shape in shapes)):
        return mixed(flows)
    if len(arrays) == 1 and arrays[0] is not None and (operator == "Add" or (operator == "Sub" and inputs[0].flow)):
        shift = arrays[0].astype(float) if shapes else float(arrays[0].item())
        is_same_rank = arrays[0].ndim <= first.cells.ndim
        return Flow(
            first.cells, first.shifts + (shift if operator == "Add" else -shift), first.is_laid_out and is_same_rank
        )
    return first.changed()


def is_below(operator: str, inputs: list[Known]) -> bool:
    limit = inputs[1].array() if operator in ("Less", "LessOrEqual") else None
    return limit is not None and bool((limit > 0).all())


def capped(operator: str, inputs: list[Known]) -> Flow | None:
    """The usual guards against an index past a table's end, which do nothing about a negative one."""
    first, *rest = inputs
    if operator == "Where":
        is_own = first.flow and rest[0].flow and first.flow.listed == rest[0].flow.listed
        return rest[0].flow if first.is_below and is_own else None
    has_no_floor = operator == "Clip" and len(rest) == 2 and not (rest[0].constant or rest[0].flow)
    return first.flow if operator == "Min" or has_no_floor else None


def _spreads_over(small: tuple[int, ...], large: tuple[int, ...]) -> bool:
    """Whether broadcasting leaves the larger shape as it is."""
    return len(small) <= len(large) and all(
        one in (1, other) for one, other in zip(small[::-1], large[::-1], strict=False)
    )
