"""Turns a traced graph into the file's: real nodes for the placeholders, unknown counts, and the final names."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import onnx_ir as ir
from onnx_ir.passes import common as passes

from rawmodel.errors import ExportError
from rawmodel.features.signature import spellings
from rawmodel.graph.embeddings import TablePlace
from rawmodel.graph.functions import Functions
from rawmodel.graph.fusion import find_readers, lower_tables, skip_splits
from rawmodel.graph.lookups import add_unknown_counts, lower_remaps
from rawmodel.graph.numbers import lower_numbers
from rawmodel.graph.raw_ids import compare_ids_exactly
from rawmodel.graph.spreads import Spreads
from rawmodel.graph.tracer import Traced
from rawmodel.nn.tracing import DECODE, DOMAIN, DecodedTable, placeholders
from rawserve.artifact.manifest import FUNCTION_DOMAIN
from rawserve.artifact.rewriting.builder import Builder
from rawserve.artifact.rewriting.edits import replace, typed_like
from rawserve.signature.batch import Signature
from rawserve.signature.features import Id
from rawserve.signature.lists import IdList, ListFeature
from rawserve.signature.spreads import Spread

_ROWS = "rows"


class Lowered(NamedTuple):
    """The graph's outputs by the names that clients see, and what else the manifest must say of it."""

    outputs: dict[str, ir.Value]
    counted: tuple[str, ...]
    kernels: tuple[str, ...]
    spreads: tuple[Spread, ...]
    repeats: str | None


def lower(traced: Traced, signature: Signature, class_outputs: Mapping[str, Sequence[str]]) -> Lowered:
    """Changes `traced.model`."""
    model, graph = traced.model, traced.model.graph
    passes.RemoveUnusedNodesPass()(model)
    if any(node.domain == DOMAIN and node.graph is not graph for node in graph.all_nodes()):
        raise ExportError("an Encoder or a Lookup runs inside a branch or a loop; call it once, before that")
    functions = Functions(model)
    op = functions.op
    spreads = Spreads(op, traced.features, {name: graph.inputs.pop() for name in reversed(traced.learnt)})
    compare_ids_exactly(op, _raw_ids(graph, signature))
    readers = find_readers(graph, signature)
    counted = lower_remaps(functions, traced.remaps)
    places = lower_tables(functions, readers, spreads)
    lower_numbers(functions)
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
    order = _add_counts(functions, signature, counted, places, spreads)
    model.opset_imports.pop(DOMAIN, None)
    graph.sort()
    passes.RemoveUnusedNodesPass()(model)
    _name_interface(graph, signature, outputs)
    graph.inputs.extend(spreads.optional_inputs)
    _strip(model)
    return Lowered(outputs, order, tuple(functions.kernels), tuple(spreads.described), spreads.repeats)


def _raw_ids(graph: ir.Graph, signature: Signature) -> list[ir.Value]:
    """The inputs that hold ids, and not a list's offsets."""
    tensors = [(feature, at) for feature in signature.features for at in range(len(feature.tensor_shapes))]
    pairs = zip(graph.inputs, tensors, strict=True)
    return [value for value, (feature, at) in pairs if isinstance(feature, Id | IdList) and at == 0]


def _lower_decodes(op: Builder, traced: Traced) -> dict[str, ir.Value]:
    """Returns the outputs by name, and fills `traced.decoded` with those that are strings."""
    stored: dict[int, ir.Value] = {}
    strings: dict[ir.Value, DecodedTable] = {}
    for node in placeholders(op.graph, DECODE):
        table = traced.decodes[node.attributes["index"].as_int()]
        are_strings = table.vocabulary.keys.dtype == object
        if id(table.vocabulary) not in stored:
            array = table.vocabulary.keys_by_index(table.size)
            stored[id(table.vocabulary)] = op.strings(array.tolist()) if are_strings else op.initializer("keys", array)
        if not are_strings:
            replace(node, op("Gather", stored[id(table.vocabulary)], node.inputs[0]))
            continue
        copies = node.outputs[0].consumers()
        if any(each.op_type != "Identity" or each.outputs[0].uses() for each in copies):
            raise ExportError("the model computes with decoded strings; make `decode` its last step, and return that")
        replace(node, indices := ir.node("Identity", node.inputs, graph=op.graph).outputs[0])
        strings.update(dict.fromkeys([indices, *(each.outputs[0] for each in copies)], table))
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


def _add_counts(
    functions: Functions,
    signature: Signature,
    counted: Mapping[str, ir.Value],
    places: Mapping[ir.Value, TablePlace],
    spreads: Spreads,
) -> tuple[str, ...]:
    """Returns the features of the output that counts unknown values, in its order."""
    features = [feature for feature in signature.features if feature.name in counted]
    lists = [feature.name for feature in features if isinstance(feature, ListFeature)]
    scalars = [feature.name for feature in features if not isinstance(feature, ListFeature)]
    if features:
        of_scalars, of_lists = ([counted[name] for name in names] for names in (scalars, lists))
        add_unknown_counts(functions, of_scalars, of_lists, spreads.repeats_for(lists), places)
    return (*scalars, *lists)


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
            if value.is_graph_output():
                continue
            value.name = f"{node.name}_{position}"
            if node.domain == FUNCTION_DOMAIN and value.shape is not None:  # It cannot be inferred through a kernel.
                value.shape = ir.Shape([size if isinstance(size, int) else None for size in value.shape])
            else:
                value.type = value.shape = None
    passes.NameFixPass()(model)
