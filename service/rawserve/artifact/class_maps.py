"""ZipMap outputs, which skl2onnx and other converters give a classifier: a map of class to probability for each row.

The service carries one as a matrix [B, classes], and makes objects of it again for the client.
"""

from collections import defaultdict
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet
from numpy.typing import NDArray

MAP_TYPES = ("seq(map(string,tensor(float)))", "seq(map(int64,tensor(float)))")

_GRAPH = 7
_NODES = _INPUTS = 1
_OUTPUTS, _OPERATOR, _ATTRIBUTES, _INTEGERS, _STRINGS = 2, 4, 5, 8, 9

Classes = tuple[str | int, ...]


def read_classes(path: Path) -> dict[str, Classes]:
    """By the name of each map in the graph. ONNX Runtime tells them only in a run, which may need real values."""
    found: dict[str, Classes] = {}
    for node in map(_fields, _fields(_fields(path.read_bytes())[_GRAPH][0])[_NODES]):
        if node[_OPERATOR] == [b"ZipMap"]:
            labels = [_fields(attribute) for attribute in node[_ATTRIBUTES]]
            integers = [
                (value + 2**63) % 2**64 - 2**63 for one in labels for value in one[_INTEGERS] if type(value) is int
            ]
            found[node[_OUTPUTS][0].decode()] = (
                *integers,
                *(text.decode() for one in labels for text in one[_STRINGS]),
            )
        elif node[_OPERATOR] == [b"Identity"] and (source := node[_INPUTS][0].decode()) in found:
            found[node[_OUTPUTS][0].decode()] = found[source]
    return found


def as_matrix(maps: list[dict[Any, float]], classes: Classes) -> NDArray[np.float32]:
    return np.array(list(map(itemgetter(*classes), maps)), np.float32).reshape(len(maps), len(classes))


def _fields(message: bytes) -> dict[int, list[Any]]:
    """A protobuf message's values by field number, which needs no schema and so no `onnx` package."""
    fields: dict[int, list[Any]] = defaultdict(list)
    for field in UnknownFieldSet(Empty.FromString(message)):
        fields[field.field_number].append(field.data)
    return fields
