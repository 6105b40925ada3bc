"""How large a reply will be, which must be known before the model runs."""

import math

from rawserve._core import Columns
from rawserve.artifact.model import Model
from rawserve.serving.admission.budget import SMALL_BYTES
from rawserve.signature.batch import measure

JSON_VALUE_BYTES = 24


class ReplySize:
    """An estimate, meant to be high. An output with a free size, or of strings, is taken to grow with the request.

    A reply to no more than `small_rows` that echoes nothing is small in any form, so it needs no estimate.
    """

    def __init__(self, model: Model) -> None:
        outputs = model.manifest.outputs
        declared = sum(math.prod(size for size in each.shape if size >= 0) for each in outputs)
        self._row_values = max(declared, model.warm_row_values)
        self._row_names = sum(len(f'"{name}":') for each in outputs for name in (each.name, *each.classes))
        self._has_free_size = any(-1 in each.shape for each in outputs)
        self._strings = sum(each.dtype == "string" for each in outputs)
        row_bytes = self._row_values * JSON_VALUE_BYTES + self._row_names
        self.small_rows = -1 if self._strings or self._has_free_size else SMALL_BYTES // max(row_bytes, 1)

    def of(self, columns: Columns, value_bytes: int, echoed_bytes: int) -> int:
        """The last two are those of the reply's encoder."""
        size = len(columns) * (self._row_values * value_bytes + self._row_names) + echoed_bytes
        if self._strings:
            size += self._strings * measure([columns]).text_bytes
        if self._has_free_size:  # It could be anything, so it is never taken for small.
            size += SMALL_BYTES + columns.values * value_bytes
        return size
