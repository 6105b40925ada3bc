"""The search for a change of the spec under which the checked rows get the user's scores.

It tries the usual mistakes on the original graph, one at a time, and keeps the one that helps most.
"""

import json
import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain, combinations
from typing import Any, NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray

from rawmodel.errors import ExportError, SpecError
from rawmodel.wrapping.kinds import (
    AnyKind,
    Datetime,
    Keyed,
    KeyList,
    ListKind,
    Numeric,
    OneKey,
    OneNumber,
    Text,
    TimePart,
)
from rawmodel.wrapping.layout import Feed, Layout
from rawmodel.wrapping.original import Original
from rawmodel.wrapping.scores import Case, distance, own_score
from rawmodel.wrapping.spec import Part
from rawserve.signature.hashing import HashFunction
from rawserve.signature.lists import Tokeniser

_MAX_SUGGESTIONS, _MAX_SECONDS, _FITTING_STEPS, _NUDGE = 4, 30, 10, 0.01
_UTC_OFFSETS = (*range(-12, 15), 5.5, 9.5)
_GAP_KEYS = ("", "nan", "None")
"""What Python code makes of a missing string, without meaning to."""


class Suggestion(NamedTuple):
    """One change of the spec, in words, and the layout that it gives."""

    features: tuple[str, ...]
    text: str
    layout: Layout

    def __str__(self) -> str:
        return f"{', '.join(map(repr, self.features))}: {self.text}"


def find_suggestions(
    original: Original, layout: Layout, cases: Sequence[Case], tolerance: float
) -> tuple[list[Suggestion], int]:
    """The changes, and how many cases still differ with them. A change counts only once rows come to match."""
    trial, deadline = _Trial(original, cases, tolerance), time.monotonic() + _MAX_SECONDS
    suggestions: list[Suggestion] = []
    grade = trial.grade(layout)
    found: tuple[list[Suggestion], int] = [], grade[0]
    while grade[0] and len(suggestions) < _MAX_SUGGESTIONS and time.monotonic() < deadline:
        best, before = None, grade
        for suggestion in chain(_changed_options(layout), _fitted_numbers(trial, layout), _changed_inputs(layout)):
            if (own := trial.grade(suggestion.layout)) < grade:
                best, grade = suggestion, own
            if not grade[0] or time.monotonic() > deadline:
                break
        if best is None:
            break
        suggestions.append(best)
        layout = best.layout
        if grade[0] < before[0] / 2:
            found = list(suggestions), grade[0]
    return found


class _Trial:
    def __init__(self, original: Original, cases: Sequence[Case], tolerance: float) -> None:
        self._original, self._cases, self._tolerance = original, cases, tolerance

    def grade(self, layout: Layout) -> tuple[int, float]:
        """How many cases differ, and by how much. Less is better."""
        try:
            apart = np.array([max(distance(*pair) for pair in pairs) for pairs in self._pairs(layout)])
        except (ExportError, ValueError, OverflowError):  # A row that its input cannot hold, or its table lacks.
            return len(self._cases) + 1, math.inf
        return int((apart > self._tolerance).sum()), float(np.minimum(apart, 1).sum())

    def residuals(self, layout: Layout) -> NDArray[np.float64]:
        pairs = (pair for each in self._pairs(layout) for pair in each)
        return np.concatenate([[0.0], *(ours - theirs for ours, theirs in pairs if theirs.dtype.kind == "f")])

    def _pairs(self, layout: Layout) -> list[list[tuple[NDArray[Any], NDArray[Any]]]]:
        arrays = self._original.run(layout, [case.values for case in self._cases])
        return [
            [(own_score(arrays[at][row, ...], score), score) for at, score in case.theirs.items()]
            for row, case in enumerate(self._cases)
        ]


def _changed(layout: Layout, names: Sequence[str], options: dict[str, Any]) -> Suggestion:
    kinds = {name: replace(layout.kinds[name], **options) for name in names}
    text = ", ".join(f"{option}: {_in_yaml(value)}" for option, value in options.items())
    return Suggestion(tuple(names), text, layout.with_kinds(kinds))


def _in_yaml(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.7g}"
    return value if value and isinstance(value, str) else json.dumps(value)


def _changed_options(layout: Layout) -> Iterator[Suggestion]:
    """For each feature alone, and then for all that could have the same mistake."""
    together = defaultdict(list)
    for name, kind in layout.kinds.items():
        for options in _alternatives(kind, layout.may_index(name)):
            with suppress(SpecError):
                yield _changed(layout, [name], options)
                together[tuple(options.items())].append(name)
    yield from (_changed(layout, names, dict(options)) for options, names in together.items() if len(names) > 1)


