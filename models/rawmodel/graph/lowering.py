"""Turns a traced graph into the file's: real nodes for the placeholders, unknown counts, and the final names."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray
from onnx_ir.passes import common as passes

from rawmodel.errors import ExportError
from rawmodel.features import spellings
from rawmodel.graph.builder import Builder
from rawmodel.graph.pooling import pool, with_spare
from rawmodel.graph.tracer import Traced
from rawmodel.nn.tracing import DOMAIN, POOL, REMAP, Pairs
from rawserve.artifact.manifest import UNKNOWN_COUNTS
from rawserve.signature.batch import Signature
from rawserve.signature.lists import ListFeature

_ROWS = "rows"


def lower(
    traced: Traced, signature: Signature, class_outputs: Mapping[str, Sequence[str]]
) -> tuple[dict[str, ir.Value], tuple[str, ...]]:
    """Changes `traced.model`. Returns its outputs by the names that clients see, and the counted features."""
    model, graph = traced.model, traced.model.graph
    passes.RemoveUnusedNodesPass()(model)
    if any(node.domain == DOMAIN and node.graph is not graph for node in graph.all_nodes()):
        raise ExportError("an Encoder or a Lookup runs inside a branch or a loop; call it once, before that")
    op = Builder(graph)
    counted = _lower_remaps(op, traced.remaps)
    _lower_pools(op)
    outputs = dict(zip(traced.output_names, graph.outputs, strict=True))
    for name, classes in class_outputs.items():
        if name not in outputs or outputs[name].dtype != ir.DataType.INT64:
            raise ExportError(f"the model has no int64 output {name!r} to turn into class names")
        outputs[name] = _class_names(op, outputs[name], classes)
    graph.outputs.clear()
    for name, value in outputs.items():
        if value.producer() is None or value in graph.outputs:
            outputs[name] = _typed_like(value, ir.node("Identity", [value], graph=graph).outputs[0])
        graph.outputs.append(outputs[name])
    order, counts = _count_unknown(op, signature, counted)
    if counts is not None:
        graph.outputs.append(counts)
    model.opset_imports.pop(DOMAIN, None)
    graph.sort()
    passes.RemoveUnusedNodesPass()(model)
    _name_interface(graph, signature, outputs)
    _strip(model)
    return outputs, order


def _placeholders(graph: ir.Graph, operator: str) -> list[Any]:
    return [node for node in graph if (node.domain, node.op_type) == (DOMAIN, operator)]


def _replace(node: ir.Node, value: ir.Value) -> None:
    assert node.graph is not None
    _typed_like(node.outputs[0], value)
    ir.convenience.replace_all_uses_with(node.outputs[0], value, replace_graph_outputs=True)
    node.graph.remove(node, safe=True)


def _typed_like(model: ir.Value, value: ir.Value) -> ir.Value:
    value.type, value.shape = model.type, model.shape
    return value


def _lower_remaps(op: Builder, remaps: Sequence[Pairs]) -> dict[str, ir.Value]:
    """Returns each counted feature's rows. Two encoders of one feature share a node, and so store its keys once."""
    counted: dict[str, ir.Value] = {}
    made: dict[ir.Value, list[tuple[tuple[NDArray[Any], ...], ir.Value]]] = {}
    for node in _placeholders(op.graph, REMAP):
        values, pairs = node.inputs[0], remaps[node.attributes["index"].as_int()]()
        earlier = made.setdefault(values, [])
        rows = next((rows for other, rows in earlier if all(map(np.array_equal, pairs, other))), None)
        if rows is None:
            earlier.append((pairs, rows := op.remap(values, *pairs)))
        if name := node.attributes["counted_as"].as_string():
            counted.setdefault(name, rows)
        _replace(node, rows)
    return counted


