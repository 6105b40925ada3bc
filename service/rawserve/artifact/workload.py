"""What kind of work a graph holds: whether a GPU can do it, and whether its time follows from the batch's size."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from rawserve.artifact.graph_view import CONTROL_FLOW, SHAPE_ONLY, GraphNode, ModelView, open_view
from rawserve.artifact.manifest import FUNCTION_DOMAIN
from rawserve.artifact.protobuf import metadata

NETWORK_KEY = "rawserve.network"
"""The metadata entry in which `rawmodel compile --network` leaves its value."""
NETWORK_OPERATORS = frozenset(
    {"Attention", "Conv", "ConvTranspose", "Einsum", "FusedMatMul", "Gemm", "GRU", "LSTM", "MatMul", "RNN"}
)
_CPU_PREDICTORS = ("TreeEnsemble", "SVM", "LinearClassifier", "LinearRegressor")
"""The CUDA provider has none of these."""
_KNOWN_DOMAINS = ("", "ai.onnx", "ai.onnx.ml", FUNCTION_DOMAIN)
# For each operator, the first of the inputs whose values set the shape of a result.
_SETS_SHAPE_FROM = {
    **dict.fromkeys(("ConstantOfShape", "ImageDecoder", "NonMaxSuppression", "NonZero", "Range", "Unique"), 0),
    **dict.fromkeys(("BlackmanWindow", "HammingWindow", "HannWindow", "MelWeightMatrix", "StringSplit"), 0),
    **dict.fromkeys(("Compress", "Expand", "OneHot", "Pad", "Reshape", "Resize", "Slice", "Split", "Tile"), 1),
    **dict.fromkeys(("AffineGrid", "CenterCropPad", "Col2Im", "DFT", "SplitToSequence", "STFT", "TopK"), 1),
    **dict.fromkeys(("MaxUnpool", "SequenceAt", "Upsample"), 1),
}


def reason_for_cpu(path: Path) -> str | None:
    """Why a GPU would not help, if the graph says so."""
    with suppress(OSError, ValueError, IndexError), open_view(path) as model:
        operators = [node.operator for node in model.graph.all_nodes()]
        predictors = [operator for operator in operators if operator.startswith(_CPU_PREDICTORS)]
        if predictors and NETWORK_OPERATORS.isdisjoint(operators):
            return f"its work is in {predictors[0]}, which no GPU runs"
        if has_int8_network(model):
            return "its network is int8, which is for the CPU"
    return None


def has_int8_network(model: ModelView) -> bool:
    return metadata(model.stored, NETWORK_KEY) == "int8"


def size_decides_time(model: ModelView, value_inputs: Iterable[str]) -> bool:
    """True if the graph has no control flow, and no value of these inputs can reach a tensor's shape.

    A list's offsets are not among them, since they are a part of the batch's size.
    """
    nodes, made_from_values = model.graph.nodes, set(value_inputs)
    for node in nodes:
        if node.operator not in SHAPE_ONLY and not made_from_values.isdisjoint(node.inputs):
            made_from_values.update(filter(None, node.outputs))
    return all(node.operator not in CONTROL_FLOW and made_from_values.isdisjoint(_sizing(node)) for node in nodes)


def _sizing(node: GraphNode) -> list[str]:
    """Nothing is known of an operator outside the standard and our functions, so any of its inputs may be one."""
    if node.domain not in _KNOWN_DOMAINS:
        return node.inputs
    return node.inputs[_SETS_SHAPE_FROM.get(node.operator, len(node.inputs)) :]
