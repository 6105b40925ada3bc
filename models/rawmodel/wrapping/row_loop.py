"""A graph whose first axis is fixed at 1, inside a `Scan` that gives it the rows of a batch one at a time."""

from typing import Any

import onnx_ir as ir

from rawmodel.errors import ExportError
from rawmodel.wrapping.layout import Layout
from rawserve.artifact.rewriting.builder import Builder


def takes_one_row(layout: Layout) -> bool:
    """Raises if such a graph takes a list with offsets, which has no axis of rows to scan."""
    fixed = [feed.input.name for feed in layout.feeds if feed.input.takes_one_row]
    if fixed and any(feed.parts[0].role == "offsets" for feed in layout.feeds):
        raise ExportError(
            f"input {fixed[0]!r} has a first axis of 1, and a list with offsets needs a free one; export it with a "
            "dynamic first axis (`dynamic_shapes` in torch.onnx.export, from an example of 2 rows or more)"
        )
    return bool(fixed)


def loop_over_rows(model: ir.Model) -> None:
    """The inputs and outputs keep their names. The weights stay in the main graph, where a data file can hold them."""
    body = model.graph
    weights = [body.initializers.pop(name) for name in list(body.initializers)]
    inputs = list(map(_for_batch, body.inputs))
    model.graph = ir.Graph(inputs, [], nodes=[], initializers=weights, opset_imports=body.opset_imports, name="rows")
    op = Builder(model.graph)
    attributes: dict[str, Any] = {"body": body, "num_scan_inputs": len(inputs)}
    rows = [op("Unsqueeze", value, [1]) for value in inputs]
    scan = ir.node("Scan", rows, attributes, num_outputs=len(body.outputs), graph=model.graph)
    for own, stacked in zip(body.outputs, scan.outputs, strict=True):
        ir.node("Squeeze", [stacked, op.constant([1])], outputs=[output := _for_batch(own)], graph=model.graph)
        model.graph.outputs.append(output)


def _for_batch(value: ir.Value) -> ir.Value:
    """A value that takes this one's name, with a free first axis."""
    name, value.name = value.name, f"{value.name}.row"
    return ir.Value(name=name, type=value.type, shape=value.shape and ir.Shape([None, *value.shape[1:]]))
