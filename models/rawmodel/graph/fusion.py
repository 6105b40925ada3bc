"""Features that share a width get one table, one gather, and one pass of pooling.

For one row the cost of a graph is its number of nodes, and on a GPU that holds for hundreds of rows.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from rawmodel.graph.builder import Builder, replace
from rawmodel.graph.pooling import pool, with_spares
from rawmodel.nn.tracing import DOMAIN, POOL, REMAP
from rawserve.signature.batch import Signature
from rawserve.signature.lists import ListFeature

_LARGEST_COPY_BYTES = 2**26
# A fused table is a copy while it is written, so this bounds what fusing adds to the memory of an export.
_LARGEST_FUSED_BYTES = 2**28
# Fewer gathers are cheaper than the nodes that would join them.
_LEAST_GATHERS = 5
_ELEMENTWISE = {REMAP, "Add", "Cast", "Clip", "Equal", "Floor", "Identity", "Mod", "Where"}


class Place(NamedTuple):
    """A table's rows start at row `first` of `table`, which ends with a row of zeros."""

    table: ir.Value
    first: int


class Joined(NamedTuple):
    """`rows` holds each of `parts` in turn, plus its entry in `firsts`, and then negative spares."""

    rows: ir.Value
    parts: list[ir.Value]
    firsts: list[int]


def find_readers(graph: ir.Graph, signature: Signature) -> list[Any]:
    """The gathers and pools of stored tables whose rows follow one input, value by value.

    So they have the batch's own sizes, and none of them needs another's result.
    """
    owners = [feature for feature in signature.features for _ in feature.tensor_shapes]
    sources = {value: each for value, each in zip(graph.inputs, owners, strict=True) if len(value.shape or ()) == 1}
    readers = []
    for node in graph:
        inputs: list[Any] = [value for value in node.inputs if value is not None]
        if node.op_type in _ELEMENTWISE:
            varying = [value for value in inputs if value.const_value is None or len(value.const_value.shape)]
            if varying and all(each in sources and sources[each] is sources[varying[0]] for each in varying):
                sources[node.outputs[0]] = sources[varying[0]]
        elif len(inputs) > 1 and inputs[0].is_initializer() and len(inputs[0].shape) == 2 and inputs[-1] in sources:
            feature = sources[inputs[-1]]
            pools = node.op_type == POOL and inputs[1].is_graph_input() and sources[inputs[1]] is feature
            gathers = node.op_type == "Gather" and not node.attributes.get_int("axis", 0)
            # A model's own gather may count from the end of its table, or rely on failing past it.
            embeds = gathers and inputs[0].name.endswith(".table.weight") and inputs[1].dtype == ir.DataType.INT64
            if pools or (embeds and not isinstance(feature, ListFeature)):
                readers.append(node)
    return readers


def lower_tables(op: Builder, readers: Sequence[Any]) -> list[Joined]:
    """Fuses `readers`, and gives every other pool a pass of its own."""
    pools = [node for node in op.graph if (node.domain, node.op_type) == (DOMAIN, POOL)]
    places = _store(op, readers, pools)
    gathers: dict[ir.Value, list[Any]] = defaultdict(list)
    for node in readers:
        if node.op_type != POOL and node.inputs[0] in places:
            gathers[places[node.inputs[0]].table].append(node)
    for nodes in gathers.values():
        for group in [nodes] if len(nodes) >= _LEAST_GATHERS else [[node] for node in nodes]:
            _gather(op, group, [places[node.inputs[0]] for node in group])

    passes: dict[Hashable, list[Any]] = defaultdict(list)
    for node in pools:
        table = node.inputs[0]
        assert table is not None
        # A table that something else reads is stored once. A small one is extended when the file loads, and a large
        # one never: the row of zeros is added to what was gathered from it.
        if table not in places and len(node.inputs) > 2 and _bytes(table) <= _LARGEST_COPY_BYTES:
            places[table] = Place(op("Concat", table, _zeros(node), axis=0), 0)
        is_max = node.attributes["pooling"].as_string() == "max"
        passes[(places[table].table, is_max) if node in readers and table in places else node].append(node)
    return [joined for nodes in passes.values() if (joined := _pool(op, nodes, places))]


