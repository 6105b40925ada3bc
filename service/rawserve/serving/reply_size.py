"""How large a reply will be, which must be known before the model runs."""

import math
from collections.abc import Sequence

from rawserve._core import Columns
from rawserve.artifact.manifest import Output
from rawserve.serving.budget import SMALL_BYTES
from rawserve.serving.jobs import ReplyForm
from rawserve.signature.batch import measure


def _values(output: Output) -> int:
    return math.prod(size for size in output.shape if size >= 0)


class ReplySize:
    """An estimate, meant to be high. An output with a free size, or of strings, is taken to grow with the request."""

    def __init__(self, outputs: Sequence[Output]) -> None:
        self._row_values = sum(map(_values, outputs))
        self._row_names = sum(len(f'"{name}":') for each in outputs for name in (each.name, *each.classes))
        self._free_values = sum(_values(each) for each in outputs if -1 in each.shape)
        self._strings = sum(each.dtype == "string" for each in outputs)

    def of(self, columns: Columns, form: ReplyForm) -> int:
        size = len(columns) * (self._row_values * form.value_bytes + self._row_names) + form.echoed_bytes
        if self._strings:
            size += self._strings * measure([columns]).text_bytes
        if self._free_values:  # It could be anything, so it is never taken for small.
            size += SMALL_BYTES + max(columns.values, len(columns) * self._free_values) * form.value_bytes
        return size
