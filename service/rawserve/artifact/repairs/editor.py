"""Replaces nodes of a stored model. The service has no `onnx` package, so the new ones are encoded here."""

from collections.abc import Sequence

import msgspec
import numpy as np

from rawserve.artifact.graph_view import GraphNode, ModelView
from rawserve.artifact.manifest import METADATA_KEY
from rawserve.artifact.onnx_fields import AttributeField, DataType, EntryField, ModelField, NodeField, TensorField
from rawserve.artifact.protobuf import integer_field, metadata, sized_field, spliced

_ML, _MICROSOFT = "ai.onnx.ml", "com.microsoft"
_DOMAINS = {"CategoryMapper": _ML, "OneHotEncoder": _ML, "Tokenizer": _MICROSOFT}
_DATA_TYPES = {"float32": DataType.FLOAT, "int64": DataType.INT64}
# An attribute's `type`, by the field that holds its value.
_ATTRIBUTE_TYPES = {
    AttributeField.INT: 2,
    AttributeField.STRING: 3,
    AttributeField.TENSOR: 4,
    AttributeField.INTS: 7,
    AttributeField.STRINGS: 8,
}

Attribute = int | str | Sequence[int] | Sequence[str] | np.ndarray


class Editor:
    """Call it with an operator and its inputs' names, to make that node and get its output's name.

    The nodes that were made wait until `replace` or `change` puts them in the graph.
    """

    def __init__(self, model: ModelView) -> None:
        self.model = model
        self._edits: dict[int, list[bytes]] = {}
        self._waiting: list[bytes] = []
        self._domains: set[str] = set()
        self._count = 0

    def __call__(self, operator: str, *inputs: str, name: str = "", **attributes: Attribute) -> str:
        return self.several(1, operator, inputs, name, attributes)[0]

    def several(
        self, count: int, operator: str, inputs: Sequence[str], name: str, attributes: dict[str, Attribute]
    ) -> list[str]:
        """For a node with this many outputs."""
        outputs = [self.new_name() for _ in range(count)]
        self._append(operator, inputs, outputs, name, [_attribute(*pair) for pair in attributes.items()])
        return outputs

    def new_name(self) -> str:
        """The model's size keeps it apart from the names of an earlier repair that the file holds."""
        self._count += 1
        return f"repair_{self.model.stored.span.end}_{self._count}"

    def constant(self, value: float | list[int]) -> str:
        return self("Constant", value=np.array(value, np.float32 if isinstance(value, float) else np.int64))

    def copy(
        self,
        node: GraphNode,
        inputs: Sequence[str] | None = None,
        outputs: Sequence[str] | None = None,
        *,
        is_second: bool = False,
        **changed: Attribute | None,
    ) -> str:
        """Makes the node again with these changes, and returns its last output. None takes an attribute away.

        A copy that `is_second`, beside the node itself, needs a name of its own.
        """
        kept = [span.read() for name, span in node.attributes.spans.items() if name not in changed]
        new = [_attribute(name, value) for name, value in changed.items() if value is not None]
        outputs = outputs or [self.new_name() for _ in node.outputs]
        name = self.new_name() if is_second else node.name
        self._append(node.operator, inputs or node.inputs, outputs, name, kept + new, node.domain)
        return outputs[-1]

    def change(self, node: GraphNode, inputs: Sequence[str] | None = None, **changed: Attribute | None) -> None:
        self.copy(node, inputs, node.outputs, is_second=False, **changed)
        self._edits[node.span.start], self._waiting = self._waiting, []

    def replace(self, node: GraphNode, result: str) -> None:
        """`result` becomes the node's last output."""
        self._append("Identity", [result], node.outputs[-1:], "", [])
        self._edits[node.span.start], self._waiting = self._waiting, []

    def rename(self, node: GraphNode, name: str) -> None:
        """Of a field that is stored twice, protobuf takes the last."""
        self._edits[node.span.start] = [node.span.read() + _strings(NodeField.NAME, [name])]

    def drop_probe_answers(self) -> None:
        """For a file that was wrapped before a repair of its scores, and so recorded wrong ones."""
        if (text := metadata(self.model.stored, METADATA_KEY)) is None:
            return
        manifest = msgspec.json.decode(text)
        if manifest.get("probe"):
            manifest["probe"]["outputs"] = {}
        value = sized_field(EntryField.VALUE, msgspec.json.encode(manifest))
        for entry in self.model.stored.messages(ModelField.METADATA):
            if entry.string(EntryField.KEY) == METADATA_KEY:
                self._edits[entry.span.start] = [_strings(EntryField.KEY, [METADATA_KEY]) + value]

    def edited(self) -> bytes | None:
        """The whole model, or None if nothing was changed."""
        if not self._edits:
            return None
        imported = {each.string(EntryField.KEY) for each in self.model.stored.messages(ModelField.OPSETS)}
        opsets = (
            sized_field(ModelField.OPSETS, _strings(EntryField.KEY, [domain]) + integer_field(EntryField.VALUE, 1))
            for domain in sorted(self._domains - imported - {""})
        )
        return b"".join([spliced(self.model.stored.span, self._edits), *opsets])

    def _append(
        self,
        operator: str,
        inputs: Sequence[str],
        outputs: Sequence[str],
        name: str,
        attributes: Sequence[bytes],
        domain: str = "",
    ) -> None:
        self._domains.add(domain := _DOMAINS.get(operator, domain))
        texts = {NodeField.INPUTS: inputs, NodeField.OUTPUTS: outputs, NodeField.NAME: [name]}
        texts |= {NodeField.OPERATOR: [operator], NodeField.DOMAIN: [domain]}
        encoded = [_strings(field, each) for field, each in texts.items()]
        self._waiting.append(b"".join([*encoded, *(sized_field(NodeField.ATTRIBUTES, each) for each in attributes)]))


def _strings(field: int, strings: Sequence[str]) -> bytes:
    return b"".join(sized_field(field, each.encode()) for each in strings)


def _attribute(name: str, value: Attribute) -> bytes:
    if isinstance(value, np.ndarray):
        field, content = AttributeField.TENSOR, sized_field(AttributeField.TENSOR, _tensor(value))
    elif isinstance(value, int):
        field, content = AttributeField.INT, integer_field(AttributeField.INT, value)
    elif isinstance(value, str):
        field, content = AttributeField.STRING, _strings(AttributeField.STRING, [value])
    else:
        field = AttributeField.STRINGS if isinstance(value[0], str) else AttributeField.INTS
        content = b"".join(
            sized_field(field, each.encode()) if isinstance(each, str) else integer_field(field, each) for each in value
        )
    return _strings(AttributeField.NAME, [name]) + content + integer_field(AttributeField.TYPE, _ATTRIBUTE_TYPES[field])


def _tensor(array: np.ndarray) -> bytes:
    dims = b"".join(integer_field(TensorField.DIMS, size) for size in array.shape)
    data_type = integer_field(TensorField.DATA_TYPE, _DATA_TYPES[array.dtype.name])
    return dims + data_type + sized_field(TensorField.RAW_DATA, array.tobytes())
