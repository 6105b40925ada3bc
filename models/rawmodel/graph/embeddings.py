"""The functions `Embed` and `Pool`, which read a table for several features at once."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import onnx_ir as ir

from rawmodel.graph.functions import Functions
from rawmodel.graph.pooling import PoolingPass, pool, pool_weighted, with_padding
from rawserve.artifact.rewriting.builder import Builder
from rawserve.artifact.rewriting.edits import replace


class TablePlace(NamedTuple):
    """Where a feature's embeddings are, once tables have been fused.

    A feature's embeddings start at index `first` of `table`.

    The body of `Pool` needs an embedding of zeros. It is `stored` as the table's last, or is `added` to a copy of the
    table when the file loads, or to what was `gathered` from the table in each run.
    """

    table: ir.Value
    first: int = 0
    zeros: Literal["stored", "added", "gathered"] = "gathered"


def embed(functions: Functions, nodes: Sequence[Any], places: Sequence[TablePlace]) -> None:
    """Replaces gathers of one index a row, all from the same table."""
    firsts, width = [place.first for place in places], nodes[0].inputs[0].shape[1]

    def body(op: Builder, inputs: Sequence[ir.Value]) -> list[ir.Value]:
        table, *indices = inputs
        if len(indices) == 1:
            return [op("Gather", table, op.shifted(indices[0], firsts[0]))]
        by_row = op("Transpose", op("Add", op.stack(indices), np.array(firsts, np.int64)[:, None]), perm=(1, 0))
        return [op("Reshape", op("Gather", table, by_row), [-1, len(indices) * width])]

    inputs, dtype = [places[0].table, *(node.inputs[1] for node in nodes)], nodes[0].inputs[0].dtype
    (side_by_side,) = functions.call("Embed", inputs, {"firsts": firsts}, body, dtype.numpy())
    side_by_side.type, side_by_side.shape = ir.TensorType(dtype), ir.Shape([None, len(nodes) * width])
    for node, piece in zip(nodes, functions.op.split_evenly(side_by_side, len(nodes), axis=1), strict=True):
        replace(node, piece)


def pool_together(
    functions: Functions, nodes: Sequence[Any], places: Sequence[TablePlace], spread: ir.Value | None
) -> None:
    """Replaces pooling placeholders that read the same table. A list with weights, or with no table, comes alone."""
    firsts, poolings = [place.first for place in places], [node.attributes["pooling"].as_string() for node in nodes]
    width, dtype = nodes[0].attributes["width"].as_int(), nodes[0].outputs[0].dtype.numpy()
    each = len(nodes[0].inputs) - 1
    zeros = places[0].zeros

    def body(op: Builder, inputs: Sequence[ir.Value]) -> Sequence[ir.Value]:
        table, own_spread, *lists = inputs
        plan = PoolingPass(lists[::each], poolings, width, dtype, None if spread is None else own_spread)
        if each == 1:
            return pool(op, table, None, plan)
        indices = [op.shifted(part, first) for part, first in zip(lists[1::each], firsts, strict=True)]
        if each == 3:
            return [pool_weighted(op, op("Gather", table, *indices), lists[2], plan)]
        if zeros == "gathered":
            return pool(op, op("Gather", table, *indices), None, plan)
        if zeros == "added":
            table = op("Concat", table, np.zeros((1, width), dtype), axis=0)
        return pool(op, table, with_padding(op, *indices), plan)

    inputs = [places[0].table, spread or functions.op.constant([])]
    inputs += [value for node in nodes for value in node.inputs[1:]]
    results = functions.call("Pool", inputs, {"firsts": firsts, "poolings": ",".join(poolings)}, body, dtype)
    for node, result in zip(nodes, results, strict=True):
        replace(node, result)
