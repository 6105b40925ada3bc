"""Which columns of a graph's inputs each of its slices holds, as in `x[:, 3:4].long()`.

Nodes that only pick and arrange values are run on inputs whose every cell holds its own number. That follows any
spelling of a slice, with no rule for each operator.
"""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from rawserve.artifact.devices import choose_device
from rawserve.artifact.external_data import Weights
from rawserve.artifact.rewriting.edits import extract, inputs_of
from rawserve.artifact.session import start_session

_ARRANGING = {"Cast", "Concat", "Flatten", "Gather", "Identity", "Reshape", "Slice", "Split", "Squeeze", "Unsqueeze"}
_MEASURING = ("Shape", "Size")
_EXACT_TYPES = (ir.DataType.INT32, ir.DataType.INT64, ir.DataType.FLOAT, ir.DataType.DOUBLE)
_ROWS = 3


class Selections:
    """The columns of the given inputs are numbered on from one to the next. Each input has its row's shape."""

    def __init__(self, model: ir.Model, row_shapes: Mapping[ir.Value, tuple[int, ...]]) -> None:
        self._width = sum(int(np.prod(shape)) for shape in row_shapes.values())
        cells, first = np.arange(_ROWS * self._width).reshape(_ROWS, self._width), 0
        self._cells: dict[ir.Value, NDArray[Any]] = {}
        for value, shape in row_shapes.items():
            own = cells[:, first : (first := first + int(np.prod(shape)))]
            if value.dtype in _EXACT_TYPES:
                self._cells[value] = own.reshape(_ROWS, *shape).astype(value.dtype.numpy())
        self._nodes = _arranging_nodes(model.graph, self._cells)
        if outputs := [value for node in self._nodes for value in node.outputs]:
            part = ir.Model(extract(model.graph, list(self._cells), outputs), ir_version=model.ir_version)
            for value in part.graph.outputs:
                value.type = value.shape = None
            used = {value.name for value in part.graph.inputs}
            feed = {value.name: array for value, array in self._cells.items() if value.name in used}
            try:
                graph = ir.to_proto(part).SerializeToString()
                runtime = start_session(graph, choose_device("cpu"), 1, (), Weights()).runtime
                self._cells.update(zip(outputs, runtime.run(None, feed), strict=True))
            except Exception:  # Its exceptions share no base class. Nothing is then known of any slice.
                self._nodes = {}

    def columns(self, value: ir.Value) -> NDArray[np.int64] | None:
        """In the shape of one of its rows, if every row holds these columns of the same row of the inputs."""
        if (cells := self._cells.get(value)) is None or cells.shape[:1] != (_ROWS,):
            return None
        rows, columns = np.divmod(cells.astype(np.int64), self._width)
        is_aligned = all((rows[at] == at).all() and (columns[at] == columns[0]).all() for at in range(_ROWS))
        return np.asarray(columns[0]) if is_aligned else None

    def read_columns(self, but_by: Collection[ir.Node]) -> set[int]:
        """Those whose values any other node computes with, or that are in an output."""
        read: set[int] = set()
        for value, cells in self._cells.items():
            readers = (node for node in value.consumers() if node not in self._nodes and node not in but_by)
            if value.is_graph_output() or any(node.op_type not in _MEASURING for node in readers):
                read.update((cells.astype(np.int64) % self._width).ravel().tolist())
        return read


def _arranging_nodes(graph: ir.Graph, inputs: Collection[ir.Value]) -> dict[ir.Node, None]:
    """How they arrange their values may follow from constants and from sizes, but never from other values."""
    selected, fixed = set(inputs), set(graph.initializers.values())
    nodes: dict[ir.Node, None] = {}
    for node in graph:
        operands = inputs_of(node)
        count = len(operands) if node.op_type == "Concat" else 1
        if node.domain or node.attributes.get_int("to", ir.DataType.INT64) not in _EXACT_TYPES:
            continue
        if node.op_type in _ARRANGING and selected.issuperset(operands[:count]) and fixed.issuperset(operands[count:]):
            selected.update(node.outputs)
            nodes[node] = None
        elif (node.op_type in _MEASURING and operands[0] in selected) or (
            node.op_type in (*_ARRANGING, "Constant") and fixed.issuperset(operands)
        ):
            fixed.update(node.outputs)
    return nodes