def _alternatives(kind: AnyKind, may_index: bool) -> Iterator[dict[str, Any]]:
    if isinstance(kind, Keyed) and kind.has_rows:
        count, outside = kind.last - kind.first + 1, [] if may_index else [-1, math.nan]
        for first in dict.fromkeys([kind.first, 0, 1, 2]):
            moved = {} if first == kind.first else {"first_row": first}
            for unknown in dict.fromkeys([kind.unknown_row, 0, 1, first + count, *outside]):
                if options := moved | ({} if unknown is kind.unknown_row else {"unknown_row": unknown}):
                    yield options
    if isinstance(kind, Keyed) and kind.buckets:
        yield {"unsigned": not kind.unsigned}
        yield from ({"hash": function} for function in get_args(HashFunction) if function != kind.hash)
        yield from ({"buckets": kind.buckets + step} for step in (-1, 1))
        yield {"buckets": kind.buckets - 1, "first_row": 1}
    if isinstance(kind, OneKey) and kind.strings and kind.has_rows:
        yield from ({"default": key} for key in _GAP_KEYS)
    if isinstance(kind, Numeric):
        yield {"log1p": not kind.log1p}
        if kind.clip:
            yield from ({"clip": clip} for clip in (None, (None, kind.clip[1]), (kind.clip[0], None)))
        else:
            yield {"clip": (0, None)}
    if isinstance(kind, OneNumber):
        yield from _number_alternatives(kind)
    if isinstance(kind, Text) and not kind.source:
        yield from ({"tokeniser": name} for name in get_args(Tokeniser) if name != kind.tokeniser)
    if isinstance(kind, ListKind):
        yield {"side": "left" if kind.side == "right" else "right"}
        yield {"overflow": "keep_first" if kind.overflow == "keep_last" else "keep_last"}
    if isinstance(kind, KeyList):
        yield from ({"padding_row": row} for row in (0, 1, kind.last + 1) if row != kind.padding)


def _number_alternatives(kind: OneNumber) -> Iterator[dict[str, Any]]:
    yield from ({"default": number} for number in (None, 0.0, kind.shift) if number != kind.default)
    if kind.edges:
        yield {"closed": "left" if kind.closed == "right" else "right"}
        yield from ({"edges": edges} for edges in (kind.edges[1:-1], kind.edges[1:], kind.edges[:-1]) if edges)
        yield from ({"first_row": row} for row in (0, 1) if row != kind.first)
        yield from ({"unknown_row": row} for row in (0, kind.last, kind.last + 1) if row != kind.unknown_row)
    if isinstance(kind, Datetime):
        yield from ({"part": part} for part in get_args(TimePart) if part != kind.part)
        yield from ({"shift": kind.shift + step} for step in (-1, 1))
        yield from ({"utc_offset": hours} for hours in _UTC_OFFSETS if hours != kind.utc_offset)


def _changed_inputs(layout: Layout) -> Iterator[Suggestion]:
    for feed in layout.feeds:
        parts, where = feed.parts, f"in the input {feed.input.name!r}"
        for at, part in enumerate(parts):
            if part.role == "mask":
                inverted = _with_parts(layout, feed, {at: part._replace(is_inverted=not part.is_inverted)})
                yield Suggestion(
                    (part.feature,), f"its {'mask' if part.is_inverted else 'padding_mask'} {where}", inverted
                )
        for one, other in combinations(range(len(parts)), 2):
            swapped = _with_parts(layout, feed, {one: parts[other], other: parts[one]})
            yield Suggestion((parts[one].feature, parts[other].feature), f"each in the other's place {where}", swapped)


def _with_parts(layout: Layout, feed: Feed, changes: dict[int, Part]) -> Layout:
    changed = feed._replace(parts=tuple(changes.get(at, part) for at, part in enumerate(feed.parts)))
    return replace(layout, feeds=tuple(changed if each is feed else each for each in layout.feeds))


def _fitted_numbers(trial: _Trial, layout: Layout) -> Iterator[Suggestion]:
    for name, kind in layout.kinds.items():
        if not isinstance(kind, OneNumber) or kind.edges:
            continue
        for change in (_rescaled, _with_default):
            with suppress(SpecError, ExportError, ZeroDivisionError):
                yield _fitted(trial, layout, name, change)


def _rescaled(kind: Any, stretch: float, step: float) -> dict[str, float]:
    """What the graph gets becomes `(1 + stretch) * x + step`."""
    scale = kind.scale / (1 + stretch)
    return {"shift": kind.shift - step * scale, "scale": scale}


def _with_default(kind: Any, _: float, step: float) -> dict[str, float]:
    return {"default": (kind.shift if kind.default is None else kind.default) + step * kind.scale}


def _fitted(trial: _Trial, layout: Layout, name: str, change: Callable[..., dict[str, float]]) -> Suggestion:
    """By Gauss-Newton steps, which find a smooth model's numbers but not a tree's."""

    def at(point: NDArray[np.float64]) -> Suggestion:
        return _changed(layout, [name], change(layout.kinds[name], *point.tolist()))

    point = np.zeros(2)
    for _ in range(_FITTING_STEPS):
        here, *near = (trial.residuals(at(point + nudge).layout) for nudge in (0, *_NUDGE * np.eye(2)))
        if not np.isfinite([here, *near]).all():
            break
        point = point - np.linalg.lstsq(np.stack([(each - here) / _NUDGE for each in near], 1), here)[0]
    return at(point)
