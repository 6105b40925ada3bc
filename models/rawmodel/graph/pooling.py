"""Pooling of ragged bags in standard operators, with no loop and no padding to the longest row.

A bag is cut into pieces of 8 slots. Empty slots point at a row of zeros, one reduction pools every piece, and a scatter
adds each bag's later pieces to its first. There is room for one later piece at every 8th value, so every size follows
from the inputs' shapes, and a GPU is never asked for one. `ScatterND` would be faster, but on the CPU it gives wrong
sums with several threads; differences of a running sum let one row's huge value spoil its neighbours.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from rawserve.artifact.packing import POOLING_POWERS
from rawserve.artifact.rewriting.builder import Builder

_SLOTS = 8
_PADDING_SLOTS = 2 * _SLOTS
"""So many entries follow the values, which leaves a later piece even for a batch of empty bags."""
_PADDING = -1
"""As a position it is the last entry that `with_padding` adds; as that entry, the table's added row of zeros."""
_END = 2**63 - 1
_MINUS_ONE = ir.tensor(np.array([-1], np.float32))


class PoolingPass(NamedTuple):
    """Lists that are pooled together, which are all `max` or none. A `spread` may name the bag of each row."""

    offsets: Sequence[ir.Value]
    poolings: Sequence[str]
    width: int
    dtype: np.dtype[Any]
    spread: ir.Value | None


def with_padding(op: Builder, *indices: ir.Value) -> ir.Value:
    """The indices, joined and padded. The result is never empty, since CUDA's reductions mishandle empty tensors."""
    return op("Concat", *indices, [_PADDING] * _PADDING_SLOTS, axis=0)


def pool_weighted(op: Builder, embedded: ir.Value, weights: ir.Value, plan: PoolingPass) -> ir.Value:
    """One list. Its `mean` is the weighted sum over Σw, and its `sqrtn` over √Σw². Both are zeros where that is 0."""
    weights = op("Unsqueeze", weights, [1])
    values, (pooling,), width = op("Mul", embedded, weights), plan.poolings, plan.width
    if pooling in ("sum", "max"):
        return pool(op, values, None, plan)[0]
    joined = op("Concat", values, weights if pooling == "mean" else op("Mul", weights, weights), axis=1)
    (both,) = pool(op, joined, None, plan._replace(poolings=["sum"], width=width + 1))
    sums, totals = op("Slice", both, [0], [width], [1]), op("Slice", both, [width], [_END], [1])
    zero, divisors = np.zeros((), plan.dtype), totals if pooling == "mean" else op("Sqrt", totals)
    return op("Where", op("Equal", totals, zero), zero, op("Div", sums, divisors))


def pool(op: Builder, table: ir.Value, indices: ir.Value | None, plan: PoolingPass) -> Sequence[ir.Value]:
    """Each list's result is [B, width], and exact zeros for an empty bag.

    `table` ends with a row of zeros, and `indices` is what `with_padding` made of the lists' indices. With no
    `indices`, the table holds one list's own values, in order, and nothing else.
    """
    offsets, poolings, width, dtype, spread = plan
    starts, ends = _bounds(op, offsets)
    if indices is None:
        table = op("Concat", table, np.zeros((_PADDING_SLOTS, width), dtype), axis=0)
    size = op("Squeeze", op("Shape", table, end=1)) if indices is None else op.length(indices)
    # Later piece j belongs to the bag that holds value 8j + 7. Counting the bags that end after that value gives the
    # bag, as an index from the end. The count is in floats, since CUDA's scatter adds any 8 bytes as a double.
    limits = op("Range", _SLOTS, size, _SLOTS)
    zeros = op("ConstantOfShape", op("Shape", limits))
    minus_ones = op("ConstantOfShape", count := op("Shape", ends), value=_MINUS_ONE)
    marks = op("ScatterElements", zeros, op("Div", ends, _SLOTS), minus_ones, reduction="add")
    bags = op("CumSum", op("Cast", marks, to=ir.DataType.INT64), 0, exclusive=1, reverse=1)

    # Pieces start a multiple of 8 into their bag, so a bag is cut alike wherever it stands in a batch.
    bag_starts = op("GatherElements", starts, bags)
    firsts = op("Concat", starts, op("Add", limits, op("Mod", bag_starts, _SLOTS)), axis=0)
    stops = op("Concat", ends, op("GatherElements", ends, bags), axis=0)
    positions = op("Add", firsts, np.arange(_SLOTS, dtype=np.int64)[:, None])
    is_max = poolings[0] == "max"
    filler: ir.Value | int = _PADDING
    if is_max:  # A zero could be the maximum, so the spare slots repeat the bag's first value, if it has one.
        origins = op("Concat", starts, bag_starts, axis=0)
        filler = op("Where", op("Less", origins, stops), origins, _PADDING)
    slots = op("Where", op("Less", positions, stops), positions, filler)
    if indices is not None:  # On the CPU, `Gather` makes a call for each number, and is several times slower.
        slots = op("GatherElements", indices, op("Reshape", slots, [-1]))
    embedded = op("Gather", table, slots)

    if is_max:
        pieces = op("ReduceMax", op("Reshape", embedded, [_SLOTS, -1, width]), [0], keepdims=0)
    else:  # On the CPU, `ReduceSum` over so short an axis is slower than a product with ones.
        sums = op("MatMul", np.ones((1, _SLOTS), dtype), op("Reshape", embedded, [_SLOTS, -1]))
        pieces = op("Reshape", sums, [-1, width])
    heads, tails = op("Slice", pieces, [0], count), op("Slice", pieces, count, [_END])
    targets = op("Expand", op("Unsqueeze", bags, [1]), [1, width])
    pooled = op("ScatterElements", heads, targets, tails, reduction="max" if is_max else "add")
    if not is_max and set(poolings) != {"sum"}:
        pooled = op("Div", pooled, _divisors(op, op("Sub", ends, starts), poolings, dtype))
    if spread is not None:
        # A fed spread picks every row's bag, and the slice is empty. An empty one picks none, and the slice is all.
        pooled = op("Concat", op("Gather", pooled, spread), op("Slice", pooled, op("Shape", spread), [_END]), axis=0)
    return op.split_evenly(pooled, len(offsets), axis=0)


def _bounds(op: Builder, offsets: Sequence[ir.Value]) -> tuple[ir.Value, ir.Value]:
    """Where each bag of each list starts and ends, once the lists' values follow each other."""
    if len(offsets) == 1:
        return op("Slice", offsets[0], [0], [-1]), op("Slice", offsets[0], [1], [_END])
    stacked = op.stack(offsets)
    shifted = op("Add", stacked, op("CumSum", op("Slice", stacked, [-1], [_END], [1]), 0, exclusive=1))
    starts, ends = op("Slice", shifted, [0], [-1], [1]), op("Slice", shifted, [1], [_END], [1])
    return op("Reshape", starts, [-1]), op("Reshape", ends, [-1])


def _divisors(op: Builder, lengths: ir.Value, poolings: Sequence[str], dtype: np.dtype[Any]) -> ir.Value:
    counts = op("Max", op("Cast", lengths, to=ir.DataType.from_numpy(dtype)), np.ones((), dtype))
    if len(set(poolings)) > 1:
        powers = np.array([[POOLING_POWERS[pooling]] for pooling in poolings], dtype)
        counts = op("Pow", op("Reshape", counts, [len(poolings), -1]), powers)
    elif poolings[0] == "sqrtn":
        counts = op("Sqrt", counts)
    return op("Reshape", counts, [-1, 1])
