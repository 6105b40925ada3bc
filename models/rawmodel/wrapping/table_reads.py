"""Where a user's graph reads its tables of embeddings, and which feature's rows each read takes."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from rawmodel.wrapping.bag_loops import BagLoop, find_bag_loops, is_table, unchanged, without_total
from rawmodel.wrapping.kinds import Keyed, KeyList, OneKey
from rawmodel.wrapping.layout import Feed, Layout
from rawmodel.wrapping.selections import Selections
from rawmodel.wrapping.spec import Part
from rawserve.artifact.rewriting.builder import OPSET
from rawserve.artifact.rewriting.edits import inputs_of


class Column(NamedTuple):
    """The input that a column is in, and what fills it."""

    input: str
    part: Part


class Embedding(NamedTuple):
    """A `Gather` whose indices are these columns, each plus its shift. `shape` is that of one row's indices."""

    node: ir.Node
    columns: list[Column]
    shifts: list[int]
    shape: tuple[int, ...]


class Bag(NamedTuple):
    """A loop, and the list whose values it takes, if it takes them as they are. It may take its offsets so too."""

    loop: BagLoop
    feature: str | None = None
    has_own_offsets: bool = False
    stays_inside: bool = False


class TableReads(NamedTuple):
    """Nothing but the `embeddings` reads the `unread` columns."""

    embeddings: Sequence[Embedding] = ()
    bags: Sequence[Bag] = ()
    unread: frozenset[Column] = frozenset()


def find_table_reads(model: ir.Model, layout: Layout) -> TableReads:
    """While the graph still has its own inputs."""
    graph, inputs = model.graph, {value.name: value for value in model.graph.inputs}
    feeds = {inputs[feed.input.name]: feed for feed in layout.feeds}
    loops = find_bag_loops(graph) if model.opset_imports[""] >= OPSET else ()
    bags = [_bag(loop, feeds, layout) for loop in loops]
    gathers = [node for node in graph if node.op_type == "Gather" and is_table(inputs_of(node)[0])]
    if not gathers:
        return TableReads(bags=bags)

    columns: list[Column] = []
    row_shapes: dict[ir.Value, tuple[int, ...]] = {}
    for value, feed in feeds.items():
        if feed.form == "packed" or _is_one_key(feed.parts[0], layout):
            own = [Column(feed.input.name, part) for part in feed.parts for _ in range(layout.width(part))]
            columns += own
            row_shapes[value] = (len(own),) if feed.form == "packed" else ()
    selections = Selections(model, row_shapes)
    embeddings = [found for node in gathers if (found := _embedding(node, selections, columns, layout))]
    read = {columns[at] for at in selections.read_columns(but_by=set(_replaced_nodes(embeddings)))}
    return TableReads(embeddings, bags, frozenset(column for each in embeddings for column in each.columns) - read)


def _is_one_key(part: Part, layout: Layout) -> bool:
    return part.role == "values" and isinstance(layout.kinds[part.feature], OneKey)


def _stays_inside(kind: Any, table: ir.Value, shift: int = 0) -> bool:
    """Whether the spec gives every value a row of this table. Any other index could run on into a fused neighbour."""
    if not isinstance(kind, Keyed) or not kind.has_rows or math.isnan(kind.unknown):
        return False
    assert table.const_value is not None
    rows = kind.first, kind.last, kind.unknown
    return min(rows) + shift >= 0 and max(rows) + shift < table.const_value.shape.numpy()[0]


def _embedding(node: ir.Node, selections: Selections, columns: Sequence[Column], layout: Layout) -> Embedding | None:
    table, (indices, shifts) = inputs_of(node)[0], _without_shifts(inputs_of(node)[1])
    picked = selections.columns(indices)
    if picked is None or not picked.size or node.attributes.get_int("axis"):
        return None
    if shifts.ndim > picked.ndim + 1 or (shifts.size > 1 and shifts.shape not in (picked.shape, (1, *picked.shape))):
        return None
    own, each = [columns[at] for at in picked.ravel().tolist()], np.broadcast_to(shifts.ravel(), picked.size).tolist()
    for (_, part), shift in zip(own, each, strict=True):
        if not (_is_one_key(part, layout) and _stays_inside(layout.kinds[part.feature], table, shift)):
            return None
    return Embedding(node, own, each, picked.shape)


def _without_shifts(indices: ir.Value) -> tuple[ir.Value, NDArray[Any]]:
    """One table for all fields is read at `x + offsets`."""
    if (node := indices.producer()) is not None and node.op_type == "Add":
        for value, other in (inputs_of(node), reversed(inputs_of(node))):
            if (tensor := ir.convenience.get_const_tensor(other)) is not None:
                return value, tensor.numpy()
    return indices, np.zeros((), np.int64)


def _replaced_nodes(embeddings: Sequence[Embedding]) -> Iterator[ir.Node]:
    """The gathers, and any shift that is for them alone."""
    gathers = {each.node for each in embeddings}
    yield from gathers
    for indices in (inputs_of(node)[1] for node in gathers):
        if (node := indices.producer()) and gathers.issuperset(indices.consumers()) and not indices.is_graph_output():
            yield node


def _bag(loop: BagLoop, feeds: Mapping[ir.Value, Feed], layout: Layout) -> Bag:
    feed, of_offsets = (feeds.get(unchanged(value)) for value in (loop.indices, without_total(loop.offsets)))
    if feed is None or feed.form != "flat" or not isinstance(kind := layout.kinds[feed.parts[0].feature], KeyList):
        return Bag(loop)
    name = feed.parts[0].feature
    alike = (*layout.spec.sharing(name), kind.weighted_by or name)
    is_own = of_offsets is not None and of_offsets.parts in [(Part(each, "offsets"),) for each in alike]
    return Bag(loop, name, is_own, _stays_inside(kind, loop.table))
