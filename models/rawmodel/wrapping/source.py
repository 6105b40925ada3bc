"""The user's graph: opening it, and what its inputs and tables are."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import cast

import onnx
import onnx.version_converter
import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

from rawmodel.errors import ExportError
from rawserve.artifact.errors import ModelError
from rawserve.artifact.manifest import METADATA_KEY, UNKNOWN_COUNTS
from rawserve.artifact.repairs.apply import STORED_REPAIRS, repaired
from rawserve.artifact.rewriting.builder import OPSET
from rawserve.signature.elements import ELEMENTS, ElementName

# The oldest in which the nodes that we add have today's form. Newer graphs are left as they are.
_LEAST_OPSET, _LEAST_IR_VERSION = 13, 9
_KEEP_VALUES = {"Cast", "Concat", "Expand", "Flatten", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze"}
_PICK_VALUES = {"Gather", "Slice", "Split"}


@dataclass(frozen=True)
class GraphInput:
    """One input of the user's graph, and how the graph uses it.

    `row_shape` is past the first axis, and a free size in it is its name or None.

    `tables` has the name and rows of each table that the input indexes. `is_index` and `is_divided` say that some part
    of it goes, unchanged, into a table or into a modulo.
    """

    name: str
    dtype: ElementName
    row_shape: tuple[int | str | None, ...]
    tables: tuple[tuple[str, int], ...] = ()
    is_index: bool = False
    is_divided: bool = False
    takes_one_row: bool = False

    @property
    def is_float(self) -> bool:
        return self.dtype.startswith("float")

    def __str__(self) -> str:
        sizes = ["B", *(str(size) if isinstance(size, int) else "free" for size in self.row_shape)]
        return f"input {self.name!r} has shape [{', '.join(sizes)}]"


def read_graph(path: Path) -> ir.Model:
    """With the repairs that the service would make, and with the weights of any side file in memory."""
    try:
        source = repaired(path, STORED_REPAIRS)
        proto = onnx.load_from_string(source if isinstance(source, bytes) else source.read_bytes())
        onnx.load_external_data_for_model(proto, str(path.parent))
    except ModelError as error:
        raise ExportError(f"{path}: {error}") from None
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
    _drop_class_maps(proto.graph)
    try:
        model = ir.from_proto(proto)
    except ir.serde.SerdeError as error:
        raise ExportError(f"{path} holds a map, as after a DictVectorizer, or is damaged: {error}") from None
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


def with_pooling_opset(model: ir.Model) -> ir.Model:
    """The body of `Pool` needs a later opset than an older graph with a loop may have. It is kept if it cannot move."""
    if model.opset_imports[""] < OPSET and any(node.op_type == "Loop" for node in model.graph):
        with suppress(Exception):  # Those of protobuf and onnx share no base class.
            return ir.from_proto(onnx.version_converter.convert_version(ir.to_proto(model), OPSET))
    return model


def _drop_class_maps(graph: onnx.GraphProto) -> None:
    """A ZipMap is slow, and the manifest has its classes, so the matrix that went into it comes out instead."""
    widths: dict[str, int] = {}
    for node in graph.node:
        if node.op_type == "ZipMap":
            widths[node.output[0]] = sum(len(each.ints) + len(each.strings) for each in node.attribute)
            node.CopyFrom(onnx.helper.make_node("Identity", node.input, node.output))
        elif node.op_type == "Identity" and node.input[0] in widths:
            widths[node.output[0]] = widths[node.input[0]]
    for value in (*graph.value_info, *graph.output):
        if value.name in widths:
            value.type.CopyFrom(onnx.helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, [None, widths[value.name]]))


def graph_inputs(graph: ir.Graph) -> dict[str, GraphInput]:
    return {str(value.name): _describe(value) for value in graph.inputs}


def _describe(value: ir.Value) -> GraphInput:
    dtype = "string" if value.dtype == ir.DataType.STRING else value.dtype and value.dtype.numpy().name
    if not isinstance(value.type, ir.TensorType) or dtype not in ELEMENTS:
        raise ExportError(f"input {value.name!r} is a {value.type}; only tensors of numbers or strings are served")
    if value.is_graph_output():
        raise ExportError(f"input {value.name!r} is also an output; give the output another name")
    shape = [size if isinstance(size, int) else size.value for size in value.shape or ()]
    if not shape or (isinstance(shape[0], int) and shape[0] != 1):
        raise ExportError(
            f"input {value.name!r} has shape {shape}, so it cannot take a batch; export it with a dynamic first axis "
            "(`dynamic_shapes` in torch.onnx.export, from an example of 2 rows or more)"
        )
    reached, in_parts = list(_reached(value, _KEEP_VALUES)), list(_reached(value, _KEEP_VALUES | _PICK_VALUES))
    tables = [_table(node) for node, position in reached if (node.op_type, position) == ("Gather", 1)]
    uses = {(node.op_type, position) for node, position in in_parts}
    return GraphInput(
        str(value.name),
        cast(ElementName, dtype),
        tuple(shape[1:]),
        tuple(filter(None, tables)),
        is_index=("Gather", 1) in uses,
        is_divided=("Mod", 0) in uses,
        takes_one_row=shape[0] == 1,
    )


def _reached(value: ir.Value, through: set[str]) -> Iterator[tuple[ir.Node, int]]:
    """The nodes that get these values by way of those operators, and at which of their inputs."""
    for node, position in value.uses():
        yield node, position
        if node.op_type in through and (position == 0 or node.op_type == "Concat"):
            for output in node.outputs:
                yield from _reached(output, through)


def _table(gather: ir.Node) -> tuple[str, int] | None:
    table = gather.inputs[0]
    assert table is not None
    tensor = ir.convenience.get_const_tensor(table)
    shape = table.shape if tensor is None else tensor.shape
    rows = shape[gather.attributes.get_int("axis", 0)] if shape else None
    return (str(table.name), rows) if isinstance(rows, int) else None
