"""The field numbers of `onnx.proto`, by message, and its numbers for element types."""

from enum import IntEnum


class ModelField(IntEnum):
    PRODUCER = 2
    DOMAIN = 4
    GRAPH = 7
    OPSETS = 8
    METADATA = 14
    FUNCTIONS = 25


class EntryField(IntEnum):
    """Of a metadata entry, an external data entry, and an opset's domain and version."""

    KEY = 1
    VALUE = 2


class GraphField(IntEnum):
    NODES = 1
    INITIALIZERS = 5
    INPUTS = 11
    OUTPUTS = 12
    SPARSE_INITIALIZERS = 15


class FunctionField(IntEnum):
    NAME = 1
    INPUTS = 4
    OUTPUTS = 5
    NODES = 7
    DOMAIN = 10


class NodeField(IntEnum):
    INPUTS = 1
    OUTPUTS = 2
    NAME = 3
    OPERATOR = 4
    ATTRIBUTES = 5
    DOMAIN = 7


class AttributeField(IntEnum):
    NAME = 1
    FLOAT = 2
    INT = 3
    STRING = 4
    TENSOR = 5
    GRAPH = 6
    FLOATS = 7
    INTS = 8
    STRINGS = 9
    TENSORS = 10
    GRAPHS = 11
    TYPE = 20


class TensorField(IntEnum):
    DIMS = 1
    DATA_TYPE = 2
    FLOATS = 4
    INT32S = 5
    STRINGS = 6
    INT64S = 7
    NAME = 8
    RAW_DATA = 9
    DOUBLES = 10
    EXTERNAL_DATA = 13
    DATA_LOCATION = 14


class SparseTensorField(IntEnum):
    VALUES = 1
    INDICES = 2


class ValueField(IntEnum):
    """Of a graph's input or output, of its type, and of a tensor's type."""

    NAME = 1
    TYPE = 2
    TENSOR_TYPE = 1
    ELEMENT_TYPE = 1


class DataType(IntEnum):
    FLOAT = 1
    INT64 = 7
    BOOL = 9
    FLOAT16 = 10
    DOUBLE = 11
    BFLOAT16 = 16
