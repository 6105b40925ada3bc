"""Appends nodes to a graph, and never the same node twice."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

OPSET, ML_DOMAIN, ML_OPSET = 18, "ai.onnx.ml", 4

Operand = ir.Value | NDArray[Any] | int | list[int]


def stored_pairs(keys: NDArray[Any], indices: NDArray[Any]) -> tuple[ir.TensorProtocol, ir.TensorProtocol]:
    """A vocabulary as `LabelEncoder` takes it, which is with at least one key."""
    if not len(keys):
        keys, indices = np.array(["" if keys.dtype == object else 0], keys.dtype), np.zeros(1, np.int64)
    if keys.dtype == object:
        return ir.StringTensor([key.encode() for key in keys], shape=ir.Shape([len(keys)])), ir.tensor(indices)
    return ir.tensor(keys), ir.tensor(indices)


class Builder:
    """Call it with an operator and its operands, to append that node and get its output.

    Python integers and lists of them become int64 constants. The caller sorts the graph when it is done.
    """

    def __init__(self, graph: ir.Graph) -> None:
        self.graph = graph
        self._made: dict[Hashable, ir.Value] = {}

    def __call__(self, operator: str, *operands: Operand, **attributes: Any) -> ir.Value:
        inputs = [each if isinstance(each, ir.Value) else self.constant(each) for each in operands]
        key = (operator, *inputs, *attributes.items())
        if key not in self._made:
            self._made[key] = self._append(ir.node(operator, inputs, attributes))
        return self._made[key]

    def split(self, joined: ir.Value, parts: Sequence[ir.Value]) -> Sequence[ir.Value]:
        """Cuts a vector into pieces as long as these."""
        sizes = self("Concat", *(self("Shape", part) for part in parts), axis=0)
        return ir.node("Split", [joined, sizes], num_outputs=len(parts), graph=self.graph).outputs

    def split_evenly(self, joined: ir.Value, count: int, axis: int) -> Sequence[ir.Value]:
        if count == 1:
            return [joined]
        attributes = {"axis": axis} | ({"num_outputs": count} if self.graph.opset_imports[""] >= OPSET else {})
        return ir.node("Split", [joined], attributes, num_outputs=count, graph=self.graph).outputs

    def stack(self, vectors: Sequence[ir.Value]) -> ir.Value:
        """Vectors of one length, as the rows of a matrix."""
        return self("Reshape", self("Concat", *vectors, axis=0), [len(vectors), -1])

    def length(self, vector: ir.Value) -> ir.Value:
        """On a GPU, `Size` would make the host wait for it."""
        return self("Squeeze", self("Shape", vector))

    def shifted(self, indices: ir.Value, first: int) -> ir.Value:
        return self("Add", indices, first) if first else indices

    def strings(self, strings: Sequence[str]) -> ir.Value:
        tensor = ir.StringTensor([each.encode() for each in strings], shape=ir.Shape([len(strings)]))
        return self._append(ir.node("Constant", [], {"value": tensor}))

    def initializer(self, name: str, array: NDArray[Any] | ir.LazyTensor) -> ir.Value:
        while name in self.graph.initializers:
            name += "_"
        tensor = array if isinstance(array, ir.LazyTensor) else ir.tensor(array)
        tensor.name = name
        value = ir.Value(name=name, shape=ir.Shape(array.shape), type=ir.TensorType(tensor.dtype), const_value=tensor)
        self.graph.register_initializer(value)
        return value

    def encode_labels(
        self, values: ir.Value, keys: ir.TensorProtocol | ir.Attr, indices: ir.TensorProtocol | ir.Attr
    ) -> ir.Value:
        """Each of `values` to its key's index, or to 0. The int64 form runs on CUDA, and the string form on the CPU."""
        attributes = {"keys_tensor": keys, "values_tensor": indices, "default_tensor": ir.tensor(np.zeros(1, np.int64))}
        self.graph.opset_imports[ML_DOMAIN] = max(ML_OPSET, self.graph.opset_imports.get(ML_DOMAIN, 0))
        return self._append(ir.node("LabelEncoder", [values], attributes, domain=ML_DOMAIN))

    def constant(self, given: NDArray[Any] | int | list[int]) -> ir.Value:
        array = given if isinstance(given, np.ndarray) else np.array(given, np.int64)
        key = (array.dtype, array.shape, array.tobytes())
        if key not in self._made:
            self._made[key] = self._store(array)
        return self._made[key]

    def _store(self, array: NDArray[Any]) -> ir.Value:
        return self.initializer(f"constant_{len(self._made)}", array)

    def _append(self, node: ir.Node) -> ir.Value:
        self.graph.append(node)
        return node.outputs[0]
