"""The outputs that converters give a classifier, which are not one tensor with the rows on its first axis.

A ZipMap is a map of class to probability for each row. The service carries one as a matrix [B, classes], and makes
objects of it again for the client. A multi-label classifier gives a matrix [B, classes] for each label, which the
service joins as [B, labels, classes].
"""

from collections.abc import Callable, Iterable
from functools import partial
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rawserve.artifact.errors import ModelError, RowAxisError
from rawserve.artifact.manifest import Output
from rawserve.artifact.protobuf import graph_nodes, open_model

MAP_TYPES = ("seq(map(string,tensor(float)))", "seq(map(int64,tensor(float)))")
MATRIX_LISTS = ("seq(tensor(float))", "seq(tensor(double))")

_INTEGERS, _STRINGS = 8, 9

Classes = tuple[str | int, ...]


def read_classes(path: Path) -> dict[str, Classes]:
    """By the name of each map in the graph. ONNX Runtime tells them only in a run, which may need real values."""
    found: dict[str, Classes] = {}
    with open_model(path) as model:
        for node in graph_nodes(model):
            if node.operator == "ZipMap":
                labels: list[str | int] = []
                for attribute in node.attributes:
                    labels += [*attribute.integers[_INTEGERS], *attribute.strings(_STRINGS)]
                found[node.outputs[0]] = tuple(labels)
            elif node.operator == "Identity" and node.inputs[0] in found:
                found[node.outputs[0]] = found[node.inputs[0]]
    return found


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
