"""Keeping some features' columns apart from the others' for longer, where a graph joins them side by side."""

from collections.abc import Callable
from itertools import groupby
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from rawmodel.compiling.calls import array_of
from rawmodel.compiling.dependencies import Dependencies
from rawmodel.compiling.trials import Facts
from rawserve.artifact.rewriting.builder import Builder
from rawserve.artifact.rewriting.edits import hand_over, inputs_of

_RESHAPES = ("Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze")
_SELECTIONS = ("Gather", "Slice", "Split")
_LEAF = 2**32

Pays = Callable[[int, int], bool]
"""Whether to split off a linear layer's share of so many inputs, for so many outputs."""


class Regrouper:
    """Follows each column through the nodes that only move columns, back to the value that made it, its *leaf*.

    A column's origin is its leaf's number times `_LEAF`, plus its place in that leaf's row.
    """

    def __init__(self, graph: ir.Graph, dependencies: Dependencies, facts: Facts) -> None:
        self._graph, self._op = graph, Builder(graph)
        self._dependencies, self._facts = dependencies, facts
        self._leaves: list[ir.Value] = []
        self._origins: dict[ir.Value, NDArray[np.int64] | None] = {}

    def regroup(self, pays: Pays) -> None:
        nodes = [node for node in self._graph if not node.domain]
        for node in nodes:
            mixed = [value for value in node.outputs if self._dependencies.is_mixed(value)]
            if node.op_type in _SELECTIONS:
                for value in mixed:
                    self._select_from_leaves(value)
            elif mixed and node.op_type in ("Gemm", "MatMul"):
                self._split_linear(node, pays)
        for node in nodes:
            if node.op_type == "Concat" and self._dependencies.is_mixed(node.outputs[0]):
                self._join_neighbours(node)

    def _select_from_leaves(self, value: ir.Value) -> None:
        """Columns that are cut out of a joined tensor again depend only on what they came from."""
        if (origins := self._origins_of(value)) is None or not origins.size:
            return
        leaves = [self._leaves[number] for number in np.unique(origins // _LEAF)]
        if value not in leaves and len({self._dependencies.is_own(leaf) for leaf in leaves}) == 1:
            new = self._joined(origins.ravel())
            new = new if origins.ndim == 2 else self._op("Reshape", new, [-1, *origins.shape[1:]])
            self._replace(value, new)

    def _split_linear(self, node: ir.Node, pays: Pays) -> None:
        """x·W is the sum of each part of x times its own rows of W."""
        op, (inputs, weights, *bias) = self._op, inputs_of(node)
        matrix, origins, attributes = array_of(weights), self._origins_of(inputs), node.attributes
        is_plain = attributes.get_float("alpha", 1) == attributes.get_float("beta", 1) == 1
        if matrix is None or origins is None or not matrix.ndim == origins.ndim == 2 or matrix.dtype != np.float32:
            return
        if not is_plain or attributes.get_int("transA"):
            return
        matrix, origins = matrix.T if attributes.get_int("transB", 0) else matrix, origins[0]
        is_own = np.array([self._dependencies.is_own(leaf) for leaf in self._leaves])[origins // _LEAF]
        if not is_own.any() or not pays(int(is_own.sum()), matrix.shape[1]):
            return
        fixed = [value for value in bias if not self._dependencies.of(value)]
        result = op("Gemm", self._joined(origins[is_own]), np.ascontiguousarray(matrix[is_own]), *fixed)
        if bias and not fixed:
            result = op("Add", *bias, result)
        if not is_own.all():
            result = op("Gemm", self._joined(origins[~is_own]), np.ascontiguousarray(matrix[~is_own]), result)
        if last := result.producer():  # The report names it, and the user knows only the old name.
            last.name, node.name = node.name, None
        self._replace(node.outputs[0], result)

    def _join_neighbours(self, node: ir.Node) -> None:
        """So that they are fetched for each row in one step."""
        axis, inputs = node.attributes.get_int("axis"), list[ir.Value]()
        for is_own, run in groupby(inputs_of(node), self._dependencies.is_own):
            values = list(run)
            can_join = is_own and len(values) > 1 and all(self._facts.row_shape(each) is not None for each in values)
            inputs += [self._op("Concat", *values, axis=axis)] if can_join else values
        node.resize_inputs(len(inputs))
        for at, value in enumerate(inputs):
            node.replace_input_with(at, value)

    def _replace(self, old: ir.Value, new: ir.Value) -> None:
        new = ir.node("Identity", [new], graph=self._graph).outputs[0] if old.is_graph_output() else new
        self._facts.inherit(new, old)
        hand_over(old, new)

    def _joined(self, origins: NDArray[np.int64]) -> ir.Value:
        """These columns, as [rows, columns]."""
        op, pieces = self._op, []
        for run in np.split(origins, np.flatnonzero(np.diff(origins // _LEAF)) + 1):
            leaf, places = self._leaves[run[0] // _LEAF], run % _LEAF
            shape = self._facts.row_shape(leaf) or ()
            piece = leaf if len(shape) == 1 else op("Flatten", leaf)
            if (np.diff(places) != 1).any():
                piece = op("Gather", piece, places, axis=1)
            elif len(places) < np.prod(shape):
                piece = op("Slice", piece, places[:1], places[-1:] + 1, [1])
            pieces.append(piece)
        return op("Concat", *pieces, axis=1) if len(pieces) > 1 else pieces[0]

    def _origins_of(self, value: ir.Value) -> NDArray[np.int64] | None:
        """For one row, in the value's own shape. None unless its first axis is the rows, and the others are fixed."""
        if value not in self._origins:
            found = None
            if self._facts.row_axis(value) == 0 and (shape := self._facts.row_shape(value)) is not None:
                found = self._moved(value, (1, *shape)) if self._dependencies.is_mixed(value) else None
                if found is None or found.shape != (1, *shape):
                    found = len(self._leaves) * _LEAF + np.arange(np.prod(shape, dtype=np.int64)).reshape(1, *shape)
                    self._leaves.append(value)
            self._origins[value] = found
        return self._origins[value]

    def _moved(self, value: ir.Value, shape: tuple[int, ...]) -> NDArray[np.int64] | None:
        """Does to the origins what its node does to the columns. None if that does more than move them."""
        node = value.producer()
        if node is None or node.domain or node.op_type not in ("Concat", "Transpose", *_RESHAPES, *_SELECTIONS):
            return None
        inputs = inputs_of(node)
        parts: list[Any] = [self._origins_of(each) for each in (inputs if node.op_type == "Concat" else inputs[:1])]
        if any(part is None for part in parts):
            return None
        source = parts[0]
        if node.op_type in _RESHAPES:
            return source.reshape(shape) if source.size == np.prod(shape) else None
        if node.op_type == "Transpose":
            return np.transpose(source, node.attributes.get_ints("perm"))
        if node.op_type == "Slice":
            return _sliced(source, [array_of(each) for each in node.inputs[1:]], len(inputs) - 1)
        if not (axis := node.attributes.get_int("axis", 0) % source.ndim):
            return None
        if node.op_type == "Concat":
            return np.concatenate(parts, axis)
        if node.op_type == "Gather":
            return None if (indices := array_of(inputs[1])) is None else np.take(source, indices, axis)
        return self._split_off(node, value, source, axis)

    def _split_off(
        self, node: ir.Node, value: ir.Value, source: NDArray[np.int64], axis: int
    ) -> NDArray[np.int64] | None:
        if len(node.inputs) == 1:
            sizes: Any = [-(-source.shape[axis] // len(node.outputs))] * len(node.outputs)
        elif (sizes := array_of(node.inputs[1])) is None:
            return None
        return np.split(source, np.cumsum(sizes)[:-1], axis)[node.outputs.index(value)]


def _sliced(source: NDArray[np.int64], parameters: list[Any], given: int) -> NDArray[np.int64] | None:
    if sum(each is not None for each in parameters) < given:
        return None
    given_or_none: list[Any] = [*parameters, None, None]
    starts, ends, axes, steps = given_or_none[:4]
    index = [slice(None)] * source.ndim
    for at, axis in enumerate(range(len(starts)) if axes is None else axes):
        index[axis] = slice(int(starts[at]), int(ends[at]), None if steps is None else int(steps[at]))
    return source[tuple(index)]
