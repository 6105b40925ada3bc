"""The pass for `--tables`: each table is stored as float16 or int8, and widened where it is read."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from rawmodel.compiling.calls import array_of
from rawmodel.compiling.draft import Draft
from rawmodel.graph.functions import BodyBuilder
from rawserve._core import Columns
from rawserve.artifact.rewriting.edits import hand_over, inputs_of, typed_like
from rawserve.artifact.rewriting.host import function_kind
from rawserve.artifact.rewriting.table_types import SCALE_BASE, to_floats

TABLE_TYPES = ("float16", "int8")
_LEAST_WIDTH, _LEAST_NUMBERS = 4, 1024
"""A narrower table holds biases or statistics, whose every digit counts. A smaller one would save nothing."""
_STATISTICS = "statistics.target_statistics"
"""The table in which `train` stores its target statistics, which stay exact at any width."""
_CHUNK_NUMBERS = 2**22
_LARGEST = {"float16": float(np.finfo(np.float16).max), "int8": 127 * SCALE_BASE**127}


class _Readers(NamedTuple):
    """The nodes that gather from a table, those that hand it on as it is or with a row of zeros, and any others."""

    gathers: list[ir.Node]
    relays: list[ir.Node]
    others: list[ir.Node]


class TablesPass:
    name = "tables"

    def __init__(self, stored: str) -> None:
        self._stored = stored

    def apply(self, draft: Draft, samples: Sequence[Columns]) -> list[str]:
        draft.remove_unused()
        before = after = count = 0
        lines = []
        for table in list(draft.graph.initializers.values()):
            if (array := array_of(table)) is None or array.dtype != np.float32 or array.ndim != 2:
                continue
            _find_readers(draft.model, table, readers := _Readers([], [], []))
            if not readers.gathers or array.shape[1] < _LEAST_WIDTH or array.size < _LEAST_NUMBERS:
                continue
            stays = f"{table.name!r} stays float32 ({array.nbytes / 1e6:,.2f} MB)"
            if _STATISTICS in (table.name or ""):
                lines.append(f"{stays}, because it holds the target statistics")
            elif readers.others:
                lines.append(
                    f"{stays}, because the {readers.others[0].op_type} node {readers.others[0].name!r} reads it"
                )
            elif not max(array.max(), -array.min()) <= _LARGEST[self._stored]:
                lines.append(f"{stays}, because it holds NaN, or a number too large for {self._stored}")
            else:
                _replace(table, smaller := self._convert(array), readers, array.shape[1])
                before, after, count = before + array.nbytes, after + smaller.nbytes, count + 1
        if not count:
            return [f"no table changed; those under {_LEAST_NUMBERS:,} numbers or {_LEAST_WIDTH} wide stay", *lines]
        return [f"{count} table(s) of {before / 1e6:,.2f} MB take {after / 1e6:,.2f} MB as {self._stored}", *lines]

    def _convert(self, array: NDArray[np.float32]) -> NDArray[Any]:
        if self._stored == "float16":
            return array.astype(np.float16)
        result, rows = np.empty((len(array), array.shape[1] + 1), np.int8), max(_CHUNK_NUMBERS // array.shape[1], 1)
        for start in range(0, len(array), rows):
            result[start : start + rows] = _as_int8(array[start : start + rows])
        return result


def _as_int8(embeddings: NDArray[np.float32]) -> NDArray[Any]:
    """Each with the least exponent at which its largest number fits."""
    least_scales = np.maximum(np.abs(embeddings).max(axis=1, keepdims=True) / 127, SCALE_BASE**-127)
    exponents = np.ceil(np.log(least_scales) / np.log(SCALE_BASE)).clip(-127, 127)
    return np.hstack([np.rint(embeddings / SCALE_BASE**exponents).clip(-127, 127), exponents])


def _find_readers(model: ir.Model, table: ir.Value, found: _Readers) -> None:
    """Follows it into the bodies of `Embed` and `Pool`."""
    for node, position in table.uses():
        if position == 0 and function_kind(node) in ("Embed", "Pool"):
            _find_readers(model, model.functions[node.op_identifier()].inputs[0], found)
        elif position == 0 and node.op_type == "Gather" and not node.attributes.get_int("axis", 0):
            found.gathers.append(node)
        elif position == 0 and _hands_on(node) and not node.outputs[0].is_graph_output():
            found.relays.append(node)
            _find_readers(model, node.outputs[0], found)
        else:
            found.others.append(node)


def _hands_on(node: ir.Node) -> bool:
    if node.op_type == "Identity":
        return True
    if node.op_type != "Concat" or len(node.inputs) != 2 or node.attributes.get_int("axis"):
        return False
    return (added := array_of(node.inputs[1])) is not None and len(added) == 1 and not added.any()


def _replace(table: ir.Value, smaller: NDArray[Any], readers: _Readers, width: int) -> None:
    table.const_value = ir.tensor(smaller, name=table.name)
    table.type, table.shape = ir.TensorType(stored := table.const_value.dtype), ir.Shape(smaller.shape)
    for node in readers.relays:
        assert node.graph is not None
        if node.op_type == "Concat":
            node.replace_input_with(1, BodyBuilder(node.graph).constant(np.zeros_like(smaller[:1])))
        node.outputs[0].type = node.outputs[0].shape = None
    for node in readers.gathers:
        graph = node.graph
        assert graph is not None
        gather = ir.node("Gather", inputs_of(node), name=node.name, graph=graph)
        floats = to_floats(BodyBuilder(graph), gather.outputs[0], stored, width)
        hand_over(node.outputs[0], typed_like(node.outputs[0], floats))
        graph.remove(node, safe=True)
        graph.sort()
