"""A stored graph's nodes, attributes and constants. Their values are read only as far as they are asked for."""

import math
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rawserve.artifact.onnx_fields import (
    AttributeField,
    DataType,
    EntryField,
    FunctionField,
    GraphField,
    ModelField,
    NodeField,
    TensorField,
    ValueField,
)
from rawserve.artifact.protobuf import Message, Span, fields, open_model, packed_integers

_RAW_TYPES = {1: "<f4", 2: "u1", 3: "i1", 4: "<u2", 5: "<i2", 6: "<i4", 7: "<i8", 11: "<f8", 12: "<u4", 13: "<u8"}
_TENSOR_VALUES: dict[int, str] = {
    TensorField.FLOATS: "<f",
    TensorField.INT32S: "int",
    TensorField.STRINGS: "str",
    TensorField.INT64S: "int",
    TensorField.DOUBLES: "<d",
}
_HALF_TYPES = (DataType.FLOAT16, DataType.BFLOAT16)
"""Their bits are stored as integers."""
_ATTRIBUTE_VALUES: dict[int, str] = {
    **dict.fromkeys((AttributeField.FLOAT, AttributeField.FLOATS), "<f"),
    **dict.fromkeys((AttributeField.INT, AttributeField.INTS), "int"),
    **dict.fromkeys((AttributeField.STRING, AttributeField.STRINGS), "str"),
}
CONTROL_FLOW = ("If", "Loop", "Scan", "SequenceMap")
SHAPE_ONLY = ("Shape", "Size")


def _first(span: Span, number: int) -> Any:
    return next((value for field, value in fields(span) if field == number), None)


def _repeated(span: Span, kinds: dict[int, str]) -> Iterator[Any]:
    """The values of those fields, packed or not. A kind is `int`, `str` or a format of `struct`."""
    for field, value in fields(span):
        if (kind := kinds.get(field)) is None:
            continue
        if isinstance(value, int):
            yield value
        elif kind == "str":
            yield value.read().decode(errors="replace")
        elif kind == "int":
            yield from packed_integers(value)
        else:
            yield from (number for (number,) in struct.iter_unpack(kind, value.read()))


class Tensor:
    """An initializer, or the tensor of an attribute."""

    def __init__(self, span: Span) -> None:
        self._span = span

    @property
    def name(self) -> str:
        return "" if (name := _first(self._span, TensorField.NAME)) is None else str(name.read().decode())

    @cached_property
    def shape(self) -> tuple[int, ...]:
        sizes: list[int] = []
        for field, value in fields(self._span):
            if field != TensorField.DIMS:
                break
            sizes += [value] if isinstance(value, int) else packed_integers(value)
        return tuple(sizes)

    def values(self, most: int | None = None) -> list[Any]:
        """The first ones, or all. There are none if they are of a type that NumPy lacks."""
        if (data_type := _first(self._span, TensorField.DATA_TYPE)) in _HALF_TYPES:
            return []
        if data_type in _RAW_TYPES:
            dtype, count = np.dtype(_RAW_TYPES[data_type]), math.prod(self.shape)
            if raw := self._raw_bytes(min(count, most or count) * dtype.itemsize):
                return list(np.frombuffer(raw, dtype).tolist())
        return list(islice(_repeated(self._span, _TENSOR_VALUES), most))

    def _raw_bytes(self, size: int) -> bytes:
        """The first bytes of its values, also from a data file beside the model."""
        if (raw := _first(self._span, TensorField.RAW_DATA)) is not None:
            return bytes(raw._replace(end=min(raw.end, raw.start + size)).read())
        entries = Message(self._span).messages(TensorField.EXTERNAL_DATA)
        place = {entry.string(EntryField.KEY): entry.string(EntryField.VALUE) for entry in entries}
        if "location" not in place:
            return b""
        with (Path(self._span.file.name).parent / place["location"]).open("rb") as file:
            file.seek(int(place.get("offset", 0)))
            return file.read(size)


class Attributes:
    """Those of one node, by name."""

    def __init__(self, spans: list[Span]) -> None:
        names = (_first(span, AttributeField.NAME) for span in spans)
        self.spans = {name.read().decode(): span for name, span in zip(names, spans, strict=True) if name}

    def each(self, name: str) -> Iterator[Any]:
        """Its numbers or strings, whether it has one or a list."""
        return _repeated(self.spans[name], _ATTRIBUTE_VALUES) if name in self.spans else iter(())

    def one(self, name: str, default: Any = None) -> Any:
        return next(self.each(name), default)

    def tensor(self, name: str) -> Tensor | None:
        span = _first(self.spans[name], AttributeField.TENSOR) if name in self.spans else None
        return None if span is None else Tensor(span)

    def graph(self, name: str) -> "Graph | None":
        span = _first(self.spans[name], AttributeField.GRAPH) if name in self.spans else None
        return None if span is None else _graph(Message(span))


