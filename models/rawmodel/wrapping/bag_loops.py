"""Recognising the `Loop` over rows that either of PyTorch's exporters makes of an `EmbeddingBag`."""

from collections.abc import Iterator
from typing import NamedTuple

import onnx_ir as ir

from rawserve.artifact.rewriting.edits import inputs_of, single_number

_POOLINGS = {
    frozenset({"ReduceSum"}): "sum",
    frozenset({"ReduceMean"}): "mean",
    frozenset({"ReduceMean", "ReduceSum"}): "mean",  # The last bag is summed, and then divided.
    frozenset({"ReduceMax"}): "max",
}
_BOOKKEEPING = {
    *("Add", "Cast", "CastLike", "Concat", "Constant", "Div", "Equal", "Expand", "Gather", "Greater", "Identity", "If"),
    *("Less", "Loop", "Mul", "Not", "Reshape", "SequenceInsert", "Shape", "Size", "Slice", "Sub", "Unsqueeze"),
}


class BagLoop(NamedTuple):
    """What such a loop computes, from values outside it.

    `offsets` end with the total. The values whose index is `padding` are left out of their bags.
    """

    result: ir.Value
    table: ir.Value
    indices: ir.Value
    offsets: ir.Value
    weights: ir.Value | None
    pooling: str
    padding: int | None


def is_table(value: ir.Value) -> bool:
    tensor = value.const_value if value.is_initializer() else None
    return tensor is not None and len(tensor.shape) == 2 and tensor.dtype == ir.DataType.FLOAT


def find_bag_loops(graph: ir.Graph) -> Iterator[BagLoop]:
    """It goes by their form, since a loop that differs only for long lists would pass any trial on made-up rows."""
    return filter(None, (_read_loop(node, graph) for node in graph if node.op_type == "Loop"))


def _read_loop(loop: ir.Node, graph: ir.Graph) -> BagLoop | None:
    body = list(loop.attributes["body"].as_graph().all_nodes())
    pooling = _POOLINGS.get(frozenset(node.op_type for node in body) - _BOOKKEEPING)
    results = [value for value in loop.outputs if value.uses() or value.is_graph_output()]
    reads = {_read_embeddings(inputs_of(node)[0], graph) for node in body if node.op_type.startswith("Reduce")}
    offsets = next((inputs_of(node)[0] for node in body if node.op_type in ("Slice", "Gather")), None)
    if pooling is None or len(results) != 1 or len(reads) != 1 or offsets is None or offsets.graph is not graph:
        return None
    if (read := reads.pop()) is None or any(value and value.graph is not graph for value in read):
        return None
    if not all(_is_bound(value, offsets) for node in body if _cuts_a_bag(node, offsets) for value in node.inputs[1:3]):
        return None
    (table, indices, weights), (result,) = read, results
    if [node.op_type for node in result.consumers()] == ["ConcatFromSequence"]:
        result = result.consumers()[0].outputs[0]
    paddings = [_padding(node) for node in body if node.op_type == "Loop"]
    if (weights and pooling != "sum") or (paddings and (pooling == "max" or len(paddings) > 1 or None in paddings)):
        return None
    return BagLoop(result, table, indices, offsets, weights, pooling, paddings[0] if paddings else None)


def unchanged(value: ir.Value) -> ir.Value:
    """The whole numbers that it is a copy of, in any shape."""
    while (node := value.producer()) is not None and node.op_type in ("Cast", "Identity", "Reshape", "Unsqueeze"):
        if node.attributes.get_int("to", ir.DataType.INT64) not in (ir.DataType.INT32, ir.DataType.INT64):
            break
        value = inputs_of(node)[0]
    return value


def without_total(offsets: ir.Value) -> ir.Value:
    """The offsets that the exporter was given, before it made the number of values their last."""
    node = unchanged(offsets).producer()
    is_closing = node is not None and (node.op_type, len(node.inputs)) in (("Concat", 2), ("ScatterElements", 3))
    return inputs_of(node)[0] if node and is_closing and _is_total(inputs_of(node)[-1]) else offsets


