"""A stored graph's nodes, attributes and constants. Their values are read only as far as they are asked for."""

import struct
from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from rawserve.artifact.protobuf import GraphNode, Message, Span, fields, graph_node, packed_integers

_DIMS, _DATA_TYPE, _TENSOR_NAME, _RAW_DATA = 1, 2, 8, 9
_RAW_TYPES = {1: "<f4", 2: "u1", 3: "i1", 4: "<u2", 5: "<i2", 6: "<i4", 7: "<i8", 11: "<f8", 12: "<u4", 13: "<u8"}
_TENSOR_VALUES = {4: "<f", 5: "int", 6: "str", 7: "int", 10: "<d"}
_HALF_TYPES = (10, 16)
"""Their bits are stored as integers."""
_ATTRIBUTE_VALUES = {2: "<f", 3: "int", 4: "str", 7: "<f", 8: "int", 9: "str"}
_ATTRIBUTE_NAME, _ATTRIBUTE_TENSOR, _ATTRIBUTE_GRAPH = 1, 5, 6
_NODES, _INITIALIZERS, _INPUTS, _OUTPUTS, _VALUE_NAME = 1, 5, 11, 12, 1
_GRAPH, _FUNCTIONS = 7, 25
_FUNCTION_NAME, _FUNCTION_INPUTS, _FUNCTION_OUTPUTS, _FUNCTION_NODES, _FUNCTION_DOMAIN = 1, 4, 5, 7, 10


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
        return "" if (name := _first(self._span, _TENSOR_NAME)) is None else str(name.read().decode())

    @cached_property
    def shape(self) -> tuple[int, ...]:
        sizes: list[int] = []
        for field, value in fields(self._span):
            if field != _DIMS:
                break
            sizes += [value] if isinstance(value, int) else packed_integers(value)
        return tuple(sizes)

    def values(self, most: int) -> list[Any]:
        """The first ones. There are none if they are in a data file, or of a type that NumPy lacks."""
        if (data_type := _first(self._span, _DATA_TYPE)) in _HALF_TYPES:
            return []
        if data_type not in _RAW_TYPES or (raw := _first(self._span, _RAW_DATA)) is None:
            return list(islice(_repeated(self._span, _TENSOR_VALUES), most))
        dtype = np.dtype(_RAW_TYPES[data_type])
        start = raw._replace(end=min(raw.end, raw.start + most * dtype.itemsize))
        return list(np.frombuffer(start.read(), dtype).tolist())


class Attributes:
    """Those of one node, by name."""

    def __init__(self, node: GraphNode) -> None:
        names = (_first(span, _ATTRIBUTE_NAME) for span in node.attributes)
        self.spans = {name.read().decode(): span for name, span in zip(names, node.attributes, strict=True) if name}

    def each(self, name: str) -> Iterator[Any]:
        """Its numbers or strings, whether it has one or a list."""
        return _repeated(self.spans[name], _ATTRIBUTE_VALUES) if name in self.spans else iter(())

    def one(self, name: str, default: Any = None) -> Any:
        return next(self.each(name), default)

    def tensor(self, name: str) -> Tensor | None:
        span = _first(self.spans[name], _ATTRIBUTE_TENSOR) if name in self.spans else None
        return None if span is None else Tensor(span)

    def graph(self, name: str) -> "Graph | None":
        span = _first(self.spans[name], _ATTRIBUTE_GRAPH) if name in self.spans else None
        return None if span is None else _graph(Message(span))


class Graph(NamedTuple):
    """A graph or a function's body. Each node comes after those that make its inputs."""

    nodes: list[GraphNode]
    initializers: list[Tensor]
    inputs: list[str]
    outputs: list[str]


def main_graph(model: Message) -> Graph:
    return _graph(Message(model.spans[_GRAPH][-1]))


def functions(model: Message) -> dict[tuple[str, str], Message]:
    """By domain and name."""
    named = (_FUNCTION_DOMAIN, _FUNCTION_NAME)
    return {
        ("".join(each.strings(named[0])), "".join(each.strings(named[1]))): each for each in model.messages(_FUNCTIONS)
    }


def function_body(function: Message) -> Graph:
    nodes = _in_order(list(map(graph_node, function.messages(_FUNCTION_NODES))))
    return Graph(nodes, [], function.strings(_FUNCTION_INPUTS), function.strings(_FUNCTION_OUTPUTS))


def _graph(graph: Message) -> Graph:
    inputs, outputs = (
        ["".join(each.strings(_VALUE_NAME)) for each in graph.messages(field)] for field in (_INPUTS, _OUTPUTS)
    )
    nodes = _in_order(list(map(graph_node, graph.messages(_NODES))))
    return Graph(nodes, list(map(Tensor, graph.spans[_INITIALIZERS])), inputs, outputs)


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
