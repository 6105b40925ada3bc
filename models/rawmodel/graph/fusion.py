"""Features that share a width get one table, one gather, and one pass of pooling.

For one row the cost of a graph is its number of nodes, and on a GPU that holds for hundreds of rows.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from rawmodel.graph.embeddings import TablePlace, embed, pool_together
from rawmodel.graph.functions import Functions
from rawmodel.graph.spreads import Spreads
from rawmodel.nn.tracing import POOL, REMAP, placeholders
from rawserve.artifact.rewriting.builder import Builder
from rawserve.artifact.rewriting.edits import replace
from rawserve.signature.batch import Signature
from rawserve.signature.lists import ListFeature

_LARGEST_COPY_BYTES = 2**26
# A fused table is a copy while it is written, so this bounds what fusing adds to the memory of an export.
_LARGEST_FUSED_BYTES = 2**28
# Fewer gathers are cheaper than the nodes that would join them.
_LEAST_GATHERS = 5
_ELEMENTWISE = {REMAP, "Add", "Cast", "Clip", "Equal", "Floor", "Identity", "Mod", "Where"}


def find_readers(graph: ir.Graph, signature: Signature) -> list[Any]:
    """The gathers and pools that can be fused: those whose indices are an elementwise function of one input.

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


def lower_tables(functions: Functions, readers: Sequence[Any], spreads: Spreads) -> dict[ir.Value, TablePlace]:
    """Fuses `readers`, and gives every other pool a pass of its own. Returns where the lists' indices point."""
    pools = placeholders(functions.op.graph, POOL)
    places = _store(functions.op, readers, pools)

    def place(node: Any) -> TablePlace:
        """A table that something else reads is stored once, so it has no zeros. Only a small one may be copied."""
        table = node.inputs[0]
        is_small = len(node.inputs) > 2 and _bytes(table) <= _LARGEST_COPY_BYTES
        return places.get(table, TablePlace(table, 0, "added" if is_small else "gathered"))

    gathers: dict[ir.Value, list[Any]] = defaultdict(list)
    for node in readers:
        if node.op_type != POOL:
            gathers[place(node).table].append(node)
    for nodes in gathers.values():
        for group in [nodes] if len(nodes) >= _LEAST_GATHERS else [[node] for node in nodes]:
            embed(functions, group, list(map(place, group)))

    pointed_at = {node.inputs[2]: place(node) for node in pools if len(node.inputs) > 2}
    passes: dict[Hashable, list[Any]] = defaultdict(list)
    for node in pools:
        pooling, feature = (node.attributes[name].as_string() for name in ("pooling", "feature"))
        together = place(node).table, pooling == "max", spreads.can_spread(feature)
        joins = node in readers and place(node).zeros != "gathered" and not spreads.is_compact(feature)
        passes[together if joins else node].append(node)
    for nodes in passes.values():
        spread = spreads.input_for([node.attributes["feature"].as_string() for node in nodes])
        pool_together(functions, nodes, list(map(place, nodes)), spread)
    return pointed_at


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


def _store(op: Builder, readers: Sequence[Any], pools: Sequence[Any]) -> dict[ir.Value, TablePlace]:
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
        groups, size = [list[Any]()], 0
        for table in tables:
            if (size := size + _bytes(table)) > _LARGEST_FUSED_BYTES and groups[-1]:
                groups.append([])
                size = _bytes(table)
            groups[-1].append(table)
        for group in groups:
            if sum(node.op_type != POOL for table in group for node in table.consumers()) < _LEAST_GATHERS:
                group[:] = [table for table in group if any(node.op_type == POOL for node in table.consumers())]
            if group:
                places.update(_join(op, group))
    return places


def _join(op: Builder, tables: Sequence[Any]) -> dict[ir.Value, TablePlace]:
    parts, dtype, width = [table.const_value for table in tables], tables[0].dtype, tables[0].shape[1]
    *firsts, total = np.cumsum([0, *(part.shape[0] for part in parts)]).tolist()

    def joined() -> ir.TensorProtocol:
        return ir.tensor(np.concatenate([*(part.numpy() for part in parts), np.zeros((1, width), dtype.numpy())]))

    fused = op.initializer(f"table_{width}", ir.LazyTensor(joined, dtype, ir.Shape([total + 1, width])))
    return {table: TablePlace(fused, first, "stored") for table, first in zip(tables, firsts, strict=True)}


def _bytes(table: ir.Value) -> int:
    return 0 if table.const_value is None else table.const_value.nbytes
