"""The operators that only move values about, in NumPy. They show where each column of an input ends up."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rawserve.artifact.graph_view import Attributes

KEEPING = frozenset({"Cast", "CastLike", "Concat", "Expand", "Flatten", "Identity", "Reshape", "Squeeze", "Tile"}) | {
    "Transpose",
    "Unsqueeze",
}
"""Every value of the data is in the result."""
PICKING = frozenset({"ArrayFeatureExtractor", "Compress", "Gather", "GatherElements", "GatherND", "Slice", "Split"})

Array = NDArray[Any]


def move(
    operator: str, attributes: Attributes, data: Sequence[Array], more: Sequence[Array | None], results: int
) -> list[Array] | None:
    """The results, or None if they cannot be told. `more` are the other inputs, with None for one that is computed."""
    if operator in ("Cast", "CastLike", "Identity"):
        return [data[0]]
    if any(each is None for each in more):
        return None
    try:
        return _move(operator, attributes, data, more, results)
    except (ValueError, IndexError, TypeError):  # The sizes that are written in the graph need more than one row.
        return None


def _move(operator: str, attributes: Attributes, data: Sequence[Array], more: Any, results: int) -> list[Array] | None:
    def option(name: str, position: int) -> list[int]:
        """Later opsets made inputs of these attributes."""
        return list(more[position].ravel().tolist() if position < len(more) else attributes.each(name))

    array, axis = data[0], attributes.one("axis", 0)
    match operator:
        case "Concat":
            return [np.concatenate(data, axis)]
        case "Flatten":
            return [array.reshape(int(np.prod(array.shape[: attributes.one("axis", 1)])), -1)]
        case "Reshape":
            return [array.reshape([size or array.shape[at] for at, size in enumerate(option("shape", 0))])]
        case "Squeeze":
            return [array.squeeze(tuple(axes))] if (axes := option("axes", 0)) else None
        case "Unsqueeze":
            return [np.expand_dims(array, tuple(option("axes", 0)))]
        case "Transpose":
            return [array.transpose(list(attributes.each("perm")) or None)]
        case "Gather":
            return [np.asarray(array.take(more[0], axis))]
        case "ArrayFeatureExtractor":
            return [array.take(more[0].ravel(), -1)]
        case "Split":
            sizes = option("split", 0) or [-(-array.shape[axis] // results)] * results
            return np.split(array, np.cumsum(sizes[:-1]), axis)
        case "Slice":
            starts, ends, slices = option("starts", 0), option("ends", 1), [slice(None)] * array.ndim
            axes, steps = option("axes", 2) or list(range(len(starts))), option("steps", 3) or [1] * len(starts)
            for at, *bounds in zip(axes, starts, ends, steps, strict=True):
                slices[at] = slice(*bounds)
            return [array[tuple(slices)]]
    return None
