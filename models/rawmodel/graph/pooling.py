"""Pooling of ragged bags in standard operators, with no loop and no padding to the longest row.

Each bag is cut into pieces of 8 slots, at least one a bag. Spare slots point at a row of zeros, one reduction
pools every piece, and a scatter adds the pieces into their bags. `ScatterND` would be faster, but on the CPU it
gives wrong sums with several threads; differences of a running sum let one row's huge value spoil its neighbours.
"""

from typing import Any

import numpy as np
import onnx_ir as ir

from rawmodel.graph.builder import Builder

_SLOTS = 8
_SPARE = -1
"""As a position it is the entry that `with_spare` adds; as that entry, the table's added row of zeros."""


def with_spare(op: Builder, rows: ir.Value) -> ir.Value:
    """Never empty, which also keeps reductions over empty tensors, a weak spot of CUDA, out of the graph."""
    return op("Concat", rows, [_SPARE], axis=0)


def pool(
    op: Builder,
    table: ir.Value,
    rows: ir.Value | None,
    offsets: ir.Value,
    pooling: str,
    width: int,
    dtype: np.dtype[Any],
) -> ir.Value:
    """`table` ends with a row of zeros. The result is [B, width], and exact zeros for an empty bag.

    With no `rows`, the table holds the bags' own values, in order.
    """
    starts, ends = op("Slice", offsets, [0], [-1]), op("Slice", offsets, [1], [2**63 - 1])
    lengths = op("Sub", ends, starts)
    stops = op("CumSum", op("Div", op("Add", lengths, _SLOTS), _SLOTS), 0)
    last_pieces = op("Sub", stops, 1)
    minus_ones = op("Sub", last_pieces, stops)
    pieces = op("Range", 0, op("Gather", stops, -1), 1)
    # Counting the bags that end at or after a piece gives its bag, as an index from the end.
    marks = op("ScatterElements", op("Sub", pieces, pieces), last_pieces, minus_ones)
    bags = op("CumSum", marks, 0, reverse=1)

    # A bag's last piece holds its first values, so a bag is cut alike wherever it stands in a batch.
    bag_starts, bag_ends = op("Gather", starts, bags), op("Gather", ends, bags)
    firsts = op("Add", bag_starts, op("Mul", op("Sub", op("Gather", last_pieces, bags), pieces), _SLOTS))
    positions = op("Add", firsts, np.arange(_SLOTS, dtype=np.int64)[:, None])
    # A zero could be the maximum, so there the spare slots repeat the bag's first value, if it has one.
    filler = op("Where", op("Less", bag_starts, bag_ends), bag_starts, _SPARE) if pooling == "max" else _SPARE
    slots = op("Where", op("Less", positions, bag_ends), positions, filler)
    embedded = op("Gather", table, slots if rows is None else op("Gather", with_spare(op, rows), slots))

    targets = op("Expand", op("Unsqueeze", bags, [1]), [1, width])
    if pooling == "max":
        pooled = op("ReduceMax", embedded, [0], keepdims=0)
        return op("ScatterElements", op("Gather", pooled, last_pieces), targets, pooled, reduction="max")
    pooled = op("ReduceSum", embedded, [0], keepdims=0)
    sums = op("ScatterElements", op("Gather", table, minus_ones), targets, pooled, reduction="add")
    if pooling == "sum":
        return sums
    counts = op("Max", op("Cast", lengths, to=ir.DataType.from_numpy(dtype)), np.ones((), dtype))
    return op("Div", sums, op("Unsqueeze", op("Sqrt", counts) if pooling == "sqrtn" else counts, [1]))
