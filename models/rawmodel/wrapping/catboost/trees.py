"""The nodes that find each tree's leaf from the splits' bits, and add the leaves up."""

from collections.abc import Iterator, Sequence
from functools import partial, reduce
from itertools import groupby
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from rawmodel.wrapping.catboost.lines import binary_numbers, padded, pick
from rawmodel.wrapping.catboost.model import BranchingTree, CatBoostModel, SymmetricTree
from rawserve.artifact.rewriting.builder import Builder

_GROUP_VALUES, _LEAST_GROUP_TREES = 1024, 16
"""Trees run in groups, so that a row holds about this many leaf values at a time."""
_PADDED_DEPTH = 6


def raw_scores(op: Builder, model: CatBoostModel, bits: ir.Value) -> ir.Value:
    """[rows, dimensions], in float64, since a float32 sum of a thousand leaves is off in its fifth digit."""
    sums = []
    for trees in _groups(model.trees, len(model.bias)):
        if isinstance(trees[0], SymmetricTree):
            found = binary_numbers(op, bits, [tree.splits for tree in trees])
        else:
            found = _branching_leaves(op, trees, bits)
        sums.append(_sum_of_leaves(op, padded([tree.leaves for tree in trees]) * model.scale, found))
    return op("Add", reduce(partial(op, "Add"), sums), model.bias)


def _groups(trees: Sequence[Any], dimensions: int) -> Iterator[list[Any]]:
    """A group is padded to its deepest tree, which for a symmetric one doubles the leaves with each level."""
    most = max(_GROUP_VALUES // dimensions, _LEAST_GROUP_TREES)
    ordered = sorted(trees, key=lambda tree: tree.depth)
    for _, alike in groupby(ordered, lambda tree: max(tree.depth, _PADDED_DEPTH)):
        members = list(alike)
        yield from (members[first : first + most] for first in range(0, len(members), most))


def _branching_leaves(op: Builder, trees: Sequence[BranchingTree], bits: ir.Value) -> ir.Value:
    """[trees, rows]. All rows go down one level at a time, and one that has its leaf stays there."""
    bits = op("Cast", bits, to=ir.DataType.INT32)
    splits = padded([tree.splits for tree in trees])
    children = padded([tree.children for tree in trees]).astype(np.int32).reshape(len(trees), -1)
    nodes = op("GatherElements", children, pick(op, bits, splits[:, 0]), axis=1)
    for _ in range(trees[-1].depth - 1):
        sides = op("GatherElements", bits, op("GatherElements", splits, nodes, axis=1))
        nodes = op("GatherElements", children, op("Add", op("Add", nodes, nodes), sides), axis=1)
    return nodes


def _sum_of_leaves(op: Builder, leaves: NDArray[np.float64], found: ir.Value) -> ir.Value:
    """`leaves` is [trees, leaves, dimensions]. `Gather` is quick for several numbers at a time, and slow for one."""
    trees, count, dimensions = leaves.shape
    if dimensions == 1:
        values = op("GatherElements", op.initializer("leaves", leaves[..., 0]), found, axis=1)
    else:
        places = op("Add", found, count * np.arange(trees, dtype=np.int32)[:, None])
        values = op(
            "Reshape", op("Gather", op.initializer("leaves", leaves.reshape(-1, dimensions)), places), [trees, -1]
        )
    return op("Reshape", op("MatMul", np.ones((1, trees)), values), [-1, dimensions])
