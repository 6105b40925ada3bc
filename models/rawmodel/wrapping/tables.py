"""Turns a graph's reads of its tables into the functions `Embed` and `Pool`, for the kernels and the packed graph."""

from collections.abc import Callable, Mapping
from typing import Any

import onnx_ir as ir

from rawmodel.graph.embeddings import TablePlace, pool_together
from rawmodel.graph.functions import Functions
from rawmodel.graph.fusion import lower_tables, skip_splits
from rawmodel.graph.spreads import Spreads
from rawmodel.nn.tracing import DOMAIN, POOL
from rawmodel.wrapping.bag_loops import BagLoop
from rawmodel.wrapping.table_reads import Embedding, TableReads
from rawserve.artifact.rewriting.builder import Builder
from rawserve.artifact.rewriting.edits import hand_over, inputs_of, remove_unused

_FLOAT, _INT64 = ir.DataType.FLOAT, ir.DataType.INT64

OfFeature = Callable[[str], ir.Value]


def lower_reads(
    functions: Functions, reads: TableReads, rows: OfFeature, offsets: OfFeature, fed: Mapping[ir.Value, ir.Value]
) -> None:
    """`rows` and `offsets` give a feature's, as int64. `fed` has what took the place of each of the graph's inputs."""
    op = functions.op
    readers = [node for embedding in reads.embeddings for node in _gather_each(op, embedding, rows)]
    for loop, name, has_own_offsets, stays_inside in reads.bags:
        bounds, indices = (op("Cast", fed.get(each, each), to=_INT64) for each in (loop.offsets, loop.indices))
        bounds = offsets(name) if name and has_own_offsets else bounds
        indices = rows(name) if name else op("Reshape", indices, [-1])
        node = _pool(op, loop, bounds, indices, loop.weights and fed.get(loop.weights, loop.weights))
        if not stays_inside:  # Its table stays as it is, so that an index past its end is still an error.
            pool_together(functions, [node], [TablePlace(loop.table)], None)
        elif has_own_offsets and len(node.inputs) == 3:  # Any other is pooled alone.
            readers.append(node)
    op.graph.sort()
    remove_unused(op.graph)
    lower_tables(functions, [node for node in dict.fromkeys(readers) if node.graph is not None], Spreads(op, [], {}))
    skip_splits(op.graph)


def _gather_each(op: Builder, embedding: Embedding, rows: OfFeature) -> list[Any]:
    """Replaces it by a gather for each feature, as `export` makes them."""
    node, columns, shifts, shape = embedding
    width = _width(table := inputs_of(node)[0])
    indices = (op.shifted(rows(column.part.feature), by) for column, by in zip(columns, shifts, strict=True))
    pieces = [_typed(op("Gather", table, each), width) for each in indices]
    joined = op("Concat", *pieces, axis=1) if len(pieces) > 1 else pieces[0]
    _replace(op, node.outputs[0], op("Reshape", joined, [-1, *shape, width]) if shape else joined)
    return [piece.producer() for piece in pieces]


def _pool(op: Builder, loop: BagLoop, offsets: ir.Value, indices: ir.Value, weights: ir.Value | None) -> ir.Node:
    """Replaces it by `export`'s placeholder. Padding gets a weight of 0, which a mean leaves out of its divisor too."""
    if loop.padding is not None:
        kept = op("Cast", op("Not", op("Equal", indices, loop.padding)), to=_FLOAT)
        weights = kept if weights is None else op("Mul", weights, kept)
    attributes: dict[str, Any] = {"pooling": loop.pooling, "width": _width(loop.table), "feature": ""}
    inputs = [loop.table, offsets, indices, *([weights] if weights else [])]
    node = ir.node(POOL, inputs, attributes, domain=DOMAIN, graph=op.graph)
    _replace(op, loop.result, _typed(node.outputs[0], _width(loop.table)))
    return node


def _replace(op: Builder, old: ir.Value, new: ir.Value) -> None:
    """An output needs a node of its own, to keep its name through fusion."""
    hand_over(old, ir.node("Identity", [new], graph=op.graph).outputs[0] if old.is_graph_output() else new)


def _width(table: ir.Value) -> int:
    assert table.const_value is not None
    return table.const_value.shape.numpy()[1]


def _typed(value: ir.Value, width: int) -> ir.Value:
    """A kernel's result cannot be inferred."""
    value.type, value.shape = ir.TensorType(_FLOAT), ir.Shape([None, width])
    return value
