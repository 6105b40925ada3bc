"""Small steps on tensors that are [lines, rows], where choosing some features or splits copies whole lines."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from rawserve.artifact.rewriting.builder import Builder

_BYTE_BITS = 8


def pick(op: Builder, lines: ir.Value, positions: Sequence[int] | NDArray[Any]) -> ir.Value:
    return op("Gather", lines, np.array(positions, np.int32))


def column(values: Any, dtype: Any) -> NDArray[Any]:
    """A value for each line."""
    return np.array(values, dtype).reshape(-1, 1)


def padded(arrays: Sequence[NDArray[Any]]) -> NDArray[Any]:
    """Each is repeated up to the length of the longest. A table of 2^n entries so ignores an index's higher bits."""
    longest = max(1, *map(len, arrays))
    return np.stack([np.resize(array, (longest, *array.shape[1:])) for array in arrays])


def binary_numbers(op: Builder, bits: ir.Value, digits: Sequence[NDArray[np.int32]]) -> ir.Value:
    """An int32 for each entry of `digits`, which names lines of the uint8 `bits`, from the lowest digit on.

    It is an index into `padded` tables, since a number that has fewer digits than another gets any higher ones.
    They are built in bytes where they fit, which moves a quarter of the memory.
    """
    if (length := max(map(len, digits))) > _BYTE_BITS:
        bits = op("Cast", bits, to=ir.DataType.INT32)
    levels = [pick(op, bits, lines) for lines in padded(digits).T]
    numbers = levels.pop() if length else op("Sub", levels[0], levels.pop())
    for level in reversed(levels):
        numbers = op("Add", op("Add", numbers, numbers), level)
    return op("Cast", numbers, to=ir.DataType.INT32)
