"""Whether a graph's running time follows from the size of its batch, or may follow the values in it."""

from collections.abc import Iterable
from pathlib import Path

from rawserve.artifact.manifest import FUNCTION_DOMAIN
from rawserve.artifact.protobuf import GraphNode, graph_nodes, open_model

_KNOWN_DOMAINS = ("", "ai.onnx", "ai.onnx.ml", FUNCTION_DOMAIN)
_CONTROL_FLOW = ("If", "Loop", "Scan", "SequenceMap")
_SHAPE_ONLY = ("Shape", "Size")
# For each operator, the first of the inputs whose values set the shape of a result.
_SETS_SHAPE_FROM = {
    **dict.fromkeys(("ConstantOfShape", "ImageDecoder", "NonMaxSuppression", "NonZero", "Range", "Unique"), 0),
    **dict.fromkeys(("BlackmanWindow", "HammingWindow", "HannWindow", "MelWeightMatrix", "StringSplit"), 0),
    **dict.fromkeys(("Compress", "Expand", "OneHot", "Pad", "Reshape", "Resize", "Slice", "Split", "Tile"), 1),
    **dict.fromkeys(("AffineGrid", "CenterCropPad", "Col2Im", "DFT", "SplitToSequence", "STFT", "TopK"), 1),
    **dict.fromkeys(("MaxUnpool", "SequenceAt", "Upsample"), 1),
}


def size_decides_time(path: Path, value_inputs: Iterable[str]) -> bool:
    """True if the graph has no control flow, and no value of these inputs can reach a tensor's shape.

    A list's offsets are not among them, since they are a part of the batch's size.
    """
    try:
        with open_model(path) as model:
            nodes = list(graph_nodes(model))
    except (OSError, ValueError):
        return False
    made_from_values, count = set(value_inputs), 0
    while count != (count := len(made_from_values)):
        for node in nodes:
            if node.operator not in _SHAPE_ONLY and not made_from_values.isdisjoint(node.inputs):
                made_from_values.update(filter(None, node.outputs))
    return all(node.operator not in _CONTROL_FLOW and made_from_values.isdisjoint(_sizing(node)) for node in nodes)


def _sizing(node: GraphNode) -> list[str]:
    """Nothing is known of an operator outside the standard and our functions, so any of its inputs may be one."""
    if node.domain not in _KNOWN_DOMAINS:
        return node.inputs
    return node.inputs[_SETS_SHAPE_FROM.get(node.operator, len(node.inputs)) :]
