"""An estimate of the arithmetic that a node does, from the sizes of its values."""

import math

import onnx_ir as ir

from rawmodel.compiling.trials import Facts
from rawserve.artifact.rewriting.host import function_kind


def work_of(node: ir.Node, facts: Facts) -> float:
    """Multiplications for a layer, and otherwise the numbers that it makes."""

    def shape(value: ir.Value | None) -> tuple[int, ...]:
        if value is not None and value.const_value is not None:
            return tuple(value.const_value.shape.numpy())
        return () if (example := facts.example(value)) is None else example.shape

    def size(value: ir.Value | None) -> int:
        return math.prod(shape(value))

    made = sum(map(size, node.outputs))
    if node.op_type in ("Gemm", "MatMul", "FusedMatMul") and shape(node.inputs[0]):
        return made * shape(node.inputs[0])[-1]
    if node.op_type in ("GRU", "LSTM", "RNN") and shape(node.inputs[0]):
        return size(node.inputs[0]) / shape(node.inputs[0])[-1] * (size(node.inputs[1]) + size(node.inputs[2]))
    if node.op_type == "Conv" and shape(node.inputs[1]):
        return made * size(node.inputs[1]) / shape(node.inputs[1])[0]
    if function_kind(node) == "Pool" and shape(node.inputs[0]):
        return sum(map(size, node.inputs[2:])) * shape(node.inputs[0])[-1]
    return made