def _lower_pools(op: Builder) -> None:
    extended: dict[ir.Value, ir.Value] = {}
    for node in _placeholders(op.graph, POOL):
        table, rows, offsets = node.inputs
        pooling, width = node.attributes["pooling"].as_string(), node.attributes["width"].as_int()
        zeros = np.zeros((1, width), node.outputs[0].dtype.numpy())
        if table not in extended:
            # A table that something else reads is extended when the file loads, so that it is stored once.
            if table.is_initializer() and all(user.op_type == POOL for user in table.consumers()):
                array = np.concatenate([table.const_value.numpy(), zeros])
                extended[table] = op.initializer(f"{table.name}.with_zeros", array)
            else:
                extended[table] = op("Concat", table, zeros, axis=0)
        _replace(node, pool(op, extended[table], rows, offsets, pooling, width, zeros.dtype))


def _class_names(op: Builder, indices: ir.Value, classes: Sequence[str]) -> ir.Value:
    names = ir.StringTensor([name.encode() for name in classes], shape=ir.Shape([len(classes)]))
    constant = ir.node("Constant", [], {"value": names}, graph=op.graph).outputs[0]
    value = op("Gather", constant, indices)
    value.type, value.shape = ir.TensorType(ir.DataType.STRING), indices.shape
    return value


def _count_unknown(
    op: Builder, signature: Signature, counted: Mapping[str, ir.Value]
) -> tuple[tuple[str, ...], ir.Value | None]:
    """Scalars are counted together, since for one row the cost of a graph is its number of nodes."""

    def zeros(rows: ir.Value, axis: int, keepdims: int) -> ir.Value:
        return op("ReduceSum", op("Cast", op("Equal", rows, 0), to=ir.DataType.INT64), [axis], keepdims=keepdims)

    features = [feature for feature in signature.features if feature.name in counted]
    lists = [feature.name for feature in features if isinstance(feature, ListFeature)]
    scalars = [feature.name for feature in features if not isinstance(feature, ListFeature)]
    parts = [zeros(with_spare(op, counted[name]), 0, 1) for name in lists]
    if len(scalars) == 1:
        parts.insert(0, zeros(counted[scalars[0]], 0, 1))
    elif scalars:
        joined = op("Concat", *(counted[name] for name in scalars), axis=0)
        parts.insert(0, zeros(op("Reshape", joined, [len(scalars), -1]), 1, 0))
    if not parts:
        return (), None
    counts = op("Concat", *parts, axis=0) if len(parts) > 1 else parts[0]
    counts.name, counts.type, counts.shape = UNKNOWN_COUNTS, ir.TensorType(ir.DataType.INT64), ir.Shape([len(features)])
    return (*scalars, *lists), counts


def _name_interface(graph: ir.Graph, signature: Signature, outputs: Mapping[str, ir.Value]) -> None:
    described = [(feature, *entry) for feature in signature.features for entry in feature.tensor_shapes.items()]
    for value, (feature, name, (dtype, shape)) in zip(graph.inputs, described, strict=True):
        value.name = name
        value.shape = ir.Shape([f"{name}_size" if isinstance(feature, ListFeature) else _ROWS, *shape[1:]])
        if dtype == "string":
            value.type = ir.TensorType(ir.DataType.STRING)
    taken = {name for _, name, _ in described}
    for name, value in outputs.items():
        free = (each for each in spellings(name) if each not in taken and (each == name or each not in outputs))
        taken.add(tensor := next(free))
        value.name = tensor
        assert value.shape is not None
        value.shape = ir.Shape([_ROWS, *(size if isinstance(size, int) else None for size in value.shape[1:])])


def _strip(model: ir.Model) -> None:
    """The exporter's metadata holds stack traces, with the user's paths and source lines."""
    graph = model.graph
    passes.ClearMetadataAndDocStringPass()(model)
    model.metadata_props.clear()
    for value in (*graph.inputs, *graph.initializers.values()):
        value.metadata_props.clear()
    for number, node in enumerate(graph.all_nodes()):
        node.name = f"{node.op_type}_{number}"
        for position, value in enumerate(node.outputs):
            value.metadata_props.clear()
            if not value.is_graph_output():
                value.name, value.type, value.shape = f"{node.name}_{position}", None, None
    passes.NameFixPass()(model)
