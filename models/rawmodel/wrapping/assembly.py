"""Joins the ports to the user's graph, and writes the file once it has passed its check."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec
import onnx_ir as ir
from onnx_ir.passes import common as passes

from rawmodel.errors import ExportError, nearest
from rawmodel.graph.builder import Builder
from rawmodel.graph.saving import replace_manifest, replacing_model, save
from rawmodel.wrapping.original import Original
from rawmodel.wrapping.ports import BagPort, PaddedPort, Port, choose_port
from rawmodel.wrapping.remaps import Remap
from rawmodel.wrapping.source import read_graph
from rawserve.artifact.devices import choose_device
from rawserve.artifact.errors import ModelError
from rawserve.artifact.manifest import UNKNOWN_COUNTS
from rawserve.artifact.model import Model
from rawserve.artifact.warm_up import warm_up


def wrap_file(path: Path, remaps: Mapping[str, Remap], offsets: Mapping[str, str], out: Path) -> list[str]:
    """Returns a line about each feature."""
    model = read_graph(path)
    try:
        ports = _ports(model.graph, remaps, offsets)
        original = Original(path, ports)
        original.settle_offsets()
    except (ModelError, ExportError) as error:
        raise ExportError(f"{path}: {error}") from None
    _attach(model, ports)
    with replacing_model(out) as draft:
        manifest = save(model, original.manifest, draft, out)
        try:
            wrapped = Model(draft, choose_device("cpu"), 1)
            probe = original.check(wrapped)
            warm_up(wrapped)
        except (ModelError, ExportError) as error:
            raise ExportError(f"{path} cannot be wrapped: {str(error).removeprefix(f'{draft}: ')}") from None
        del wrapped
        replace_manifest(draft, manifest, msgspec.structs.replace(manifest, probe=probe))
    lines = {port.name: port.describe() for port in ports}
    return [lines.get(each.name, f"{each.name}: {each.kind}, passed through") for each in manifest.features]


def _ports(graph: ir.Graph, remaps: Mapping[str, Remap], offsets: Mapping[str, str]) -> list[Port]:
    inputs = {str(value.name): value for value in graph.inputs}
    named = [*remaps, *offsets.values()]
    for name in named:
        if name not in inputs:
            raise ExportError(f"it has no input {name!r}; {nearest(name, inputs)}")
        if named.count(name) > 1:
            raise ExportError(f"input {name!r} is named twice; each list needs an offsets input of its own")
        if inputs[name].is_graph_output():
            raise ExportError(f"input {name!r} is also an output; give the output another name")
    ports = [
        choose_port(inputs[name], remap, inputs[offsets[name]] if name in offsets else None)
        for name, remap in remaps.items()
    ]
    padded = [port for port in ports if isinstance(port, PaddedPort) and isinstance(port.size, str)]
    for each in padded:
        each.peers = [other for other in padded if other.size == each.size]
    for port in ports:
        port.check_rows()
    return ports


def _attach(model: ir.Model, ports: Sequence[Port]) -> None:
    graph, op = model.graph, Builder(model.graph)
    for value in [port.target for port in ports] + [port.offsets for port in ports if isinstance(port, BagPort)]:
        graph.inputs.remove(value)
    for port in ports:
        port.declare(graph)
    counts = op("Concat", *(port.attach(op) for port in ports), axis=0)
    counts.name, counts.type, counts.shape = UNKNOWN_COUNTS, ir.TensorType(ir.DataType.INT64), ir.Shape([len(ports)])
    graph.outputs.append(counts)
    graph.sort()
    passes.NameFixPass()(model)
    passes.ClearMetadataAndDocStringPass()(model)  # It holds stack traces, with the user's paths and source lines.