def _is_total(value: ir.Value) -> bool:
    node = unchanged(value).producer()
    if node is not None and node.op_type == "Gather":
        node = inputs_of(node)[0].producer()
    return node is not None and node.op_type in ("Shape", "Size")


def _is_offsets(value: ir.Value, offsets: ir.Value) -> bool:
    """Or all but the first of them, which are the bags' ends."""
    node = value.producer()
    if node is not None and node.op_type == "Slice" and single_number(inputs_of(node)[1]) == 1:
        value = inputs_of(node)[0]
    return unchanged(value) is unchanged(offsets)


def _cuts_a_bag(node: ir.Node, offsets: ir.Value) -> bool:
    """Whether it takes a part of the values, weights or embeddings. An inner loop takes them one at a time."""
    if node.op_type not in ("Slice", "Gather") or is_table(data := inputs_of(node)[0]) or _is_offsets(data, offsets):
        return False
    return node.op_type == "Slice" or inputs_of(node)[1].producer() is not None


def _is_bound(value: ir.Value | None, offsets: ir.Value) -> bool:
    """Whether it is one of the offsets, the total or an inner loop's positions, with no arithmetic on it."""
    if value is None or (node := unchanged(value).producer()) is None:
        return False
    is_picked = node.op_type in ("Slice", "Gather") and _is_offsets(inputs_of(node)[0], offsets)
    return is_picked or _is_total(value) or node.op_type == "Loop"


def _read_embeddings(value: ir.Value, graph: ir.Graph) -> tuple[ir.Value, ir.Value, ir.Value | None] | None:
    """The table, the indices and any weights that one bag's embeddings are taken from."""
    node = _whole(value, graph).producer()
    if node is not None and node.op_type == "Gather" and not node.attributes.get_int("axis", 0):
        table, indices = inputs_of(node)
        return (table, _whole(indices, graph), None) if is_table(table) else None
    if node is None or node.op_type != "Mul":
        return None
    embedded, column = inputs_of(node)
    read, maker = _read_embeddings(embedded, graph), column.producer()
    if read is None or read[2] or maker is None or maker.op_type != "Unsqueeze":
        return None
    weights = _whole(inputs_of(maker)[0], graph)
    return *read[:2], None if _is_ones(weights) else weights


def _whole(value: ir.Value, graph: ir.Graph) -> ir.Value:
    """What the loop's body took this bag's part of."""
    while (node := value.producer()) is not None:
        if node.op_type == "If" and node.graph is not graph:
            branches = {_whole(each.as_graph().outputs[0], graph) for each in node.attributes.values()}
            return branches.pop() if len(branches) == len(node.outputs) == 1 else value
        picks = node.op_type == "Slice" or (node.op_type == "Gather" and not is_table(inputs_of(node)[0]))
        to_float = node.op_type == "Cast" and node.attributes.get_int("to") == ir.DataType.FLOAT
        is_copy = node.op_type == "Identity" or (to_float and inputs_of(node)[0].dtype == ir.DataType.FLOAT)
        if not is_copy and not (picks and node.graph is not graph):
            break
        value = inputs_of(node)[0]
    return value


def _is_ones(value: ir.Value) -> bool:
    while (node := value.producer()) is not None and node.op_type in ("Cast", "CastLike", "Expand"):
        value = inputs_of(node)[0]
    return bool(single_number(value) == 1)


def _padding(loop: ir.Node) -> int | None:
    """An inner loop collects the positions whose index is not this one."""
    tests = [node for node in loop.attributes["body"].as_graph().all_nodes() if node.op_type == "Equal"]
    number = single_number(inputs_of(tests[0])[1]) if len(tests) == 1 else None
    return None if number is None else int(number)
