"""Keeps a wide model's features from PyTorch's exporter, and gives them their nodes afterwards.

The exporter takes milliseconds for each input, weight and node, and more as their number grows. So it sees one
placeholder for a run of plain features, and only those inputs and weights that the rest of the model reads.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from itertools import chain, compress, cycle
from typing import Any

import numpy as np
import onnx_ir as ir
import torch

from rawmodel.features.kinds import CODE_LIMIT
from rawmodel.nn.encoder import Encoder
from rawmodel.nn.layers import NumberLayer, TableLayer, number_groups, stack_numbers
from rawmodel.nn.tracing import COLUMNS, DOMAIN, ENCODE, INPUT, NUMBERS, REMAP, Trace, placeholders
from rawserve.artifact.rewriting.builder import Builder
from rawserve.artifact.rewriting.edits import inputs_of, replace

_FLOAT, _INT64 = ir.DataType.FLOAT, ir.DataType.INT64


def plain_layers(model: torch.nn.Module) -> list[TableLayer]:
    return [layer for encoder in _encoders(model) for layer in encoder.plain_layers().values()]


@contextmanager
def deferring(model: torch.nn.Module, layers: Collection[TableLayer]) -> Iterator[None]:
    with ExitStack() as stack:
        for encoder in _encoders(model):
            stack.enter_context(encoder.deferring(set(layers)))
        yield


def unread_layers(layers: Sequence[TableLayer], program: torch.export.ExportedProgram) -> list[TableLayer]:
    """Those whose tensors the rest of the model neither reads nor holds, as it would through `encoder.table`."""
    held = (*program.state_dict.values(), *program.constants.values())
    read = {each.untyped_storage().data_ptr() for each in held if torch.is_tensor(each) and not each.is_sparse}
    read.discard(0)  # The address of every empty tensor.
    return [
        layer
        for layer in layers
        if read.isdisjoint(each.untyped_storage().data_ptr() for each in chain(layer.parameters(), layer.buffers()))
    ]


def _encoders(model: torch.nn.Module) -> list[Encoder]:
    return [module for module in model.modules() if isinstance(module, Encoder)]


def expand(graph: ir.Graph, trace: Trace, inputs: Mapping[str, ir.Value], layers: Sequence[TableLayer]) -> None:
    """Gives the graph the nodes that a trace of the deferred `layers` would have. `inputs` are by feature."""
    op = Builder(graph)
    for node in placeholders(graph, INPUT):
        replace(node, inputs[node.attributes["feature"].as_string()])
    nodes = _LayerNodes(op, trace, inputs, layers)
    for node in placeholders(graph, ENCODE):
        pieces = [each for layer in trace.encodes[node.attributes["index"].as_int()] for each in nodes.pieces(layer)]
        for user in node.outputs[0].consumers():
            if user.op_type == "Concat" and user.graph is graph and user.attributes.get_int("axis") in (1, -1):
                parts = (pieces if each is node.outputs[0] else [each] for each in inputs_of(user))
                replace(user, _side_by_side(graph, list(chain.from_iterable(parts))))
        is_alone = len(pieces) == 1 and not node.outputs[0].is_graph_output()
        replace(node, pieces[0] if is_alone else _side_by_side(graph, pieces))
    for node in placeholders(graph, COLUMNS):
        given = node.attributes["sizes"].as_ints()
        sizes = list(filter(None, given))
        split = ir.node("Split", [node.inputs[0], op.constant(sizes)], {"axis": 1}, num_outputs=len(sizes), graph=graph)
        replace(node, _side_by_side(graph, list(compress(split.outputs, compress(cycle([0, 1]), given)))))
    graph.sort()


def _side_by_side(graph: ir.Graph, pieces: Sequence[ir.Value]) -> ir.Value:
    return ir.node("Concat", pieces, {"axis": 1}, graph=graph).outputs[0]


class _LayerNodes:
    """Makes the nodes of each plain layer once. They compute what `nn/layers.py` does."""

    def __init__(self, op: Builder, trace: Trace, inputs: Mapping[str, ir.Value], layers: Sequence[TableLayer]) -> None:
        self._op, self._trace, self._inputs = op, trace, inputs
        self._groups: dict[TableLayer, list[NumberLayer]] = {
            layer: group for group in number_groups(layers) for layer in group
        }
        self._numbers: dict[TableLayer, ir.Value] = {}
        self._embeddings: dict[TableLayer, ir.Value] = {}

    def pieces(self, layer: TableLayer) -> list[ir.Value]:
        """Side by side, these are the feature's encoding."""
        if layer in self._groups and layer not in self._numbers:
            self._add_numbers(self._groups[layer])
        if layer.table is not None and layer not in self._embeddings:
            self._embeddings[layer] = self._embed(layer)
        return [made[layer] for made in (self._numbers, self._embeddings) if layer in made]

    def _add_numbers(self, layers: Sequence[NumberLayer]) -> None:
        moments, bins = stack_numbers(layers)
        constants = [self._op.initializer("numbers", each.numpy()) for each in (moments, *bins)]
        inputs, width = [*constants, *(self._inputs[layer.name] for layer in layers)], layers[0].number_width
        joined = self._placeholder(NUMBERS, inputs, {"bins": layers[0].kind.bins}, _FLOAT, len(layers) * width)
        for layer, piece in zip(layers, self._op.split_evenly(joined, len(layers), axis=1), strict=True):
            self._numbers[layer] = _typed(piece, _FLOAT, width)

    def _embed(self, layer: TableLayer) -> ir.Value:
        keys, is_code = self._inputs[layer.name], isinstance(layer, NumberLayer)
        assert layer.vocabulary is not None
        self._trace.remaps.append(layer.lookup.pairs if layer.lookup else layer.vocabulary.pairs)
        attributes = {"index": len(self._trace.remaps) - 1, "counted_as": layer.name, "codes": int(is_code)}
        indices = self._placeholder(REMAP, [self._codes(keys) if is_code else keys], attributes, _INT64)
        table = self._op.initializer(f"{attributes['index']}.table.weight", layer.embedding.weight.detach().numpy())
        return _typed(self._op("Gather", table, indices), _FLOAT, layer.kind.dim)

    def _codes(self, numbers: ir.Value) -> ir.Value:
        op, (least, most) = self._op, (np.array(each, np.float32) for each in (-CODE_LIMIT, CODE_LIMIT))
        is_whole = _typed(op("Equal", numbers, _typed(op("Floor", numbers), _FLOAT)), ir.DataType.BOOL)
        clipped = _typed(op("Clip", _typed(op("Where", is_whole, numbers, most), _FLOAT), least, most), _FLOAT)
        return _typed(op("Cast", clipped, to=_INT64), _INT64)

    def _placeholder(
        self, operator: str, inputs: Sequence[ir.Value], attributes: Mapping[str, Any], dtype: ir.DataType, *sizes: int
    ) -> ir.Value:
        node = ir.node(operator, inputs, attributes, domain=DOMAIN, graph=self._op.graph)
        return _typed(node.outputs[0], dtype, *sizes)


def _typed(value: ir.Value, dtype: ir.DataType, *sizes: int) -> ir.Value:
    """`sizes` follow the rows."""
    value.type, value.shape = ir.TensorType(dtype), ir.Shape([None, *sizes])
    return value
