"""ZipMap outputs, which skl2onnx and other converters give a classifier: a map of class to probability for each row.

The service carries one as a matrix [B, classes], and makes objects of it again for the client.
"""

from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rawserve.artifact.protobuf import graph_nodes, open_model

MAP_TYPES = ("seq(map(string,tensor(float)))", "seq(map(int64,tensor(float)))")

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


def as_matrix(maps: list[dict[Any, float]], classes: Classes) -> NDArray[np.float32]:
    return np.array(list(map(itemgetter(*classes), maps)), np.float32).reshape(len(maps), len(classes))
