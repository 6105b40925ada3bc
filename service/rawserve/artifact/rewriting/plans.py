"""From a model file to the plan of a pipeline: the packed graph, or a network behind tables that stay on the host."""

from collections.abc import Collection
from pathlib import Path

import onnx_ir as ir
from onnx_ir.passes.common import NameFixPass

from rawserve.artifact.manifest import METADATA_KEY, UNKNOWN_COUNTS, Manifest, decode_manifest
from rawserve.artifact.packing import Step
from rawserve.artifact.pipeline import Form, Plan, Stage
from rawserve.artifact.rewriting.edits import extract, hand_over, inputs_of, remove_unused
from rawserve.artifact.rewriting.functions import rewrite_embed, rewrite_numbers, rewrite_pool
from rawserve.artifact.rewriting.host import Host, fixed_size, function_kind
from rawserve.artifact.rewriting.joining import join_inputs
from rawserve.artifact.rewriting.reading import read_model
from rawserve.artifact.rewriting.remap import Remap
from rawserve.artifact.shared_memory import SharedMemory
from rawserve.artifact.workload import NETWORK_OPERATORS

_LEAST_HOST_TABLE = 2**16
"""A table of fewer numbers, such as that of the positions in a sequence, goes wherever its indices are."""


def make_plan(path: Path, form: Form, kernels: bool, shared: SharedMemory | None = None) -> Plan:
    model, contents = read_model(path, shared)
    graph, manifest = model.graph, decode_manifest(model.metadata_props[METADATA_KEY])
    host = Host(graph, manifest.kernels if kernels else ())
    before: list[Step] = []
    after: list[Step] = []
    apart: list[str] = []
    if form == "packed":
        remap = Remap(host)
        before, after = _pack_functions(graph, manifest, host, remap)
        apart = remap.inputs
    else:
        _keep_tables(graph, host)
    graph.sort()
    NameFixPass()(model)

    steps: list[Stage | Step] = list(before)
    made_on_host = [value for node in graph for value in node.outputs if value in host.values]
    for_host = {value.name for value in (*host.read, *graph.outputs)}
    if outputs := [value for value in graph.outputs if value not in host.values]:
        on_device = extract(graph, [*graph.inputs, *made_on_host], outputs)
        for_host.update(value.name for value in on_device.inputs)
        steps += [*join_inputs(on_device, apart, host.new_name), _stage(model, on_device, on_host=False)]
    if outputs := [value for value in made_on_host if value.name in for_host]:
        steps.insert(0, _stage(model, extract(graph, graph.inputs, outputs), on_host=True, kernels=host.kernels))
    return Plan(manifest, [*steps, *after], contents)


def _pack_functions(graph: ir.Graph, manifest: Manifest, host: Host, remap: Remap) -> tuple[list[Step], list[Step]]:
    """Returns the steps that come before the device's stage, and those after it.

    A call keeps its body if it needs something from the host that only the device can work out.
    """
    before: list[Step] = []
    counts = None
    for node in list(graph):
        match function_kind(node):
            case "Lookup":
                remap.lookups.take(node)
            case "Embed":
                rewrite_embed(node, host, remap)
            case "Numbers":
                rewrite_numbers(node, host)
            case "Pool" if node.op_type in manifest.kernels:
                before += rewrite_pool(node, host, remap)
            case "Count" if remap.can_count(node):
                counts = inputs_of(node)[:-1], node.attributes["scalars"].as_int()
                graph.outputs.remove(node.outputs[0])
            case None if node.op_type == "Size" and len(inputs_of(node)[0].shape or ()) == 1:
                hand_over(node.outputs[0], host.op.length(inputs_of(node)[0]))
            case _:
                host.take_if_light(node)
    remove_unused(graph, but_for=host.values)
    remap.serve_other_readers()
    after = [remap.count(UNKNOWN_COUNTS, *counts, manifest.repeats)] if counts else []
    return [*before, *remap.finish()], after


def _keep_tables(graph: ir.Graph, host: Host) -> None:
    """The host runs the functions, reads every large table, and does what those need. A network is never among that."""
    possible, pending = host.values | host.constants, []
    for node in graph:
        host.take_if_light(node)
        inputs = inputs_of(node)
        has_branches = any(each.type == ir.AttributeType.GRAPH for each in node.attributes.values())
        is_typed = all(value.dtype is not None for value in node.outputs)
        if possible.issuperset(inputs) and is_typed and not has_branches and node.op_type not in NETWORK_OPERATORS:
            possible.update(node.outputs)
            reads_table = node.op_type == "Gather" and inputs[0] in host.constants
            if function_kind(node) or (reads_table and fixed_size(inputs[0]) >= _LEAST_HOST_TABLE):
                pending.append(node)
    while pending:
        node = pending.pop()
        host.values.update(node.outputs)
        pending += filter(None, {each.producer() for each in inputs_of(node) if not host.has([each])})


def _stage(whole: ir.Model, graph: ir.Graph, on_host: bool, kernels: Collection[str] = ()) -> Stage:
    called = {node.op_type: node.op_identifier() for node in graph if function_kind(node)}
    native = [name for name in called if name in kernels]
    functions = [whole.functions[identifier] for name, identifier in called.items() if name not in native]
    model = ir.Model(graph, ir_version=whole.ir_version, functions=functions)
    graph.sort()
    NameFixPass()(model)
    inputs, outputs = ([str(value.name) for value in values] for values in (graph.inputs, graph.outputs))
    return Stage(ir.to_proto(model).SerializeToString(), inputs, outputs, on_host, native)
