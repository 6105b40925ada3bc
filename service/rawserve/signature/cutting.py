"""Splitting many rows into batches that fit the limits."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rawserve._core import Columns
from rawserve.signature.batch import Size, measure

_FREE_PADDING = 4096
"""This many padded values cost less than the second batch that would avoid them."""
_MOST_TEXT_BYTES = 2**24
"""ONNX Runtime holds the GIL while it copies a batch's strings, and a context's are copied for each row."""


@dataclass(frozen=True, slots=True)
class BatchLimits:
    """How large one batch may be. The defaults are for scoring outside the service.

    A context's list that is pooled once comes on top of `max_values`, and has `max_list_values` at most if that is set.
    """

    max_rows: int = 1024
    max_values: int = 2**18
    max_list_values: int = 0

    def hold(self, size: Size) -> Any:
        """Whether a batch fits, counting its padding, and is not mostly padding. The sizes may be arrays."""
        values = size.values
        fits = (size.rows <= self.max_rows) & (values <= self.max_values) & (size.text_bytes <= _MOST_TEXT_BYTES)
        if size.paddings:
            fits &= ((padded := size.padded) <= self.max_values) & (padded <= 2 * values + _FREE_PADDING)
        return fits


ONE_ROW = BatchLimits(max_rows=1)


class Piece(NamedTuple):
    """Some rows of a larger set of columns, and their positions in it."""

    columns: Columns
    positions: NDArray[np.int64]


def cut(columns: Columns, limits: BatchLimits) -> Iterator[Piece]:
    """Pieces that each fit a batch, or are one row. Where the graph pads, rows of a like length go together.

    A context's list that is pooled once goes into every piece, and is not counted, since no cut would shorten it.
    """
    if len(columns) and limits.hold(measure([columns])):
        yield Piece(columns, np.arange(len(columns)))
        return
    values, longest, text_bytes = columns.row_sizes()
    order = np.argsort(longest, kind="stable")
    while len(ahead := order[: limits.max_rows]):
        rows = np.arange(1, len(ahead) + 1)
        totals: Any = rows, values[ahead].cumsum(), [(rows, longest[ahead])], 0, text_bytes[ahead].cumsum()
        fits = limits.hold(Size(*totals))
        count = len(ahead) if fits.all() else max(int(fits.argmin()), 1)
        yield Piece(columns.take(ahead[:count]), ahead[:count])
        order = order[count:]
