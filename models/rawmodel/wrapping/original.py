"""The user's own file, fed through plain Python, as the reference for the wrapped one."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rawmodel.errors import ExportError, SpecError, nearest
from rawmodel.wrapping.layout import Layout
from rawmodel.wrapping.tensors import Rows, make_tensors
from rawserve.artifact.classifier_outputs import conversions
from rawserve.artifact.devices import choose_device
from rawserve.artifact.errors import SQUEEZE_HINT
from rawserve.artifact.interface import infer_outputs
from rawserve.artifact.repairs.guards import conversion_warning
from rawserve.artifact.session import open_session, runtime_message


class Original:
    """Runs the model as it was before wrapping.

    `outputs` are those that clients get: the `wanted` ones, or all. `warning` is what the service would log of it.
    """

    def __init__(self, path: Path, wanted: tuple[str, ...] | None, takes_one_row: bool = False) -> None:
        self._takes_one_row = takes_one_row
        self._session, nodes, _ = open_session(path, choose_device("cpu"), 1)
        by_name = {tensor.name: tensor for tensor in self._session.get_outputs()}
        for name in wanted or ():
            if name not in by_name:
                raise SpecError(f"it has no output {name!r}; {nearest(name, by_name)}")
        self.outputs = tuple(infer_outputs([by_name[name] for name in wanted or by_name], path))
        self._floats = [name for name, tensor in by_name.items() if "float" in tensor.type or "double" in tensor.type]
        self.warning = conversion_warning(node.name for node in nodes)
        self.has_trees = any(node.operator.startswith("TreeEnsemble") for node in nodes)

    def run(self, layout: Layout, rows: Rows) -> list[NDArray[Any]]:
        arrays = self._run([output.tensor for output in self.outputs], layout, rows)
        for position, convert in conversions(self.outputs):
            arrays[position] = convert(arrays[position])
        for output, array in zip(self.outputs, arrays, strict=True):
            if array.shape[:1] != (len(rows),):
                raise ExportError(
                    f"output {output.name!r} has shape {list(array.shape)} for {len(rows)} rows; "
                    "export it with the rows as its first axis, or leave it out of the spec's outputs"
                    + SQUEEZE_HINT
                    * (len(rows) == 1)
                )
        return arrays

    def problem(self, layout: Layout, rows: Rows) -> str | None:
        """None if the graph runs and all its floats are finite, also those that clients do not get."""
        try:
            return None if _is_finite(self._run(self._floats, layout, rows)) else "the graph's output is not finite"
        except ExportError as error:
            return str(error)

    def _run(self, names: list[str], layout: Layout, rows: Rows) -> list[Any]:
        tensors = make_tensors(layout, rows)
        try:
            if not self._takes_one_row:
                return list(self._session.run(names, tensors))
            feeds = ({name: tensor[at : at + 1] for name, tensor in tensors.items()} for at in range(len(rows)))
            return list(map(_joined, zip(*(self._session.run(names, feed) for feed in feeds), strict=True)))
        except Exception as error:  # Its exceptions share no base class.
            raise ExportError(f"the graph fails on made-up rows ({runtime_message(error)})") from None


def _joined(results: tuple[Any, ...]) -> Any:
    """One output of several runs. One that has no axis stays so, to be refused by name."""
    if isinstance(results[0], list):
        return [each for result in results for each in result]
    return np.concatenate(results) if results[0].ndim else results[0]


def _is_finite(result: Any) -> bool:
    if isinstance(result, list | dict):
        return all(map(_is_finite, result.values() if isinstance(result, dict) else result))
    return np.asarray(result).dtype.kind != "f" or bool(np.isfinite(result).all())


def are_same(found: NDArray[Any], expected: NDArray[Any]) -> bool:
    """Within the rounding by which two runs of one network differ."""
    if found.shape != expected.shape or found.dtype.kind != "f":
        return np.array_equal(found, expected)
    tolerance = 1e-2 if found.dtype == np.float16 else 1e-4
    size = float(np.abs(expected[np.isfinite(expected)]).max(initial=1))
    return np.allclose(found, expected, tolerance, tolerance / 10 * size, equal_nan=True)