class GraphNode:
    """One node. `span` is where it is stored."""

    def __init__(self, stored: Message) -> None:
        self.operator, self.domain = stored.string(NodeField.OPERATOR), stored.string(NodeField.DOMAIN)
        self.inputs, self.outputs = stored.strings(NodeField.INPUTS), stored.strings(NodeField.OUTPUTS)
        self.span, self._stored = stored.span, stored

    @cached_property
    def name(self) -> str:
        return self._stored.string(NodeField.NAME)

    @cached_property
    def attributes(self) -> Attributes:
        return Attributes(self._stored.spans[NodeField.ATTRIBUTES])

    @cached_property
    def subgraphs(self) -> list["Graph"]:
        names = ("body", "then_branch", "else_branch") if self.operator in CONTROL_FLOW else ()
        return [graph for name in names if (graph := self.attributes.graph(name))]


class Graph(NamedTuple):
    """A graph or a function's body. Each node comes after those that make its inputs.

    `input_types` are numbers of `DataType`, for the inputs that declare one.
    """

    nodes: list[GraphNode]
    initializers: list[Tensor]
    inputs: list[str]
    outputs: list[str]
    input_types: dict[str, int]

    def all_nodes(self) -> Iterator[GraphNode]:
        """With those of its subgraphs."""
        for node in self.nodes:
            yield node
            for inner in node.subgraphs:
                yield from inner.all_nodes()


class ModelView:
    """A model, each part of which is parsed once for all that read it. Its file must stay open."""

    def __init__(self, stored: Message) -> None:
        self.stored = stored
        self.graph = _graph(Message(stored.spans[ModelField.GRAPH][-1]))
        self._functions = {
            (each.string(FunctionField.DOMAIN), each.string(FunctionField.NAME)): each
            for each in stored.messages(ModelField.FUNCTIONS)
        }
        self._bodies: dict[tuple[str, str], Graph] = {}

    @cached_property
    def is_from_scikit_learn(self) -> bool:
        """A wrapped file has rawmodel as its producer, and keeps the domain that skl2onnx gave it."""
        producer, domain = self.stored.string(ModelField.PRODUCER), self.stored.string(ModelField.DOMAIN)
        return producer == "skl2onnx" or (producer, domain) == ("rawmodel", "ai.onnx")

    @cached_property
    def producers(self) -> dict[str, GraphNode]:
        """The node that makes each tensor."""
        return {name: node for node in self.graph.all_nodes() for name in node.outputs}

    def function_body(self, node: GraphNode) -> Graph | None:
        """None unless the node calls one of the model's functions."""
        key = node.domain, node.operator
        if key not in self._bodies and (function := self._functions.get(key)):
            nodes = _in_order(list(map(GraphNode, function.messages(FunctionField.NODES))))
            inputs, outputs = function.strings(FunctionField.INPUTS), function.strings(FunctionField.OUTPUTS)
            self._bodies[key] = Graph(nodes, [], inputs, outputs, {})
        return self._bodies.get(key)


@contextmanager
def open_view(path: Path) -> Iterator[ModelView]:
    """Raises `ValueError` or `IndexError` for a file that is no sound model."""
    with open_model(path) as stored:
        yield ModelView(stored)


def _graph(graph: Message) -> Graph:
    inputs = {each.string(ValueField.NAME): each for each in graph.messages(GraphField.INPUTS)}
    types = {
        name: number
        for name, value in inputs.items()
        for declared in value.messages(ValueField.TYPE)
        for tensor in declared.messages(ValueField.TENSOR_TYPE)
        for number in tensor.integers[ValueField.ELEMENT_TYPE]
    }
    outputs = [each.string(ValueField.NAME) for each in graph.messages(GraphField.OUTPUTS)]
    nodes = _in_order(list(map(GraphNode, graph.messages(GraphField.NODES))))
    return Graph(nodes, list(map(Tensor, graph.spans[GraphField.INITIALIZERS])), list(inputs), outputs, types)


def _in_order(nodes: list[GraphNode]) -> list[GraphNode]:
    """ONNX asks for this order, but ONNX Runtime takes any."""
    ordered: list[GraphNode] = []
    unmade = {name for node in nodes for name in node.outputs if name}
    while nodes:
        waiting = []
        for node in nodes:
            if unmade.isdisjoint(node.inputs):
                ordered.append(node)
                unmade.difference_update(node.outputs)
            else:
                waiting.append(node)
        if len(waiting) == len(nodes):
            raise ValueError("its nodes form a cycle")
        nodes = waiting
    return ordered
