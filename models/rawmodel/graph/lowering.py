"""Turns a traced graph into the file's: real nodes for the placeholders, unknown counts, and the final names."""

from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray
from onnx_ir.passes import common as passes

from rawmodel.errors import ExportError
from rawmodel.features.signature import spellings
from rawmodel.graph.builder import Builder, replace, typed_like
from rawmodel.graph.fusion import Joined, find_readers, lower_tables, skip_splits
from rawmodel.graph.pooling import with_spares
from rawmodel.graph.tracer import Traced
from rawmodel.nn.tracing import DECODE, DOMAIN, REMAP, Keys, Pairs
from rawserve.artifact.manifest import UNKNOWN_COUNTS
from rawserve.signature.batch import Signature
from rawserve.signature.lists import ListFeature

_ROWS = "rows"
# Counting lists together compares every value with each list's row for unknown values.
_MOST_COUNTED_TOGETHER = 8


def lower(
    traced: Traced, signature: Signature, class_outputs: Mapping[str, Sequence[str]], fuse: bool = True
) -> tuple[dict[str, ir.Value], tuple[str, ...]]:
    """Changes `traced.model`. Returns its outputs by the names that clients see, and the counted features."""
    model, graph = traced.model, traced.model.graph
    passes.RemoveUnusedNodesPass()(model)
    if any(node.domain == DOMAIN and node.graph is not graph for node in graph.all_nodes()):
        raise ExportError("an Encoder or a Lookup runs inside a branch or a loop; call it once, before that")
    op = Builder(graph)
    readers = find_readers(graph, signature) if fuse else []
    counted = _lower_remaps(op, traced.remaps)
    joined = lower_tables(op, readers)
    skip_splits(graph)
    outputs = _lower_decodes(op, traced)
    for name, classes in class_outputs.items():
        if name not in outputs or outputs[name].dtype != ir.DataType.INT64:
            raise ExportError(f"the model has no int64 output {name!r} to turn into class names")
        outputs[name] = _strings_at(op, op.strings(classes), outputs[name])
    graph.outputs.clear()
    for name, value in outputs.items():
        if value.producer() is None or value in graph.outputs:
            outputs[name] = typed_like(value, ir.node("Identity", [value], graph=graph).outputs[0])
        graph.outputs.append(outputs[name])
    order, counts = _count_unknown(op, signature, counted, joined)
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


def _lower_remaps(op: Builder, remaps: Sequence[Pairs]) -> dict[str, ir.Value]:
    """Returns each counted feature's rows. A node stores its keys, so inputs with the same keys go through one."""
    groups: list[tuple[ir.Value | None, tuple[NDArray[Any], ...], list[Any]]] = []
    for node in _placeholders(op.graph, REMAP):
        values, pairs = node.inputs[0], remaps[node.attributes["index"].as_int()]()
        # A computed value may depend on another remap, so it joins none but its own.
        source = None if values.is_graph_input() and len(values.shape) == 1 else values
        nodes = next((n for s, other, n in groups if s is source and _same_pairs(pairs, other)), None)
        if nodes is None:
            groups.append((source, pairs, nodes := []))
        nodes.append(node)
    counted: dict[str, ir.Value] = {}
    for _, pairs, nodes in groups:
        inputs = list(dict.fromkeys(node.inputs[0] for node in nodes))
        if len(inputs) == 1:
            rows = {inputs[0]: op.remap(inputs[0], *pairs)}
        else:
            rows = dict(zip(inputs, op.split(op.remap(op("Concat", *inputs, axis=0), *pairs), inputs), strict=True))
        for node in nodes:
            if name := node.attributes["counted_as"].as_string():
                counted.setdefault(name, rows[node.inputs[0]])
            replace(node, rows[node.inputs[0]])
    return counted


def _same_pairs(pairs: Sequence[NDArray[Any]], others: Sequence[NDArray[Any]]) -> bool:
    return pairs[0].dtype == others[0].dtype and all(map(np.array_equal, pairs, others))


def _lower_decodes(op: Builder, traced: Traced) -> dict[str, ir.Value]:
    """Returns the outputs by name, and fills `traced.decoded` with those that are strings."""
    stored: dict[int, ir.Value] = {}
    strings: dict[ir.Value, Keys] = {}
    for node in _placeholders(op.graph, DECODE):
        keys = cast(Keys, traced.remaps[node.attributes["index"].as_int()])
        are_strings = keys.vocabulary.keys.dtype == object
        if id(keys.vocabulary) not in stored:
            array = keys.vocabulary.by_row(keys.rows)
            stored[id(keys.vocabulary)] = op.strings(array.tolist()) if are_strings else op.initializer("keys", array)
        if not are_strings:
            replace(node, op("Gather", stored[id(keys.vocabulary)], node.inputs[0]))
            continue
        copies = node.outputs[0].consumers()
        if any(each.op_type != "Identity" or each.outputs[0].uses() for each in copies):
            raise ExportError("the model computes with decoded strings; make `decode` its last step, and return that")
        replace(node, rows := ir.node("Identity", node.inputs, graph=op.graph).outputs[0])
        strings.update(dict.fromkeys([rows, *(each.outputs[0] for each in copies)], keys))
    outputs = dict(zip(traced.output_names, op.graph.outputs, strict=True))
    for name, value in outputs.items():
        if value in strings:
            traced.decoded[name] = vocabulary = strings[value].vocabulary
            outputs[name] = _strings_at(op, stored[id(vocabulary)], value)
    return outputs


def _strings_at(op: Builder, strings: ir.Value, indices: ir.Value) -> ir.Value:
    value = op("Gather", strings, indices)
    value.type, value.shape = ir.TensorType(ir.DataType.STRING), indices.shape
    return value


def _count_unknown(
    op: Builder, signature: Signature, counted: Mapping[str, ir.Value], joined: Sequence[Joined]
) -> tuple[tuple[str, ...], ir.Value | None]:
    """Scalars are counted together, and so are lists that were pooled together from different tables."""

    def count(rows: ir.Value, unknown: NDArray[Any] | int, keepdims: int) -> ir.Value:
        return op("ReduceSum", op("Cast", op("Equal", rows, unknown), to=ir.DataType.INT64), [-1], keepdims=keepdims)

    features = [feature for feature in signature.features if feature.name in counted]
    lists = {counted[feature.name]: feature.name for feature in features if isinstance(feature, ListFeature)}
    order = [feature.name for feature in features if not isinstance(feature, ListFeature)]
    parts = []
    if len(order) == 1:
        parts.append(count(counted[order[0]], 0, 1))
    elif order:
        parts.append(count(op.stack([counted[name] for name in order]), 0, 0))
    for each in joined:
        apart = len(set(each.firsts)) == len(set(each.parts)) == len(each.parts) <= _MOST_COUNTED_TOGETHER
        if apart and all(part in lists for part in each.parts):
            order += [lists.pop(part) for part in each.parts]
            parts.append(count(each.rows, np.array(each.firsts, np.int64)[:, None], 0))
    order += lists.values()
    parts += [count(with_spares(op, rows), 0, 1) for rows in lists]
    if not parts:
        return (), None
    counts = op("Concat", *parts, axis=0) if len(parts) > 1 else parts[0]
    counts.name, counts.type, counts.shape = UNKNOWN_COUNTS, ir.TensorType(ir.DataType.INT64), ir.Shape([len(features)])
    return tuple(order), counts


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
