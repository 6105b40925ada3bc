"""Reading parts of an ONNX file. A protobuf library would parse every table on the way, and need ONNX's schema."""

import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple

_VARINT, _SIZED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}
_MOST_MODEL_FIELDS = 100_000
_GRAPH, _NODES = 7, 1
_METADATA, _KEY, _VALUE = 14, 1, 2
_FUNCTIONS, _FUNCTION_NODES = 25, 7
_INITIALIZERS, _SPARSE_INITIALIZERS, _SPARSE_PARTS, _RAW_DATA, _EXTERNAL_DATA = 5, 15, (1, 2), 9, 13
_TENSORS, _GRAPHS = (5, 10), (6, 11)
_MOST_POINTING_FIELDS = 1000
"""A tensor or an attribute with more holds its own values, which would take long to pass."""
_INPUTS, _OUTPUTS, _OPERATOR, _ATTRIBUTES, _DOMAIN = 1, 2, 4, 5, 7


class Span(NamedTuple):
    """The bytes of a string or a message, which are read only when they are asked for.

    The field that holds them starts at `field_start`, with its number and their length.
    """

    file: BinaryIO
    start: int
    end: int
    field_start: int = 0

    def read(self) -> bytes:
        self.file.seek(self.start)
        return self.file.read(self.end - self.start)


def fields(span: Span) -> Iterator[tuple[int, int | Span]]:
    """Each field's number and value, one at a time. A float comes as its bytes."""
    file, at, end, _ = span
    while at < end:
        file.seek(field_start := at)
        field, wire_type = divmod(_varint(file), 8)
        value: int | Span
        if wire_type == _VARINT:
            value, at = _signed(_varint(file)), file.tell()
        else:
            at = (_varint(file) if wire_type == _SIZED else _FIXED_BYTES.get(wire_type, end)) + file.tell()
            value = Span(file, file.tell(), at, field_start)
        if at > end:
            raise ValueError("not an ONNX model")
        yield field, value


def packed_integers(span: Span) -> Iterator[int]:
    file, at, end, _ = span
    while at < end:
        file.seek(at)
        value, at = _signed(_varint(file)), file.tell()
        yield value


def sized_field(field: int, content: bytes) -> bytes:
    """The encoding of a field that holds a string or a message."""
    head = bytearray()
    for number in (field * 8 + _SIZED, len(content)):
        while number >= 0x80:
            head.append(number & 0x7F | 0x80)
            number >>= 7
        head.append(number)
    return bytes(head) + content


class Message:
    """A message's `integers` and `spans`, by field number. Raises `ValueError` for bytes that are no message."""

    def __init__(self, span: Span, most_fields: float = float("inf")) -> None:
        self.integers: dict[int, list[int]] = defaultdict(list)
        self.spans: dict[int, list[Span]] = defaultdict(list)
        self._span = span
        for count, (field, value) in enumerate(fields(span)):
            if count >= most_fields:
                raise ValueError("not an ONNX model")
            if isinstance(value, int):
                self.integers[field].append(value)
            else:
                self.spans[field].append(value)

    def messages(self, field: int) -> Iterator["Message"]:
        return map(Message, self.spans[field])

    def strings(self, field: int) -> list[str]:
        return [span.read().decode() for span in self.spans[field]]

    def without(self, field: int) -> bytes:
        """The message's bytes, less those of a field that holds strings or messages."""
        file, start, end, _ = self._span
        starts = [start, *(span.end for span in self.spans[field])]
        ends = [*(span.field_start for span in self.spans[field]), end]
        return b"".join(Span(file, *bounds).read() for bounds in zip(starts, ends, strict=True))


class GraphNode(NamedTuple):
    operator: str
    domain: str
    inputs: list[str]
    outputs: list[str]
    attributes: list[Span]


@contextmanager
def open_model(path: Path) -> Iterator[Message]:
    with path.open("rb") as file:
        yield Message(Span(file, 0, os.fstat(file.fileno()).st_size), _MOST_MODEL_FIELDS)


