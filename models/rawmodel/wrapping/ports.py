"""The ways in which a graph takes row numbers, each as nodes and, for the check, as plain Python."""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any

import numpy as np
import onnx_ir as ir

from rawmodel.errors import ExportError
from rawmodel.graph.builder import ML_DOMAIN, ML_OPSET, Builder
from rawmodel.wrapping.remaps import Remap
from rawmodel.wrapping.source import sizes, tables
from rawserve.signature.batch import AnyFeature
from rawserve.signature.errors import show
from rawserve.signature.features import Category, Id, Tensors
from rawserve.signature.lists import OFFSETS, CategoryList, IdList

Rows = Sequence[dict[str, Any]]
_END = 2**62
_SAMPLE_LENGTHS = (2, 1, 9, 3, 5, 1, 2, 0)


class Port:
    """An input of the user's graph that has a vocabulary."""

    feature: AnyFeature

    def __init__(self, target: ir.Value, remap: Remap) -> None:
        assert target.dtype is not None
        self.name, self.target, self.remap, self.dtype = str(target.name), target, remap, target.dtype.numpy()
        self.inputs: dict[str, ir.Value] = {}

    def check_rows(self) -> None:
        ends = [(f"the table {name!r}", rows) for name, rows in tables(self.target)]
        for table, end in [*ends, (str(self.dtype), np.iinfo(self.dtype).max + 1)]:
            for what, row, remedy in self._highest_rows():
                if row >= end:
                    raise ExportError(
                        f"input {self.name!r}: {what} row {row}, and {table} has rows 0..{end - 1}; {remedy}"
                    )

    def declare(self, graph: ir.Graph) -> None:
        for name, (dtype, shape) in self.feature.tensor_shapes.items():
            element = ir.DataType.STRING if dtype == "string" else ir.DataType.INT64
            self.inputs[name] = ir.Value(name=name, type=ir.TensorType(element), shape=ir.Shape([None, *shape[1:]]))
            graph.inputs.append(self.inputs[name])

    def attach(self, op: Builder) -> ir.Value:
        """Feeds the graph from the declared inputs. Returns the number of unknown values, of shape [1]."""
        remap, keys = self.remap, np.fromiter(self.remap.rows, object if self.remap.strings else np.int64)
        # The node gives 0 for unknown values alone. Rows are moved up by one where a key has row 0.
        rows = np.fromiter(remap.rows.values(), np.int64)
        shift = int(rows.min() == 0)
        ml_opset = max(op.graph.opset_imports.get(ML_DOMAIN, 0), ML_OPSET)
        found = op.remap(next(iter(self.inputs.values())), keys, rows + shift)
        op.graph.opset_imports[ML_DOMAIN] = ml_opset
        unknown = op("Equal", found, 0)
        if shift or remap.unknown_row:
            found = op("Where", unknown, remap.unknown_row, op("Sub", found, shift) if shift else found)
        _feed(op, self.target, self._arrange(op, found))
        # The added zero avoids a reduction over an empty tensor, a weak spot of CUDA.
        return op(
            "ReduceSum", op("Concat", op("Reshape", op("Cast", unknown, to=ir.DataType.INT64), [-1]), [0], axis=0)
        )

    def describe(self) -> str:
        keys = f"{len(self.remap.rows):,} {'string' if self.remap.strings else 'id'}(s)"
        return f"{self.name}: {self.feature.kind}, {keys}, unknown values to row {self.remap.unknown_row}"

    def sample(self, number: int, values: Iterator[Any]) -> Any:
        """A raw value for the check's row of this number."""
        raise NotImplementedError

    def tensors(self, rows: Rows) -> Tensors:
        """What the user's own code would feed the original graph."""
        raise NotImplementedError

    def _arrange(self, op: Builder, rows: ir.Value) -> ir.Value:
        return rows

    def _highest_rows(self) -> Iterator[tuple[str, int, str]]:
        key = self.remap.last_key()
        remedy = "lines and lists count from row 1, so give other rows as a .json object of key to row"
        yield f"{self.remap.path} gives {show(key)}", self.remap.rows[key], remedy
        yield "unknown values go to", self.remap.unknown_row, "give another --unknown-row"


class ScalarPort(Port):
    def __init__(self, target: ir.Value, remap: Remap, column: bool) -> None:
        super().__init__(target, remap)
        kind = Category if remap.strings else Id
        self.column = column
        self.feature = kind(name=self.name, tensor=self.name, column=column, missing=remap.absent)

    def sample(self, number: int, values: Iterator[Any]) -> Any:
        return next(values)

    def tensors(self, rows: Rows) -> Tensors:
        array = np.array([self.remap.row(row.get(self.name)) for row in rows], self.dtype)
        return {self.name: array[:, None] if self.column else array}


