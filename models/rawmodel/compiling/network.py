"""The pass for `--network int8`: the linear layers, through ONNX Runtime's static quantisation.

The scales are constants, so a row's answer still depends on that row alone. The quantiser gets a model of the layers
alone, since it would copy every table several times.
"""

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray
from onnx_ir.passes.common import NameFixPass
from onnxruntime import quantization

from rawmodel.compiling.calibration import Range, find_ranges
from rawmodel.compiling.calls import array_of
from rawmodel.compiling.draft import Draft
from rawmodel.compiling.finiteness import is_always_finite
from rawmodel.compiling.items import Items
from rawmodel.compiling.shortlists import with_every_key
from rawmodel.drafts import writing_temporary
from rawmodel.errors import ExportError, SpecError
from rawserve._core import Columns
from rawserve.artifact.rewriting.builder import Builder
from rawserve.artifact.rewriting.edits import inputs_of, replace
from rawserve.artifact.workload import NETWORK_KEY
from rawserve.signature.errors import InputError
from rawserve.signature.features import Tensors

_LEAST_WIDTH = 16
"""A layer with fewer inputs or outputs gains nothing. It is often the last, whose error goes straight to the score."""


class _Layer(NamedTuple):
    """`weights` are [inputs, outputs]. What a `Gemm` adds is the `bias` if it is one constant row, and else `added`."""

    node: ir.Node
    weights: NDArray[np.float32]
    bias: NDArray[np.float32] | None = None
    added: ir.Value | None = None

    @property
    def input(self) -> ir.Value:
        return inputs_of(self.node)[0]


class NetworkPass:
    """It also calibrates on each of the `items`, since a retrieval scores those that no log holds yet."""

    name = "network"

    def __init__(self, items: Items | None) -> None:
        self._items = items

    def apply(self, draft: Draft, samples: Sequence[Columns]) -> list[str]:
        draft.remove_unused()
        if not (layers := list(filter(None, map(_as_layer, draft.graph)))):
            raise SpecError(f"the model has no linear layer of {_LEAST_WIDTH} by {_LEAST_WIDTH} or more for int8")
        ranges = _calibrate(draft, layers, self._batches(draft, samples))
        _splice(draft, layers, ranges, _quantise(_side_by_side(draft, layers, ranges), ranges).graph)
        draft.model.metadata_props[NETWORK_KEY] = "int8"
        shapes = ", ".join("{} by {}".format(*layer.weights.shape) for layer in layers)
        return [f"{len(layers)} layer(s) are int8, calibrated on {sum(map(len, samples)):,} rows: {shapes}"]

    def _batches(self, draft: Draft, samples: Sequence[Columns]) -> Iterator[Tensors]:
        signature = draft.manifest.signature()
        yield from (batches := [signature.collate(each).tensors for each in samples])
        if self._items:
            (key,) = draft.inputs_of(self._items.key.name)
            yield from with_every_key(batches, str(key.name), self._items.keys)


def _as_layer(node: ir.Node) -> _Layer | None:
    if node.op_type not in ("Gemm", "MatMul") or (weights := array_of(node.inputs[1])) is None:
        return None
    attributes = node.attributes
    is_plain = not attributes.get_int("transA") and all(
        attributes.get_float(name, 1) == 1 for name in ("alpha", "beta")
    )
    if not is_plain or weights.dtype != np.float32 or weights.ndim != 2 or min(weights.shape) < _LEAST_WIDTH:
        return None
    weights, added = weights.T if attributes.get_int("transB") else weights, (*node.inputs, None)[2]
    if (bias := array_of(added)) is not None and bias.shape in (weights.shape[1:], (1, weights.shape[1])):
        return _Layer(node, weights, bias.ravel())
    return _Layer(node, weights, added=added)


def _calibrate(draft: Draft, layers: Sequence[_Layer], batches: Iterator[Tensors]) -> list[Range]:
    """A layer that another feeds is not evened, since its input never leaves 8 bits."""
    ranges = find_ranges(draft, [(each.input, len(each.weights)) for each in layers], batches)
    fed = {_layer_after(each.node, layers) for each in layers}
    for layer, (ends, _) in zip(layers, ranges, strict=True):
        if not ends.any():
            raise InputError(
                f"the check gives the layer {layer.node.name!r} no number but 0, so it cannot set that layer's range; "
                "give rows like those that you serve, with known ids and lists that are not empty"
            )
    return [own if layer.node in fed else own.evened() for layer, own in zip(layers, ranges, strict=True)]


