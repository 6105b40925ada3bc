"""Sending many arrays to the GPU as one of each type, and cutting them apart there."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from itertools import accumulate
from typing import Any

import onnx_ir as ir

from rawserve.artifact.packing import Cut, Join
from rawserve.artifact.rewriting.builder import Builder

_MAX_OUTPUTS = 4
"""With more outputs of unequal sizes, CUDA's `Split` copies four arrays from the host, one as long as its input."""
_READ_ON_THE_HOST = {"GRU": 4, "LSTM": 4, "RNN": 4}
"""The lengths of a recurrent layer. Bringing them back from the GPU would make the host wait."""

Namer = Callable[[str], str]


def split_tree(
    graph: ir.Graph, joined: ir.Value, parts: Sequence[int], new_name: Namer
) -> tuple[list[ir.Value], list[Cut]]:
    """Cuts a vector into pieces, each of so many parts, with a tree of as few `Split` nodes as can be."""
    edges = [0, *accumulate(parts)]
    trees: list[Any] = [(edges[at], edges[at + 1], ()) for at in range(len(parts))]
    at = 0
    while len(trees) > 1:
        at = at if at + _MAX_OUTPUTS <= len(trees) else 0
        branches = trees[at : at + _MAX_OUTPUTS]
        trees[at : at + _MAX_OUTPUTS] = [(branches[0][0], branches[-1][1], branches)]
        at += 1
    cuts: list[Cut] = []

    def leaves(value: ir.Value, branches: Any) -> list[ir.Value]:
        if not branches:
            return [value]
        sizes = ir.val(name := new_name("sizes"), ir.DataType.INT64, [len(branches)])
        graph.inputs.append(sizes)
        cuts.append(Cut(name, [*(start for start, _, _ in branches), branches[-1][1]]))
        outputs = ir.node("Split", [value, sizes], num_outputs=len(branches), graph=graph).outputs
        return [leaf for output, branch in zip(outputs, branches, strict=True) for leaf in leaves(output, branch[2])]

    return leaves(joined, trees[0][2]), cuts


def join_inputs(graph: ir.Graph, apart: Collection[str], new_name: Namer) -> list[Join]:
    """Replaces the graph's inputs, but for those that are named, by one for each type."""
    by_type: dict[ir.DataType | None, list[ir.Value]] = defaultdict(list)
    for value in graph.inputs:
        if value.name not in apart and _can_join(value):
            by_type[value.dtype].append(value)
    op, steps = Builder(graph), []
    for dtype, values in by_type.items():
        if len(values) == 1:
            continue
        graph.inputs.append(joined := ir.val(name := new_name("joined"), dtype, [None]))
        pieces, cuts = split_tree(graph, joined, [1] * len(values), new_name)
        steps.append(Join(name, [str(value.name) for value in values], cuts))
        for value, piece in zip(values, pieces, strict=True):
            assert value.shape is not None
            shape = [size if isinstance(size, int) else -1 for size in value.shape]
            ir.convenience.replace_all_uses_with(value, piece if shape == [-1] else op("Reshape", piece, shape))
            graph.inputs.remove(value)
    return steps


def _can_join(value: ir.Value) -> bool:
    """Its length must give its shape. One of a fixed size is a shape itself, which ONNX Runtime reads on the host."""
    if value.shape is None or value.is_initializer() or value.dtype == ir.DataType.STRING:
        return False
    fixed = [size for size in value.shape if isinstance(size, int)]
    is_read = any(_READ_ON_THE_HOST.get(node.op_type) == position for node, position in value.uses())
    return len(fixed) == len(value.shape) - 1 and all(fixed) and not is_read
