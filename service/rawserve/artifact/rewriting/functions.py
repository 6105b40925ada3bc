"""The nodes that take the place of `Embed`, `Pool` and `Numbers` on a GPU, which gets only work that has a width."""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from rawserve.artifact.packing import Bags, Step
from rawserve.artifact.rewriting.edits import hand_over, inputs_of
from rawserve.artifact.rewriting.host import Host
from rawserve.artifact.rewriting.remap import Remap
from rawserve.artifact.rewriting.table_types import to_floats

_FLOAT, _INT32, _INT64 = ir.DataType.FLOAT, ir.DataType.INT32, ir.DataType.INT64


def _width(value: ir.Value) -> int | None:
    return size if value.shape is not None and isinstance(size := value.shape[-1], int) else None


def _gather_indices(node: ir.Node, table: ir.Value, indices: Sequence[ir.Value], remap: Remap) -> ir.Value | None:
    parts = [part for value in indices if (part := remap.lookups.trace(value))]
    return remap.in_table(parts, node.attributes["firsts"].as_ints(), table) if len(parts) == len(indices) else None


def _gather(node: ir.Node, host: Host, indices: ir.Value, width: int) -> ir.Value:
    """From the node's table, in the type of its output."""
    table = inputs_of(node)[0]
    gathered = host.op("Gather", table, indices)
    return gathered if table.dtype == node.outputs[0].dtype else to_floats(host.op, gathered, table.dtype, width)


def rewrite_embed(node: ir.Node, host: Host, remap: Remap) -> None:
    op, (table, *features) = host.op, inputs_of(node)
    if not (width := _width(node.outputs[0])) or (indices := _gather_indices(node, table, features, remap)) is None:
        return
    if len(features) > 1:
        indices = op("Transpose", op("Reshape", indices, [len(features), -1]), perm=(1, 0))
    hand_over(node.outputs[0], op("Reshape", _gather(node, host, indices, width // len(features)), [-1, width]))


def rewrite_numbers(node: ir.Node, host: Host) -> None:
    """The kernel scales them on the host. Where there are bins, it gets a table of their own indices to read."""
    op, inputs, bins = host.op, inputs_of(node), node.attributes["bins"].as_int()
    if not host.has(inputs) or not (width := _width(node.outputs[0])):
        return
    if not bins:
        host.values.update(node.outputs)
        return
    moments, edges, table, *features = inputs
    count = len(features)
    own_indices = op.constant(np.arange(count * (bins + 1), dtype=np.float32)[:, None])
    call = ir.node(node.op_type, [moments, edges, own_indices, *features], {"bins": bins}, domain=node.domain)
    op.graph.append(call)
    found = op("Reshape", host.add(call.outputs[0], _FLOAT, None, 3 * count), [-1, count, 3])
    scaled = host.add(op("Slice", found, [0], [2], [2]), _FLOAT, None, count, 2)
    indices = host.add(op("Cast", op("Gather", found, 2, axis=2), to=_INT32), _INT32, None, count)
    hand_over(node.outputs[0], op("Reshape", op("Concat", scaled, op("Gather", table, indices), axis=2), [-1, width]))


def rewrite_pool(node: ir.Node, host: Host, remap: Remap) -> list[Step]:
    """Scatters each value's embedding into its bag, which takes the same few launches for bags of any lengths.

    `ScatterND` needs one launch fewer, but on the CPU, where this graph is tested, it is wrong with several threads.
    """
    op, (table, spread, *lists) = host.op, inputs_of(node)
    poolings, width = node.attributes["poolings"].as_string().split(","), _width(node.outputs[0])
    each = len(lists) // len(poolings)
    offsets, weights = lists[::each], lists[2] if each == 3 else None
    is_max, divides = poolings[0] == "max", not {"mean", "sqrtn"}.isdisjoint(poolings)
    needed = [*offsets, weights] if weights and divides else offsets
    if not width or not host.values.issuperset(needed) or (weights and len(poolings) > 1):
        return []
    embedded = table
    if each > 1:
        if (indices := _gather_indices(node, table, lists[1::each], remap)) is None:
            return []
        embedded = _gather(node, host, indices, width)
    if weights:
        embedded = op("Mul", embedded, op("Unsqueeze", weights, [1]))

    names: dict[str, str | None] = dict.fromkeys(("initial", "shape", "divisors", "picks"))

    def from_step(role: str, dtype: ir.DataType, size: int | None = None) -> ir.Value:
        names[role] = (value := host.new_input(role, dtype, size)).name
        return value

    def widened(column: ir.Value) -> ir.Value:
        return op("Expand", op("Unsqueeze", column, [1]), [1, width])

    bags = host.new_input("bags", _INT32, None)
    start = widened(from_step("initial", _FLOAT)) if is_max else op("ConstantOfShape", from_step("shape", _INT64, 2))
    pooled = op("ScatterElements", start, widened(bags), embedded, reduction="max" if is_max else "add")
    if divides:
        pooled = op("Div", pooled, op("Unsqueeze", from_step("divisors", _FLOAT), [1]))
    if spread.is_graph_input():
        pooled = op("Gather", pooled, from_step("picks", _INT32))
    for old, new in zip(node.outputs, op.split_evenly(pooled, len(poolings), axis=0), strict=True):
        hand_over(old, new)
    read = [host.name_for_step(value) for value in needed]
    own_weights = read.pop() if len(read) > len(offsets) else None
    return [Bags(read, poolings, width, own_weights, spread.name, str(bags.name), **names)]