def _side_by_side(draft: Draft, layers: Sequence[_Layer], ranges: Sequence[Range]) -> ir.Model:
    """A `Gemm` for each layer, with an input and an output of its own."""
    graph = ir.Graph([], [], nodes=[], opset_imports={"": draft.graph.opset_imports[""]}, name="layers")
    op = Builder(graph)
    for at, ((_, given, bias, _), (_, factors)) in enumerate(zip(layers, ranges, strict=True)):
        weights = given if factors is None else given / factors[:, None]
        graph.inputs.append(rows := ir.val(f"layer_{at}", ir.DataType.FLOAT, [None, len(weights)]))
        stored = [op.initializer(f"layer_{at}_weights", np.ascontiguousarray(weights))]
        stored += [] if bias is None else [op.initializer(f"layer_{at}_bias", bias)]
        output = ir.val(f"layer_{at}_output", ir.DataType.FLOAT, [None, weights.shape[1]])
        ir.node("Gemm", [rows, *stored], outputs=[output], name=f"layer_{at}_gemm", graph=graph)
        graph.outputs.append(output)
    # Without this entry, the quantiser logs advice to simplify the graph first.
    metadata = {"onnx.quant.pre_process": "onnxruntime.quant"}
    return ir.Model(graph, ir_version=draft.model.ir_version, metadata_props=metadata)


class _Ends(quantization.CalibrationDataReader):  # type: ignore[misc]
    """The quantiser looks only for each input's range, so it gets one batch, of a row at each end."""

    def __init__(self, ranges: Sequence[Range]) -> None:
        self._batches = iter([{f"layer_{at}": each.ends for at, each in enumerate(ranges)}])

    def get_next(self) -> dict[str, NDArray[np.float32]] | None:
        return next(self._batches, None)


def _quantise(layers: ir.Model, ranges: Sequence[Range]) -> ir.Model:
    with writing_temporary("the network's layers", ExportError), tempfile.TemporaryDirectory() as folder:
        ir.save(layers, before := Path(folder, "float.onnx"))
        quantization.quantize_static(
            before,
            after := Path(folder, "int8.onnx"),
            _Ends(ranges),
            op_types_to_quantize=["Gemm"],
            activation_type=quantization.QuantType.QUInt8,
            weight_type=quantization.QuantType.QInt8,
            per_channel=True,
            # Without VNNI, two products are added in 16 bits, which weights of all 8 bits would overflow.
            reduce_range=True,
            calibration_providers=["CPUExecutionProvider"],
            extra_options={"OpTypesToExcludeOutputQuantization": ["Gemm"]},
        )
        return ir.load(after)


def _layer_after(node: ir.Node, layers: Sequence[_Layer]) -> ir.Node | None:
    """The one that it feeds through a `Relu`, if it feeds nothing else. Its result then stays in 8 bits."""
    path = [node]
    while (
        len(path) < 3 and len(users := (value := path[-1].outputs[0]).consumers()) == 1 and not value.is_graph_output()
    ):
        path += users
    is_chain = len(path) == 3 and path[1].op_type == "Relu" and any(path[2] is layer.node for layer in layers)
    return path[2] if is_chain else None


def _splice(draft: Draft, layers: Sequence[_Layer], ranges: Sequence[Range], part: ir.Graph) -> None:
    """Moves the part's nodes and weights into the draft, in place of the layers."""
    guarded = {layer.node for layer in layers if not is_always_finite(layer.input)}
    op, ends = Builder(draft.graph), list(zip(part.inputs, part.outputs, strict=True))
    nodes, stored = list(part), list(part.initializers.values())
    part.inputs.clear()
    part.outputs.clear()
    part.initializers.clear()
    part.remove(nodes)
    for value in stored:
        value.name = draft.free_name(str(value.name))
        draft.graph.register_initializer(value)
    draft.graph.extend(nodes)
    chained = {layer.node for layer in layers if _layer_after(layer.node, layers) is not None} - guarded
    for layer, (_, factors), (rows, result) in zip(layers, ranges, ends, strict=True):
        given, (inputs, outputs) = layer.input, layer.weights.shape
        is_matrix = layer.node.op_type == "Gemm" or len(given.shape or ()) == 2
        matrix = given if is_matrix else op("Reshape", given, [-1, inputs])
        ir.convenience.replace_all_uses_with(rows, matrix if factors is None else op("Mul", matrix, factors))
        if not is_matrix:
            shape = op("Concat", op("Slice", op("Shape", given), [0], [-1]), [outputs], axis=0)
            result = op("Reshape", result, shape, **({"allowzero": 1} if draft.graph.opset_imports[""] > 13 else {}))
        elif layer.node not in chained:  # Or ONNX Runtime would fuse it with its activation, and run both in float32.
            result = op("Reshape", result, [-1, outputs])
        if layer.node in guarded:  # Quantising turns NaN into a number, and so a failure into a wrong answer.
            result = op("Add", result, op("Mul", op("ReduceSum", given, [-1]), np.zeros((), np.float32)))
        replace(layer.node, op("Add", result, inputs_of(layer.node)[2]) if layer.added else result)
    draft.graph.sort()
    NameFixPass()(draft.model)