def metadata(model: Message, key: str) -> str | None:
    """The last entry with this key, which is the one that ONNX Runtime takes."""
    for entry in reversed([*model.messages(_METADATA)]):
        if [span.read() for span in entry.spans[_KEY]] == [key.encode()]:
            return "".join(entry.strings(_VALUE))
    return None


def metadata_entry(key: str, value: str) -> bytes:
    """Protobuf joins messages that follow each other, so these bytes add the entry to the file that they end."""
    return sized_field(_METADATA, sized_field(_KEY, key.encode()) + sized_field(_VALUE, value.encode()))


def graph_nodes(model: Message) -> Iterator[GraphNode]:
    """Those of the main graph, as they are stored."""
    for graph in model.messages(_GRAPH):
        yield from map(graph_node, graph.messages(_NODES))


def graph_node(node: Message) -> GraphNode:
    operator, domain = ("".join(node.strings(field)) for field in (_OPERATOR, _DOMAIN))
    return GraphNode(operator, domain, node.strings(_INPUTS), node.strings(_OUTPUTS), node.spans[_ATTRIBUTES])


def data_locations(model: Message) -> dict[str, bool]:
    """The names of its external data files, each with whether it holds more than the main graph's initializers."""
    found: dict[str, bool] = {}
    tensors = [(span, False) for graph in model.messages(_GRAPH) for span in graph.spans[_INITIALIZERS]]
    nodes = [node for function in model.messages(_FUNCTIONS) for node in function.spans[_FUNCTION_NODES]]
    graphs = list(model.messages(_GRAPH))
    while graphs or nodes:
        if graphs:
            nodes += (graph := graphs.pop()).spans[_NODES]
            sparse = graph.messages(_SPARSE_INITIALIZERS)
            tensors += [(span, True) for each in sparse for part in _SPARSE_PARTS for span in each.spans[part]]
            continue
        for attribute in filter(None, map(_if_short, Message(nodes.pop()).spans[_ATTRIBUTES])):
            tensors += [(span, True) for field in _TENSORS for span in attribute.spans[field]]
            inner = [graph for field in _GRAPHS for graph in attribute.messages(field)]
            tensors += [(span, True) for graph in inner for span in graph.spans[_INITIALIZERS]]
            graphs += inner
    for span, is_nested in tensors:
        for entry in tensor.messages(_EXTERNAL_DATA) if (tensor := _if_short(span)) else ():
            if entry.strings(_KEY) == ["location"]:
                name = "".join(entry.strings(_VALUE))
                found[name] = is_nested or found.get(name, False)
    return found


def set_weights_apart(model: Message, least_bytes: int) -> tuple[bytes, bytes, list[tuple[bytes, Span | None]]]:
    """The model without its graph, the graph without its initializers, and each of those.

    An initializer of at least this size comes without its numbers, and with where they are.
    """
    (graph,) = model.messages(_GRAPH)
    tensors: list[tuple[bytes, Span | None]] = []
    for span in graph.spans[_INITIALIZERS]:
        tensor = _if_short(span) if span.end - span.start >= least_bytes else None
        if tensor and tensor.spans[_RAW_DATA]:
            tensors.append((tensor.without(_RAW_DATA), tensor.spans[_RAW_DATA][-1]))
        else:
            tensors.append((span.read(), None))
    return model.without(_GRAPH), graph.without(_INITIALIZERS), tensors


def _if_short(span: Span) -> Message | None:
    try:
        return Message(span, _MOST_POINTING_FIELDS)
    except ValueError:
        return None


def _signed(value: int) -> int:
    return (value + 2**63) % 2**64 - 2**63


def _varint(file: BinaryIO) -> int:
    value = 0
    for shift in range(0, 70, 7):
        (byte,) = file.read(1)
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value
    raise ValueError("not a varint")
