"""The locale in which a graph's `StringNormalizer` changes case."""

import io
import sys
from collections.abc import Iterator
from pathlib import Path

from rawserve.artifact.graph_view import Attributes
from rawserve.artifact.protobuf import Message, Span, graph_node, sized_field

_GRAPH, _NODES, _ATTRIBUTES = 7, 1, 5
_RUNTIME_DEFAULT = "en_US.UTF-8"
_STRING_TYPE = b"\xa0\x01\x03"
_BUILT_IN = sized_field(1, b"locale") + sized_field(4, b"C.UTF-8") + _STRING_TYPE


def with_built_in_locale(source: Path | bytes) -> Path | bytes:
    """The model with `C.UTF-8` in place of `en_US.UTF-8`, which slim Linux images lack. Both change case alike.

    Any other model comes back as it is, and so does a damaged one, for ONNX Runtime to refuse.
    """
    if sys.platform != "linux":
        return source
    with source.open("rb") if isinstance(source, Path) else io.BytesIO(source) as file:
        try:
            model = Message(Span(file, 0, file.seek(0, io.SEEK_END)), most_fields=100_000)
            (graph,) = model.messages(_GRAPH)
            changed = dict(_changed_nodes(graph))
        except ValueError:
            return source
        if not changed:
            return source
        nodes = (sized_field(_NODES, changed.get(span) or span.read()) for span in graph.spans[_NODES])
        return sized_field(_GRAPH, b"".join(nodes) + graph.without(_NODES)) + model.without(_GRAPH)


def _changed_nodes(graph: Message) -> Iterator[tuple[Span, bytes]]:
    for span in graph.spans[_NODES]:
        if (node := graph_node(stored := Message(span))).operator != "StringNormalizer":
            continue
        attributes = Attributes(node)
        if (attributes.one("locale") or _RUNTIME_DEFAULT) == _RUNTIME_DEFAULT:
            kept = [each.read() for name, each in attributes.spans.items() if name != "locale"]
            encoded = (sized_field(_ATTRIBUTES, each) for each in (*kept, _BUILT_IN))
            yield span, stored.without(_ATTRIBUTES) + b"".join(encoded)
