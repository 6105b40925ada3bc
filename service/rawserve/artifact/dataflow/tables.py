"""The reads of a graph's constant tables, and the values of each cell that stay inside them."""

import math
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from rawserve.artifact.dataflow.flows import Flow
from rawserve.artifact.dataflow.propagation import Known
from rawserve.artifact.graph_view import GraphNode
from rawserve.artifact.manifest import FUNCTION_DOMAIN

_MAX_RESERVED_ROWS = 4
"""Two reads whose offsets differ by no more share a vocabulary, and one of them skips rows such as the padding's."""


class TableRead(NamedTuple):
    """The `indices` at which one node reads the tensor named `table`, which has this many `rows`.

    `offsets` are those of the columns, if the indices are `x + offsets`.
    """

    table: str
    indices: Flow
    rows: float
    offsets: frozenset[float]


class IndexRange(NamedTuple):
    """The values of a cell that one read takes. It `is_field` if another cell's part of the table lies beside them."""

    cell: int
    low: float
    high: float
    is_field: bool


def table_reads(node: GraphNode, inputs: list[Known]) -> list[TableRead]:
    offsets = inputs[1].offsets if node.operator == "Gather" else frozenset()
    return [TableRead(node.inputs[at], flow, rows, offsets) for at, flow, rows in _reads(node, inputs) if flow]


def _reads(node: GraphNode, inputs: list[Known]) -> list[tuple[int, Flow | None, float]]:
    def rows(table: Known, axis: int) -> float:
        return table.constant.shape[axis] if table.constant and table.constant.shape else math.inf

    operator, attributes, (first, *rest) = node.operator, node.attributes, inputs
    if operator == "OneHot":  # Past its depth it gives zeros, as TensorFlow does.
        return [(0, first.flow, math.inf)]
    if operator == "EmbedLayerNormalization":
        return [(at, inputs[ids].flow, rows(inputs[at], 0)) for ids, at in ((0, 2), (1, 4)) if at < len(inputs)]
    if first.constant is None:
        return []
    if operator in ("Gather", "GatherElements", "GatherBlockQuantized"):
        size = rows(first, attributes.one("axis", attributes.one("gather_axis", 0)))
        return [(0, rest[0].flow, size), (1, rest[0].keeps_sign, math.inf)]
    if operator == "ArrayFeatureExtractor":
        return [(0, rest[0].flow, rows(first, -1))]
    if operator == "GatherND" and (flow := rest[0].flow) and not attributes.one("batch_dims"):
        if not flow.is_laid_out:
            return [(0, flow, max(first.constant.shape or [math.inf]))]
        return [(0, flow.at(axis, -1), rows(first, axis)) for axis in range(flow.cells.shape[-1])]
    if node.domain == FUNCTION_DOMAIN and operator.startswith("Pool") and (firsts := [*attributes.each("firsts")]):
        step = len(rest[1:]) // len(firsts)
        return [(0, each.flow, rows(first, 0) - start) for each, start in zip(rest[2::step], firsts, strict=False)]
    return []


def index_ranges(reads: Sequence[TableRead]) -> Iterator[IndexRange]:
    """Cells that read one table at different offsets, as in `x + offsets`, each own the rows up to the next offset."""
    by_table = defaultdict(list)
    for read in reads:
        if borders := _field_starts(read.offsets):
            yield from (_in_field(cell, shift, borders, read.rows) for cell, shift in set(read.indices.intact))
        else:
            by_table[read.table, read.rows].append(set(read.indices.intact))
    for (_, rows), shifted in by_table.items():
        pairs = set().union(*shifted)
        counts = Counter(cell for cell, _ in pairs)  # A cell that is read at several offsets is no field.
        by_read = [{shift for cell, shift in each if counts[cell] == 1} for each in shifted]
        steps = pairwise(sorted(set().union(*by_read)))
        apart = (after for before, after in steps if after - before > _MAX_RESERVED_ROWS and after > 0)
        borders = sorted({*apart, *(start for each in by_read for start in _field_starts(each))})
        yield from (_in_field(cell, shift, borders if counts[cell] == 1 else [], rows) for cell, shift in pairs)


def _field_starts(offsets: Collection[float]) -> list[float]:
    """Of the fields after the first, in one read. Offsets that only count up are positions, and not fields."""
    is_spread = offsets and max(offsets) - min(offsets) >= len(offsets)
    return [each for each in sorted(offsets)[1:] if each > 0] if is_spread else []


def _in_field(cell: int, shift: float, borders: list[float], rows: float) -> IndexRange:
    at = bisect_right(borders, shift)
    start, end = borders[at - 1] if at else 0, min([*borders[at : at + 1], rows])
    return IndexRange(cell, start - shift, end - 1 - shift, bool(borders))
