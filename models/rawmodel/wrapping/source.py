"""The user's graph: opening it, and what its inputs and tables are."""

from collections.abc import Iterator
from pathlib import Path

import onnx
import onnx.version_converter
import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

from rawmodel.errors import ExportError
from rawserve.artifact.manifest import METADATA_KEY, UNKNOWN_COUNTS

# The oldest in which the nodes that we add have today's form. Newer graphs are left as they are.
_LEAST_OPSET, _LEAST_IR_VERSION = 13, 9
_KEEP_VALUES = {"Cast", "Concat", "Expand", "Flatten", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze"}


def read_graph(path: Path) -> ir.Model:
    """With the weights of any side file in memory."""
    try:
        proto = onnx.load(path, format="protobuf")
    except Exception as error:  # Those of protobuf and onnx share no base class.
        raise ExportError(f"{path} cannot be read as an ONNX file, with any side file beside it: {error}") from None
    if any(entry.key == METADATA_KEY for entry in proto.metadata_props):
        raise ExportError(f"{path} already takes raw values; serve it as it is, or wrap the file that it was made from")
    opset = next((each.version for each in proto.opset_import if each.domain in ("", "ai.onnx")), _LEAST_OPSET)
    if opset < _LEAST_OPSET:
        try:
            proto = onnx.version_converter.convert_version(proto, _LEAST_OPSET)
        except Exception as error:
            raise ExportError(
                f"{path} has opset {opset} and cannot be converted ({error}); export it with {_LEAST_OPSET} or newer"
            ) from None
    model = ir.from_proto(proto)
    model.ir_version = max(model.ir_version, _LEAST_IR_VERSION)
    model.opset_imports.setdefault("", _LEAST_OPSET)
    if model.functions:
        InlinePass()(model)
    # Older exporters list the weights as inputs too.
    for value in [each for each in model.graph.inputs if each.is_initializer()]:
        model.graph.inputs.remove(value)
    if any(value.name == UNKNOWN_COUNTS for value in (*model.graph.inputs, *model.graph.outputs)):
        raise ExportError(f"{path} has a tensor named {UNKNOWN_COUNTS}, which the service reserves; rename it")
    return model


def sizes(value: ir.Value, most_axes: int) -> list[int | str | None]:
    """Of an input that takes integers. A free size is its name, or None."""
    if value.dtype not in (ir.DataType.INT32, ir.DataType.INT64):
        raise ExportError(f"input {value.name!r} is {str(value.dtype).lower()}; rows and offsets are int32 or int64")
    shape = [size if isinstance(size, int) else size.value for size in value.shape or ()]
    where = f"input {value.name!r} has shape {shape}"
    if not 1 <= len(shape) <= most_axes:
        raise ExportError(f"{where}; wrap takes [B], [B, 1] or [B, L], and one axis for values with --offsets")
    if isinstance(shape[0], int):
        raise ExportError(
            f"{where}, so it cannot take a batch; export it with a dynamic first axis "
            "(`dynamic_shapes` in torch.onnx.export, from an example of 2 rows or more)"
        )
    return shape


def tables(value: ir.Value) -> Iterator[tuple[str, int]]:
    """The name and rows of each table that `value` indexes. On CUDA, a row past the end gives zeros in silence."""
    for node, position in value.uses():
        if node.op_type == "Gather" and position == 1 and (table := node.inputs[0]) is not None:
            tensor = ir.convenience.get_const_tensor(table)
            shape = table.shape if tensor is None else tensor.shape
            if shape and isinstance(rows := shape[node.attributes.get_int("axis", 0)], int):
                yield str(table.name), rows
        elif node.op_type in _KEEP_VALUES and (position == 0 or node.op_type == "Concat"):
            yield from tables(node.outputs[0])
