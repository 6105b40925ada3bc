"""Reading parts of an ONNX file. A protobuf library would parse every table on the way, and need ONNX's schema."""

import os
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple

from rawserve.artifact.onnx_fields import (
    AttributeField,
    DataType,
    EntryField,
    FunctionField,
    GraphField,
    ModelField,
    NodeField,
    SparseTensorField,
    TensorField,
)

_VARINT, _SIZED = 0, 2
_EXTERNAL = 1
_FIXED_BYTES = {1: 8, 5: 4}
_MAX_MODEL_FIELDS = 100_000
_TENSORS = (AttributeField.TENSOR, AttributeField.TENSORS)
_GRAPHS = (AttributeField.GRAPH, AttributeField.GRAPHS)
_MAX_POINTING_FIELDS = 1000
"""A tensor or an attribute with more holds its own values, which would take long to pass."""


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
        file.seek(first := at)
        field, wire_type = divmod(_varint(file), 8)
        value: int | Span
        if wire_type == _VARINT:
            value, at = _signed(_varint(file)), file.tell()
        else:
            at = (_varint(file) if wire_type == _SIZED else _FIXED_BYTES.get(wire_type, end)) + file.tell()
            value = Span(file, file.tell(), at, first)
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
    return field_start(field, len(content)) + content


def field_start(field: int, size: int) -> bytes:
    """What comes before so many bytes of a string or a message."""
    return _encode_varint(field * 8 + _SIZED) + _encode_varint(size)


def integer_field(field: int, number: int) -> bytes:
    return _encode_varint(field * 8 + _VARINT) + _encode_varint(number % 2**64)


def spliced(message: Span, edits: Mapping[int, Sequence[bytes]]) -> bytes:
    """The message's bytes, with other messages in place of those that start at these offsets, at any depth."""
    starts, parts, at = sorted(edits), [], message.start
    for field, value in fields(message):
        if isinstance(value, int):
            continue
        if inner := starts[bisect_left(starts, value.start) : bisect_left(starts, value.end)]:
            new = edits.get(value.start) or [spliced(value, {start: edits[start] for start in inner})]
            parts += [message._replace(start=at, end=value.field_start).read()]
            parts += [sized_field(field, each) for each in new]
            at = value.end
    return b"".join([*parts, message._replace(start=at).read()])


class Message:
    """A message's `integers` and `spans`, by field number. Raises `ValueError` for bytes that are no message."""

    def __init__(self, span: Span, most_fields: float = float("inf")) -> None:
        self.integers: dict[int, list[int]] = defaultdict(list)
        self.spans: dict[int, list[Span]] = defaultdict(list)
        self.span = span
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

    def string(self, field: int) -> str:
        return "".join(self.strings(field)[-1:])


@contextmanager
def open_model(path: Path) -> Iterator[Message]:
    with path.open("rb") as file:
        yield read_model_fields(file)


def read_model_fields(file: BinaryIO) -> Message:
    return Message(Span(file, 0, file.seek(0, os.SEEK_END)), _MAX_MODEL_FIELDS)


def metadata(model: Message, key: str) -> str | None:
    """The last entry with this key, which is the one that ONNX Runtime takes."""
    for entry in reversed([*model.messages(ModelField.METADATA)]):
        if [span.read() for span in entry.spans[EntryField.KEY]] == [key.encode()]:
            return entry.string(EntryField.VALUE)
    return None


def metadata_entry(key: str, value: str) -> bytes:
    """Protobuf joins messages that follow each other, so these bytes add the entry to the file that they end."""
    return sized_field(ModelField.METADATA, _entry(key, value))


def data_locations(model: Message) -> dict[str, bool]:
    """The names of its external data files, each with whether it holds more than the main graph's initializers."""
    found: dict[str, bool] = {}
    tensors = [
        (span, False) for graph in model.messages(ModelField.GRAPH) for span in graph.spans[GraphField.INITIALIZERS]
    ]
    nodes = [node for function in model.messages(ModelField.FUNCTIONS) for node in function.spans[FunctionField.NODES]]
    graphs = list(model.messages(ModelField.GRAPH))
    while graphs or nodes:
        if graphs:
            nodes += (graph := graphs.pop()).spans[GraphField.NODES]
            sparse = graph.messages(GraphField.SPARSE_INITIALIZERS)
            tensors += [(span, True) for each in sparse for part in SparseTensorField for span in each.spans[part]]
            continue
        for attribute in filter(None, map(_if_short, Message(nodes.pop()).spans[NodeField.ATTRIBUTES])):
            tensors += [(span, True) for field in _TENSORS for span in attribute.spans[field]]
            inner = [graph for field in _GRAPHS for graph in attribute.messages(field)]
            tensors += [(span, True) for graph in inner for span in graph.spans[GraphField.INITIALIZERS]]
            graphs += inner
    for span, is_nested in tensors:
        for entry in tensor.messages(TensorField.EXTERNAL_DATA) if (tensor := _if_short(span)) else ():
            if entry.strings(EntryField.KEY) == ["location"]:
                name = entry.string(EntryField.VALUE)
                found[name] = is_nested or found.get(name, False)
    return found


def initializers_from(model: Message, least_bytes: int) -> Iterator[tuple[Message, Span]]:
    """The main graph's initializers of at least this size whose numbers are in one run of plain bytes, and those."""
    for graph in model.messages(ModelField.GRAPH):
        large = (span for span in graph.spans[GraphField.INITIALIZERS] if span.end - span.start >= least_bytes)
        for tensor in filter(None, map(_if_short, large)):
            is_float = tensor.integers[TensorField.DATA_TYPE] == [DataType.FLOAT]
            if len(spans := tensor.spans[TensorField.RAW_DATA] or tensor.spans[TensorField.FLOATS] * is_float) == 1:
                yield tensor, spans[0]


def pointing_tensor(tensor: Message, values: Span, location: str, offset: int) -> bytes:
    """The tensor without its numbers, and with their place in an external data file."""
    described = tensor.span._replace(end=values.field_start).read() + tensor.span._replace(start=values.end).read()
    place = {"location": location, "offset": offset, "length": values.end - values.start}
    entries = (sized_field(TensorField.EXTERNAL_DATA, _entry(key, str(value))) for key, value in place.items())
    return b"".join([described, *entries, integer_field(TensorField.DATA_LOCATION, _EXTERNAL)])


def _entry(key: str, value: str) -> bytes:
    return sized_field(EntryField.KEY, key.encode()) + sized_field(EntryField.VALUE, value.encode())


def _if_short(span: Span) -> Message | None:
    try:
        return Message(span, _MAX_POINTING_FIELDS)
    except ValueError:
        return None


def _signed(value: int) -> int:
    return (value + 2**63) % 2**64 - 2**63


def _encode_varint(number: int) -> bytes:
    encoded = bytearray()
    while number >= 0x80:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*encoded, number])


def _varint(file: BinaryIO) -> int:
    value = 0
    for shift in range(0, 70, 7):
        (byte,) = file.read(1)
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value
    raise ValueError("not a varint")
