"""Which of a spec's clips, bins, times and cuts no row of a check tries, so that a mistake there would pass."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rawmodel.wrapping.kinds import Datetime, ListKind, Numeric, OneNumber, Text
from rawmodel.wrapping.layout import Layout
from rawserve._core import Columns
from rawserve.signature.batch import Signature

_DAY = 86_400


class Coverage:
    """Takes columns that were read for `signature`, which neither tokenises nor cuts."""

    def __init__(self, layout: Layout, signature: Signature) -> None:
        self._signature = signature
        self._kinds = {name: kind for name, kind in layout.kinds.items() if name in layout.readers_of(name)}
        self._is_tried: dict[str, bool] = {}
        self._bins, self._parts, self._clocks = (defaultdict[str, set[Any]](set) for _ in range(3))

    def add(self, sent: Columns) -> None:
        for name, kind in self._kinds.items():
            position = self._signature.positions[source := kind.source or name]
            if isinstance(kind, ListKind) and kind.overflow != "refuse":
                most = kind.max_length or 0
                self._note(f"a value of {source!r} longer than {most}", self._longest(kind, sent, position) > most)
            if isinstance(kind, Datetime):
                seconds = sent.present(position)
                self._parts[name].update(np.unique(parts := kind.part_of(seconds))[:2].tolist())
                self._clocks[name].update(np.unique(seconds % _DAY)[:2].tolist())
                self._add_numbers(name, kind, parts.astype(float))
            elif isinstance(kind, Numeric) and not kind.is_linear:
                self._add_numbers(name, kind, sent.present(position).astype(float))

    def untried(self) -> Iterator[str]:
        yield from (case for case, is_tried in self._is_tried.items() if not is_tried)
        for name, kind in self._kinds.items():
            if isinstance(kind, OneNumber) and kind.edges and (empty := len({*kind.edges}) + 1 - len(self._bins[name])):
                yield f"a value of {name!r} in {empty} of its bins"
            if isinstance(kind, Datetime) and len(self._parts[name]) < 2:
                yield f"a second {kind.part} of {name!r}"
            elif isinstance(kind, Datetime) and kind.utc_offset and len(self._clocks[name]) < 2:
                yield f"a value of {name!r} at a second time of day"

    def _add_numbers(self, name: str, kind: Numeric, numbers: NDArray[np.float64]) -> None:
        for side, is_past, limit in zip(("below", "above"), (np.less, np.greater), kind.limits, strict=True):
            if np.isfinite(limit):
                self._note(f"a value of {name!r} {side} {limit:g}", is_past(numbers, limit).any())
        if isinstance(kind, OneNumber) and kind.edges:
            numbers = kind.transform(numbers)
            self._bins[name].update(np.unique(bins := kind.bin_of(numbers)).tolist())
            other = replace(kind, closed="left" if kind.closed == "right" else "right")
            self._note(f"a value of {name!r} on an edge", (bins != other.bin_of(numbers)).any())

    def _longest(self, kind: ListKind, sent: Columns, position: int) -> int:
        if isinstance(kind, Text):
            return max((len(kind.items(text)) for text in sent.present(position)), default=0)
        _, offsets = self._signature.features[position].tensor_shapes
        return int(np.diff(self._signature.collate(sent).tensors[offsets]).max(initial=0))

    def _note(self, case: str, is_tried: bool | np.bool) -> None:
        self._is_tried[case] = self._is_tried.get(case, False) or bool(is_tried)