class ListPort(Port):
    def __init__(self, target: ir.Value, remap: Remap, length: int | None = None, padded: bool = False) -> None:
        super().__init__(target, remap)
        kind = CategoryList if remap.strings else IdList
        self.length = length
        self.feature = kind(name=self.name, tensor=self.name, max_length=length, padded=padded)

    def sample(self, number: int, values: Iterator[Any]) -> Any:
        length = _SAMPLE_LENGTHS[number % len(_SAMPLE_LENGTHS)]
        return [next(values) for _ in range(min(length, self.length or length))]

    def _lists(self, rows: Rows) -> list[list[int]]:
        return [[self.remap.row(value) for value in row.get(self.name, ())] for row in rows]

    def _bounds(self, op: Builder) -> tuple[ir.Value, ir.Value]:
        offsets = self.inputs[self.name + OFFSETS]
        return op("Slice", offsets, [0], [-1]), op("Slice", offsets, [1], [_END])


class PaddedPort(ListPort):
    """[B, L], padded on the right. Free lengths with the same name are `peers`, and get the same size."""

    def __init__(self, target: ir.Value, remap: Remap, size: int | str | None) -> None:
        super().__init__(target, remap, size if isinstance(size, int) else None, padded=True)
        self.size, self.peers = size, [self]

    def describe(self) -> str:
        length = self.length or "the longest list"
        return f"{super().describe()}, padded on the right to {length} with row {self.remap.padding_row}"

    def tensors(self, rows: Rows) -> Tensors:
        length = self.length or max(1, *(len(row.get(peer.name, ())) for peer in self.peers for row in rows))
        padded = [each + [self.remap.padding_row] * (length - len(each)) for each in self._lists(rows)]
        return {self.name: np.array(padded, self.dtype)}

    def _arrange(self, op: Builder, rows: ir.Value) -> ir.Value:
        length: Any = self.length
        if length is None:
            lengths = (op("Sub", *reversed(peer._bounds(op))) for peer in self.peers)
            length = op("ReduceMax", op("Concat", *lengths, [1], axis=0), keepdims=0)
        starts, stops = (op("Unsqueeze", each, [1]) for each in self._bounds(op))
        at = op("Add", starts, op("Range", 0, length, 1))
        return op(
            "Gather", op("Concat", rows, [self.remap.padding_row], axis=0), op("Where", op("Less", at, stops), at, -1)
        )

    def _highest_rows(self) -> Iterator[tuple[str, int, str]]:
        yield from super()._highest_rows()
        yield "lists are padded with", self.remap.padding_row, "give another --padding-row"


class BagPort(ListPort):
    """Values and start offsets. `closed` offsets also have the end, as with `include_last_offset`."""

    def __init__(self, target: ir.Value, remap: Remap, offsets: ir.Value) -> None:
        super().__init__(target, remap)
        assert offsets.dtype is not None
        self.offsets, self.offsets_name, self.offsets_dtype = offsets, str(offsets.name), offsets.dtype.numpy()
        self.closed = False

    def tensors(self, rows: Rows) -> Tensors:
        lists = self._lists(rows)
        offsets = np.array(list(accumulate(map(len, lists), initial=0)), self.offsets_dtype)
        values = np.array([row for each in lists for row in each], self.dtype)
        return {self.name: values, self.offsets_name: offsets if self.closed else offsets[:-1]}

    def _arrange(self, op: Builder, rows: ir.Value) -> ir.Value:
        _feed(op, self.offsets, self.inputs[self.name + OFFSETS] if self.closed else self._bounds(op)[0])
        return rows


def choose_port(target: ir.Value, remap: Remap, offsets: ir.Value | None) -> Port:
    if offsets is not None:
        sizes(target, 1)
        sizes(offsets, 1)
        return BagPort(target, remap, offsets)
    row_shape = sizes(target, 2)[1:]
    if row_shape in ([], [1]):
        return ScalarPort(target, remap, bool(row_shape))
    return PaddedPort(target, remap, row_shape[0])


def _feed(op: Builder, old: ir.Value, new: ir.Value) -> None:
    """`old` has left the graph's inputs, and `new` takes its place."""
    if old.dtype != ir.DataType.INT64:
        new = op("Cast", new, to=old.dtype)
    ir.convenience.replace_all_uses_with(old, new)
