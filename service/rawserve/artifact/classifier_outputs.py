"""A classifier's outputs: which is a label, and those that are not one tensor with the rows on its first axis.

A ZipMap is a map of class to probability for each row. The service carries one as a matrix [B, classes], and makes
objects of it again for the client. A multi-label classifier gives a matrix [B, classes] for each label, which the
service joins as [B, labels, classes].
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from rawserve.artifact.errors import ModelError, RowAxisError
from rawserve.artifact.graph_view import GraphNode, ModelView, Tensor, open_view
from rawserve.artifact.manifest import Output
from rawserve.artifact.repairs.margins import gives_margins, has_ordered_margins

MAP_TYPES = ("seq(map(string,tensor(float)))", "seq(map(int64,tensor(float)))")
MATRIX_LISTS = ("seq(tensor(float))", "seq(tensor(double))")

_CLASS_ATTRIBUTES = ("classlabels_strings", "classlabels_int64s", "classlabels_ints")
_LABEL_NAMES = ("label", "output_label")
"""As converters name it, whatever nodes make it."""
_DECISIONS = ("ArgMax", "ArgMin", "Greater", "GreaterOrEqual", "Less", "LessOrEqual")
_SAME_VALUES = ("Cast", "Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze", "Normalizer")
_MAX_CLASSES = 100_000

Classes = tuple[str | int, ...]


def read_classes(path: Path) -> dict[str, Classes]:
    """By the name of each map in the graph. ONNX Runtime tells them only in a run, which may need real values."""
    found: dict[str, Classes] = {}
    with open_view(path) as model:
        for node in model.graph.nodes:
            if node.operator == "ZipMap":
                found[node.outputs[0]] = _classes_of(node)
            elif node.operator == "Identity" and node.inputs[0] in found:
                found[node.outputs[0]] = found[node.inputs[0]]
    return found


def _classes_of(node: GraphNode) -> Classes:
    return tuple(label for name in _CLASS_ATTRIBUTES for label in node.attributes.each(name))


def with_roles(outputs: Sequence[Output], model: ModelView) -> tuple[Output, ...]:
    """Marks the outputs that are a class's label, and those that are a score for each class."""
    constants = {tensor.name: tensor for tensor in model.graph.initializers}
    marked = [_with_role(output, model.producers, constants) for output in outputs]
    operators = {node.operator for node in model.graph.all_nodes()}
    is_calibrated = not operators.isdisjoint(("Exp", "Sigmoid"))
    has_margins = not is_calibrated and any(map(gives_margins, model.graph.all_nodes()))
    # A clustering gives distances, and an SVM's margins may be for pairs of classes, or against their order.
    if "ArgMin" in operators or (has_margins and not has_ordered_margins(model)):
        return tuple(each if each.role == "label" else output for each, output in zip(marked, outputs, strict=True))
    if not (labels := [each.labels or () for each in marked if each.role == "label"]):
        return tuple(marked)
    # Converters put any arithmetic between a classifier and its probabilities.
    return tuple(
        replace(each, role="class_scores", labels=each.labels or labels[0])
        if each.role == "class_scores" or (_is_matrix(each) and not each.role)
        else each
        for each in marked
    )


def _is_matrix(output: Output) -> bool:
    return output.dtype.startswith("float") and len(output.shape) == 1 and output.shape != (1,)


def _with_role(output: Output, producers: Mapping[str, GraphNode], constants: Mapping[str, Tensor]) -> Output:
    name, is_float = output.tensor, output.dtype.startswith("float")
    classes: Classes = output.classes
    while node := producers.get(name):
        if node.operator in ("ArrayFeatureExtractor", "Gather") and node.inputs[0] in constants and not is_float:
            name, classes = node.inputs[1], classes or tuple(constants[node.inputs[0]].values(_MAX_CLASSES))
        elif node.operator in _SAME_VALUES:
            name = node.inputs[0]
        elif node.operator == "Scan":
            name = node.subgraphs[0].outputs[node.outputs.index(name)]
        else:
            break
    operator = node.operator if node else ""
    is_classifier = operator.endswith("Classifier")
    if node and is_classifier:
        classes = classes or _classes_of(node)
    is_label = operator in _DECISIONS or (is_classifier and node is not None and name == node.outputs[0])
    if is_label or (output.name in _LABEL_NAMES and not is_float):
        return replace(output, role="label", labels=classes)
    if _is_matrix(output) and (output.classes or is_classifier or operator in ("Softmax", "LogSoftmax")):
        return replace(output, role="class_scores", labels=classes)
    return output


def conversions(outputs: Iterable[Output]) -> list[tuple[int, Callable[[Any], NDArray[Any]]]]:
    """The position of each such output, and what makes an array of the session's result for it."""
    return [
        (position, partial(_joined_labels if output.per_label else _as_matrix, output))
        for position, output in enumerate(outputs)
        if output.per_label or output.classes
    ]


def _joined_labels(output: Output, matrices: Any) -> NDArray[Any]:
    """A label with fewer classes than another ends in zeros."""
    if {matrix.ndim for matrix in matrices} != {2} or len(set(map(len, matrices))) > 1:
        raise RowAxisError(f"output {output.name!r} is a sequence, and must then hold a matrix [rows, classes] a label")
    joined = np.zeros((len(matrices[0]), len(matrices), max(each.shape[1] for each in matrices)), matrices[0].dtype)
    for label, matrix in enumerate(matrices):
        joined[:, label, : matrix.shape[1]] = matrix
    return joined


def _as_matrix(output: Output, rows: Any) -> NDArray[np.float32]:
    """A wrapped file gives the matrix itself."""
    classes = output.classes
    matrix = np.asarray(rows if isinstance(rows, np.ndarray) else list(map(itemgetter(*classes), rows)), np.float32)
    if matrix.size != len(rows) * len(classes):
        raise ModelError(f"output {output.name!r} has shape {list(matrix.shape)} for {len(classes)} classes")
    return matrix.reshape(len(rows), len(classes))