def skip_splits(graph: ir.Graph) -> None:
    """A `Concat` that puts a split's pieces back together takes the whole."""
    for node in list(graph):
        if node.op_type != "Concat":
            continue
        inputs, axis = list(node.inputs), node.attributes.get_int("axis")
        for split in dict.fromkeys(value.producer() for value in inputs if value is not None):
            if split is None or split.op_type != "Split" or split.attributes.get_int("axis", 0) != axis:
                continue
            pieces = list(split.outputs)
            if pieces[0] in inputs and inputs[(at := inputs.index(pieces[0])) : at + len(pieces)] == pieces:
                inputs[at : at + len(pieces)] = split.inputs[:1]
        if inputs != list(node.inputs):
            replace(node, ir.node("Concat", inputs, {"axis": axis or 0}, graph=graph).outputs[0])


def _store(op: Builder, readers: Sequence[Any], pools: Sequence[Any]) -> dict[ir.Value, Place]:
    """Joins the tables of each width that only these nodes read. Any other reader needs its table as it is."""
    known = {*readers, *(node for node in pools if len(node.inputs) > 2)}
    by_width: dict[Hashable, list[Any]] = defaultdict(list)
    for table in dict.fromkeys(node.inputs[0] for node in op.graph if node in known):
        if table is not None and table.is_initializer() and known.issuperset(table.consumers()):
            assert table.shape is not None
            fusible = any(node in readers for node in table.consumers()) and _bytes(table) <= _LARGEST_FUSED_BYTES
            by_width[(table.dtype, table.shape[1]) if fusible else table].append(table)
    places = {}
    for tables in by_width.values():
        groups: list[list[Any]] = [[]]
        for table in tables:
            if groups[-1] and sum(map(_bytes, (*groups[-1], table))) > _LARGEST_FUSED_BYTES:
                groups.append([])
            groups[-1].append(table)
        for group in groups:
            if sum(node.op_type != POOL for table in group for node in table.consumers()) < _LEAST_GATHERS:
                group[:] = [table for table in group if any(node.op_type == POOL for node in table.consumers())]
            if group:
                places.update(_join(op, group))
    return places


def _join(op: Builder, tables: Sequence[Any]) -> dict[ir.Value, Place]:
    parts, dtype, width = [table.const_value for table in tables], tables[0].dtype, tables[0].shape[1]
    *firsts, total = np.cumsum([0, *(part.shape[0] for part in parts)]).tolist()

    def joined() -> ir.TensorProtocol:
        return ir.tensor(np.concatenate([*(part.numpy() for part in parts), np.zeros((1, width), dtype.numpy())]))

    fused = op.initializer(f"table_{width}", ir.LazyTensor(joined, dtype, ir.Shape([total + 1, width])))
    return {table: Place(fused, first) for table, first in zip(tables, firsts, strict=True)}


def _gather(op: Builder, nodes: Sequence[Any], places: Sequence[Place]) -> None:
    table, width = places[0].table, nodes[0].inputs[0].shape[1]
    if len(nodes) == 1:
        replace(nodes[0], op("Gather", table, _shifted(op, nodes[0].inputs[1], places[0].first)))
        return
    firsts = np.array([[place.first] for place in places], np.int64)
    rows = op("Transpose", op("Add", op.stack([node.inputs[1] for node in nodes]), firsts), perm=(1, 0))
    side_by_side = op("Reshape", op("Gather", table, rows), [-1, len(nodes) * width])
    for node, piece in zip(nodes, op.split_evenly(side_by_side, len(nodes), axis=1), strict=True):
        replace(node, piece)


def _pool(op: Builder, nodes: Sequence[Any], places: dict[ir.Value, Place]) -> Joined | None:
    table, _, *rows = nodes[0].inputs
    zeros, joined = _zeros(nodes[0]), None
    if rows and table in places:
        parts, firsts = [node.inputs[2] for node in nodes], [places[node.inputs[0]].first for node in nodes]
        shifted = [_shifted(op, part, first) for part, first in zip(parts, firsts, strict=True)]
        table, joined = places[table].table, Joined(with_spares(op, *shifted), parts, firsts)
    elif rows:
        table = op("Gather", table, *rows)
    offsets, poolings = [node.inputs[1] for node in nodes], [node.attributes["pooling"].as_string() for node in nodes]
    results = pool(op, table, joined.rows if joined else None, offsets, poolings, zeros.shape[1], zeros.dtype)
    for node, result in zip(nodes, results, strict=True):
        replace(node, result)
    return joined


def _shifted(op: Builder, rows: ir.Value, first: int) -> ir.Value:
    return op("Add", rows, first) if first else rows


def _zeros(node: Any) -> Any:
    return np.zeros((1, node.attributes["width"].as_int()), node.outputs[0].dtype.numpy())


def _bytes(table: ir.Value) -> int:
    return 0 if table.const_value is None else table.const_value.nbytes
