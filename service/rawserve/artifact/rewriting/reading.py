"""A model file as a graph that only points at its weights.

Protobuf holds the GIL while it copies, so parsing and writing the tables would stall a service that reloads.
"""

from mmap import mmap
from pathlib import Path

import onnx
import onnx_ir as ir

from rawserve.artifact.copies import set_weights_apart
from rawserve.artifact.repairs.apply import STORED_REPAIRS, repaired
from rawserve.artifact.shared_memory import SharedMemory


def read_model(path: Path, shared: SharedMemory | None) -> tuple[ir.Model, dict[str, mmap]]:
    """The graph, with the types that can be inferred, and the contents that it points into, by file name."""
    graph, contents = set_weights_apart(path, shared, only_tables=False)
    # A repair may need the whole file's metadata, which the stages do not keep.
    source = repaired(graph or path, STORED_REPAIRS)
    proto = onnx.ModelProto.FromString(source if isinstance(source, bytes) else source.read_bytes())
    model = ir.from_proto(onnx.shape_inference.infer_shapes(proto))
    ir.external_data.set_base_dir(model.graph, path.parent)
    return model, contents
