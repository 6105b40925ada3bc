"""Whether a file is sorted by a column of numbers or times, as a log is."""

from collections.abc import Sequence
from typing import Any

from rawmodel.features.profiling.columns import NUMERIC, Form, classify

_SAMPLED_VALUES = 32
_LEAST_STEPS = 4


class SortDetector:
    """Finds whether one column only rises or only falls.

    Looks at spaced rows, so that events which were logged a little late do not hide the order.
    """

    def __init__(self) -> None:
        self.may_be_sorted = True
        self._last: Any = None
        self._rises = self._falls = 0

    @property
    def is_sorted(self) -> bool:
        return self.may_be_sorted and self._rises + self._falls >= _LEAST_STEPS

    def add(self, values: Sequence[object]) -> None:
        for form, meaning in filter(None, map(classify, values[:: max(len(values) // _SAMPLED_VALUES, 1)])):
            if form is Form.GAP_MARK:
                continue
            last, self._last = meaning if self._last is None else self._last, meaning
            if form not in (*NUMERIC, Form.TIME) or isinstance(last, str) != isinstance(meaning, str):
                self.may_be_sorted = False
                return
            self._rises += meaning > last
            self._falls += meaning < last
        self.may_be_sorted = not (self._rises and self._falls)
