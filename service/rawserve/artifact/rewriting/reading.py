"""A model file as a graph that only points at its weights.

Protobuf holds the GIL while it copies, so parsing and writing the tables would stall a service that reloads.
"""

import io
from pathlib import Path

import onnx
import onnx_ir as ir

from rawserve.artifact.protobuf import Message, Span, set_weights_apart

_CONTENT = "model.bytes"
_LEAST_POINTED_BYTES = 2**16


def read_model(path: Path) -> tuple[ir.Model, dict[str, bytes]]:
    """The graph, with the types that can be inferred, and the contents that it points into, by file name."""
    content, contents = path.read_bytes(), {}
    head, graph, tensors = set_weights_apart(Message(Span(io.BytesIO(content), 0, len(content))), _LEAST_POINTED_BYTES)
    proto = onnx.ModelProto.FromString(head)
    proto.graph.MergeFromString(graph)
    for described, weights in tensors:
        tensor = proto.graph.initializer.add()
        tensor.MergeFromString(described)
        if weights is not None:
            contents[_CONTENT], tensor.data_location = content, onnx.TensorProto.EXTERNAL
            place = {"location": _CONTENT, "offset": weights.start, "length": weights.end - weights.start}
            for key, value in place.items():
                tensor.external_data.add(key=key, value=str(value))
    model = ir.from_proto(onnx.shape_inference.infer_shapes(proto))
    ir.external_data.set_base_dir(model.graph, path.parent)
    return model, contents
