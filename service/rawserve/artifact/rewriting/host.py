"""Which values of a graph the host works out, and the names under which steps and stages pass arrays on."""

import math
from collections.abc import Collection, Sequence
from itertools import count

import onnx_ir as ir

from rawserve.artifact.manifest import FUNCTION_DOMAIN
from rawserve.artifact.rewriting.builder import Builder
from rawserve.artifact.rewriting.edits import inputs_of

_LIGHT = {
    *("Abs", "Add", "And", "Cast", "Clip", "Concat", "Constant", "Div", "Equal", "Flatten", "Floor", "Gather"),
    *("Greater", "GreaterOrEqual", "Identity", "IsNaN", "Less", "LessOrEqual", "Max", "Min", "Mod", "Mul", "Neg"),
    *("Not", "Or", "ReduceMax", "Reshape", "Sign", "Slice", "Squeeze", "Sub", "Unsqueeze", "Where", "CumSum"),
}
_MAX_LIGHT_CONSTANT = 4
"""Enough for a number, a shape or some axes. A larger constant is a weight."""


def function_kind(node: ir.Node) -> str | None:
    return node.op_type.partition("_")[0] if node.domain == FUNCTION_DOMAIN else None


def fixed_size(value: ir.Value) -> float:
    """How many numbers it holds, or infinity if that may change."""
    return math.prod(value.shape.numpy()) if value.shape is not None and value.shape.is_static() else math.inf


class Host:
    """The host's share of one graph, which grows as the nodes are visited in order.

    `values` are the inputs and what the host makes of them. `constants` go into whichever stage needs them. `read` are
    the values that steps read, and `kernels` the functions that the host runs with a kernel.
    """

    def __init__(self, graph: ir.Graph, kernels: Collection[str]) -> None:
        self.op = Builder(graph)
        self.values = set(graph.inputs)
        self.constants = set(graph.initializers.values()) - self.values
        self.read: dict[ir.Value, None] = {}
        self.kernels = set(kernels)
        self._wide = {value for value in graph.inputs if any(size != 1 for size in (value.shape or ())[1:])}
        self._taken = set(ir.convenience.create_value_mapping(graph))
        self._numbers = count()

    def has(self, values: Sequence[ir.Value]) -> bool:
        return all(value in self.values or value in self.constants for value in values)

    def take_if_light(self, node: ir.Node) -> None:
        """Takes arithmetic on single values, which costs a GPU a launch and the host almost nothing."""
        inputs = inputs_of(node)
        if node.domain or node.op_type not in _LIGHT or not self.has(inputs):
            return
        constants = [value for value in inputs if value in self.constants]
        if len(constants) == len(inputs):
            self.constants.update(node.outputs)
        elif (
            self._wide.isdisjoint(inputs)
            and all(fixed_size(value) <= _MAX_LIGHT_CONSTANT for value in constants)
            and all(value.dtype is not None for value in node.outputs)
            and (node.op_type != "Gather" or inputs[1] in constants)
        ):
            self.values.update(node.outputs)

    def add(self, value: ir.Value, dtype: ir.DataType, *shape: int | None) -> ir.Value:
        """Takes the result of a new node."""
        value.name, value.type, value.shape = self.new_name("host"), ir.TensorType(dtype), ir.Shape(shape)
        self.values.add(value)
        return value

    def name_for_step(self, value: ir.Value) -> str:
        self.read[value] = None
        return str(value.name)

    def new_input(self, stem: str, dtype: ir.DataType, *shape: int | None) -> ir.Value:
        """An input of the device's stage, which a step must fill."""
        value = ir.Value(name=self.new_name(stem), type=ir.TensorType(dtype), shape=ir.Shape(shape))
        self.op.graph.inputs.append(value)
        return value

    def new_name(self, stem: str) -> str:
        return next(name for number in self._numbers if (name := f"__{stem}_{number}") not in self._taken)
