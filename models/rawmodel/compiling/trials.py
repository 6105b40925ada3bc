"""What a graph's values are seen to be, when it runs on made-up rows and again on the same rows shuffled and repeated.

No rule for each operator is then needed to know which axis of a value is the rows.
"""

import math
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray
from onnx_ir.passes.common import NameFixPass

from rawmodel.compiling.dependencies import upstream_nodes
from rawmodel.compiling.draft import Draft
from rawserve._core import Columns
from rawserve.artifact.devices import Device
from rawserve.artifact.external_data import Weights
from rawserve.artifact.session import run_error, start_session
from rawserve.signature.features import Tensors

_LEAST_FED_BYTES = 2**20


class PartRunner:
    """Works out some values of a draft with the standard nodes. Large tables are fed, so that none is copied."""

    def __init__(self, draft: Draft, outputs: Iterable[ir.Value]) -> None:
        graph, self._outputs = draft.graph, list(dict.fromkeys(outputs))
        graph.sort()
        NameFixPass()(draft.model)
        needed = upstream_nodes(self._outputs)
        stored = [each for each in graph.initializers.values() if not needed.isdisjoint(each.consumers())]
        stored += [
            each for each in graph.initializers.values() if any(node.graph is not graph for node in each.consumers())
        ]
        large = [each for each in dict.fromkeys(stored) if _is_large(each)]
        self._tables = {str(each.name): each.const_value.numpy() for each in large if each.const_value is not None}
        small = [
            each for each in dict.fromkeys([*stored, *graph.inputs]) if each.is_initializer() and each not in large
        ]
        self._names = [str(each.name) for each in self._outputs]
        part: Any = ir.GraphView(
            [*graph.inputs, *large],
            self._outputs,
            nodes=[node for node in graph if node in needed],
            initializers=small,
            opset_imports=graph.opset_imports,
            name="part",
        )
        model = ir.Model(part, ir_version=draft.model.ir_version, functions=list(draft.model.functions.values()))
        serialised = ir.to_proto(model).SerializeToString()
        self._session = start_session(serialised, Device(None, ""), 0, (), Weights()).runtime

    def run(self, tensors: Tensors) -> dict[ir.Value, Any]:
        try:
            return dict(zip(self._outputs, self._session.run(self._names, tensors | self._tables), strict=True))
        except Exception as error:  # Its exceptions share no base class.
            raise run_error(error) from None


def _is_large(value: ir.Value) -> bool:
    tensor = value.const_value
    return tensor is not None and tensor.dtype != ir.DataType.STRING and tensor.nbytes >= _LEAST_FED_BYTES


class _Trial(NamedTuple):
    """The second run has the first one's rows in the order of `picks`, which names each at least once."""

    first: dict[ir.Value, Any]
    second: dict[ir.Value, Any]
    rows: int
    picks: NDArray[np.int64]


class Facts:
    """What the trials show. `samples` differ in their rows and their lists' lengths. `rows` is an input to feed."""

    def __init__(self, draft: Draft, samples: Sequence[Columns], rows: ir.Value) -> None:
        draft.remove_unused()
        fed = [value for value in draft.graph.inputs if not value.is_initializer()]
        made = [value for node in draft.graph for value in node.outputs if value.uses() or value.is_graph_output()]
        runner, signature, self._trials = PartRunner(draft, made), draft.manifest.signature(), list[_Trial]()

        def run(columns: Columns) -> dict[ir.Value, Any]:
            tensors = signature.collate(columns).tensors | {str(rows.name): np.array(len(columns))}
            return {value: tensors[str(value.name)] for value in fed} | runner.run(tensors)

        for sample in samples:
            picks = np.random.default_rng(0).permutation(2 * len(sample) + 1) % len(sample)
            self._trials.append(_Trial(run(sample), run(sample.take(picks)), len(sample), picks))
        self.row_axis = cache(self._row_axis)

    def inherit(self, new: ir.Value, old: ir.Value) -> None:
        for trial in self._trials:
            trial.first[new], trial.second[new] = trial.first[old], trial.second[old]

    def example(self, value: ir.Value | None) -> NDArray[Any] | None:
        """From the first sample. None if it is no tensor, or was not there."""
        found = self._trials[0].first.get(value) if value is not None else None
        return found if isinstance(found, np.ndarray) else None

    def is_invariant(self, value: ir.Value) -> bool:
        """Whether it stays the same when rows are repeated, as the length of the longest list does."""
        return self.example(value) is not None and all(
            _same(run.first[value], run.second[value]) for run in self._trials
        )

    def row_shape(self, value: ir.Value) -> tuple[int, ...] | None:
        """Its shape without the axis of the rows. None if it has no such axis, or if that shape varies."""
        if (axis := self.row_axis(value)) is None:
            return None
        shapes = {(*run.first[value].shape[:axis], *run.first[value].shape[axis + 1 :]) for run in self._trials}
        return shapes.pop() if len(shapes) == 1 else None

    def row_size(self, value: ir.Value) -> float:
        example = self.example(value)
        return math.inf if example is None or self.row_axis(value) is None else example.size / self._trials[0].rows

    def as_row_count(self, value: ir.Value) -> tuple[NDArray[np.int64], NDArray[np.int64]] | None:
        """If it is a few integers, of which each is fixed or is the number of rows plus a fixed amount: 1 or 0 for
        each, and those amounts.
        """
        if (example := self.example(value)) is None or example.dtype.kind != "i" or not 0 < example.size <= 8:
            return None
        runs = [pair for run in self._trials for pair in ((run.first, run.rows), (run.second, len(run.picks)))]
        if any(values[value].shape != example.shape for values, _ in runs):
            return None
        slopes = (runs[1][0][value] != example).astype(np.int64)
        rest = example - slopes * runs[0][1]
        return (slopes, rest) if all((values[value] == slopes * rows + rest).all() for values, rows in runs) else None

    def _row_axis(self, value: ir.Value) -> int | None:
        """The axis along which repeating the rows repeats it."""
        if (example := self.example(value)) is None:
            return None

        def follows(run: _Trial, axis: int) -> bool:
            first = run.first[value]
            has_rows = first.ndim == example.ndim and first.shape[axis] == run.rows
            return has_rows and _same(first.take(run.picks, axis), run.second[value])

        return next((axis for axis in range(example.ndim) if all(follows(run, axis) for run in self._trials)), None)


def _same(one: NDArray[Any], other: NDArray[Any]) -> bool:
    if one.shape != other.shape or one.dtype.kind != "f":
        return bool(np.array_equal(one, other))
    scale = float(np.abs(one[np.isfinite(one)]).max(initial=0))
    return bool(np.allclose(one, other, rtol=1e-3, atol=1e-4 * scale, equal_nan=True))
