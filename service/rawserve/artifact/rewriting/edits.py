"""Reading and changing the nodes that a graph has."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any

import onnx_ir as ir


def single_number(value: ir.Value) -> Any:
    """None unless it is a constant of one number."""
    tensor = ir.convenience.get_const_tensor(value)
    return tensor.numpy().item() if tensor is not None and tensor.size == 1 else None


def inputs_of(node: ir.Node) -> list[ir.Value]:
    return [value for value in node.inputs if value is not None]


def sources_of(values: Iterable[ir.Value]) -> set[ir.Value]:
    """The inputs that these values are computed from."""
    seen = set(pending := list(values))
    while pending:
        node = pending.pop().producer()
        new = {value for value in (node.inputs if node else ()) if value is not None} - seen
        seen |= new
        pending += new
    return {value for value in seen if value.producer() is None and value.const_value is None}


def hand_over(old: ir.Value, new: ir.Value) -> None:
    """Replaces a value. An output of the graph passes its name on too."""
    if old.is_graph_output():
        old.name, typed_like(old, new).name = new.name, old.name
    ir.convenience.replace_all_uses_with(old, new, replace_graph_outputs=True)


def replace(node: ir.Node, value: ir.Value) -> None:
    assert node.graph is not None
    hand_over(node.outputs[0], typed_like(node.outputs[0], value))
    node.graph.remove(node, safe=True)


def typed_like(model: ir.Value, value: ir.Value) -> ir.Value:
    value.type, value.shape = model.type, model.shape
    return value


def remove_unused(graph: ir.Graph, but_for: Collection[ir.Value] = ()) -> None:
    """Removes the nodes of a sorted graph whose results nothing reads."""
    for node in reversed(graph):
        if not any(value.uses() or value.is_graph_output() or value in but_for for value in node.outputs):
            for inner in ir.traversal.RecursiveGraphIterator(ir.GraphView([], [], nodes=[node])):
                inner.resize_inputs(0)  # Or a loop's body would go on using the values outside it.
            graph.remove(node)


def extract(graph: ir.Graph, inputs: Sequence[ir.Value], outputs: Sequence[ir.Value]) -> ir.Graph:
    """A copy of what leads to these outputs, with only those of the inputs that it uses."""
    part = ir.convenience.extract(graph, inputs, outputs)
    for value in [each for each in part.inputs if not each.uses()]:
        part.inputs.remove(value)
        part.initializers.pop(str(value.name), None)
    return part
