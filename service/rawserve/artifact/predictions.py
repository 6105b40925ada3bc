"""A batch's output tensors, as the values that a client gets."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rawserve.artifact.errors import ModelError
from rawserve.artifact.manifest import Output
from rawserve.signature.elements import ELEMENTS

Arrays = Sequence[NDArray[Any]]
"""One array an output, in the manifest's order, with a row on the first axis."""


def find_non_finite(
    outputs: Sequence[Output], arrays: Arrays, numbers: Sequence[int] | NDArray[Any] | None = None, unit: str = "row"
) -> ModelError | None:
    """The error for the first NaN or infinity, which JSON cannot carry and no client should act on.

    `numbers` and `unit` are what the client calls the rows.
    """
    for output, array in zip(outputs, arrays, strict=True):
        if array.dtype.kind == "f" and not (finite := np.isfinite(array)).all():
            row = np.argwhere(~finite)[0][0]
            number = row if numbers is None else numbers[row]
            return ModelError(f"the model's output {output.name!r} is not finite for {unit} {number}")
    return None


def by_row(outputs: Sequence[Output], arrays: Arrays) -> list[Any]:
    """The Python values that a reply's JSON would parse to, for `Model.predict`."""
    if len(arrays) == 1:
        return _column(outputs[0], arrays[0])
    names = [output.name for output in outputs]
    return [dict(zip(names, row, strict=True)) for row in zip(*map(_column, outputs, arrays), strict=True)]


def _column(output: Output, array: NDArray[Any]) -> list[Any]:
    rows: list[Any] = array.tolist()
    if output.classes:
        names = output.class_names
        return [dict(zip(names, row, strict=True)) for row in rows]
    return rows


def in_order(answers: Sequence[Arrays], positions: Sequence[NDArray[np.int64]]) -> Arrays:
    """The outputs of the pieces that `cut` made, as those of the whole."""
    order = np.argsort(np.concatenate(positions))
    try:
        return [np.concatenate(output)[order] for output in zip(*answers, strict=True)]
    except ValueError:
        raise ModelError("the shape of an output changes from batch to batch; send fewer rows a request") from None


def no_rows(outputs: Sequence[Output]) -> Arrays:
    """The answer to a request with no rows, which never reaches the graph."""
    return [np.empty((0, *(max(size, 0) for size in output.shape)), ELEMENTS[output.dtype].dtype) for output in outputs]
