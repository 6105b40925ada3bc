"""Why rows differ from the user's scores: what the worst ones share, and which change of the spec would mend them."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rawmodel.wrapping.kinds import AnyKind, Datetime, Keyed, ListKind, Number
from rawmodel.wrapping.layout import Layout
from rawmodel.wrapping.original import Original
from rawmodel.wrapping.scores import Case, distance
from rawmodel.wrapping.suggestions import find_suggestions
from rawserve.signature.errors import show

_SHOWN_ROWS, _SHOWN_TRAITS, _SHOWN_VALUES = 5, 3, 4
_LEAST_ROWS, _LEAST_CONTRAST = 3, 0.5


def explain(
    original: Original, layout: Layout, worst: Sequence[Case], matching: Sequence[Case], tolerance: float
) -> Iterator[str]:
    """The lines of a report."""
    shared = _shared_traits(layout, worst, matching)
    suggestions, left = find_suggestions(original, layout, [*worst, *matching], tolerance)
    suspects = [name for suggestion in suggestions for name in suggestion.features] + [name for name, *_ in shared]
    yield "The worst rows:"
    yield from (f"  {_describe(layout, case, suspects)}" for case in worst[:_SHOWN_ROWS])
    if shared:
        yield f"What the {len(worst)} worst share:"
    for name, trait, own, others in shared:
        yield f"  {name!r} {trait} in {own:.0%} of them, and in {others:.0%} of the rows that match"
    if suggestions:
        yield f"{'All' if not left else f'{len(worst) - left} more'} of the rows tried would match with:"
        yield from (f"  {suggestion}" for suggestion in suggestions)
    else:
        yield "No usual change of the spec mends them."
        yield from (f"  {hint}" for hint in _hints(original, layout, [*worst, *matching]))


def _hints(original: Original, layout: Layout, cases: Sequence[Case]) -> Iterator[str]:
    for name, kind in layout.kinds.items():
        traits = {
            trait.rpartition(" ")[2] for case in cases for trait in _traits(kind, case.values[kind.source or name])
        }
        if "unknown" in traits and "known" not in traits:
            yield f"{name!r} is never in its vocabulary; are the keys spelt as the values are?"
        for trait, option in (("case", "lower"), ("tidied", "tidy")):
            if trait in traits:
                yield f"{name!r} has values that {option}: true would make keys of; did your code do that?"
    if any(output.shape[-1:] > (1,) for output in original.outputs):
        yield "One score beside class probabilities must be the last class's probability."
    if original.warning:
        yield f"The cause may be in the model: {original.warning}."
    if original.has_trees:
        yield "A converter rounds a tree's thresholds to float32, so a value next to one may fall on its other side."
    yield "Do the scores come from these very rows, and from this model?"


def _describe(layout: Layout, case: Case, suspects: list[str]) -> str:
    at = max(case.theirs, key=lambda at: distance(case.ours[at], case.theirs[at]))
    names = list(dict.fromkeys([*map(layout.spec.sent_as, suspects), *case.values]))[:_SHOWN_VALUES]
    values = ", ".join(f"{name} {_show_value(layout.kinds[name], case.values[name])}" for name in names)
    return f"{case.place}: yours {_show_score(case.theirs[at])}, the file's {_show_score(case.ours[at])} ({values})"


def _shared_traits(
    layout: Layout, worst: Sequence[Case], matching: Sequence[Case]
) -> list[tuple[str, str, float, float]]:
    """Each feature and trait, with its share of the worst rows and of those that match."""
    if not matching or len(worst) < _LEAST_ROWS:  # Then what the worst share may be chance, or usual in the data.
        return []
    own, others = (
        Counter(
            (name, trait)
            for case in cases
            for name, kind in layout.kinds.items()
            for trait in _traits(kind, case.values[kind.source or name])
        )
        for cases in (worst, matching)
    )
    shares = [(*key, count / len(worst), others[key] / len(matching)) for key, count in own.items()]
    telling = [each for each in shares if each[2] - each[3] >= _LEAST_CONTRAST]
    return sorted(telling, key=lambda each: each[3] - each[2])[:_SHOWN_TRAITS]


def _traits(kind: AnyKind, value: Any) -> Iterator[str]:
    keys, verb = [value], "is"
    if isinstance(kind, ListKind):
        keys, verb = kind.items(value), "has a value that is"
        if not keys:
            yield "is empty"
        if kind.max_length and 0 < len(keys) != kind.max_length:
            yield f"is {'shorter' if len(keys) < kind.max_length else 'longer'} than {kind.max_length}"
    elif value is None:
        yield "is missing"
        return
    if isinstance(kind, Number) and not kind.limits[0] <= value <= kind.limits[1]:
        yield "is clipped"
    if isinstance(kind, Number) and value in (kind.edges or ()):
        yield "is on an edge"
    if isinstance(kind, Keyed):
        tests = {
            "unknown": lambda key: kind.known and key not in kind.known.rows,
            "known": lambda key: kind.known and key in kind.known.rows,
            "negative, or 2^63 or more": lambda key: not kind.strings and key < 0,
            "a key only in lower case": lambda key: _is_key_after(str.lower, kind, key),
            "a key only once tidied": lambda key: _is_key_after(str.strip, kind, key),
            "not ASCII": lambda key: kind.strings and not key.isascii(),
        }
        yield from (f"{verb} {trait}" for trait, test in tests.items() if any(map(test, keys)))


def _is_key_after(clean: Callable[[str], str], kind: Keyed, key: Any) -> bool:
    return bool(kind.strings and kind.known and key not in kind.known.rows and clean(key) in kind.known.rows)


def _show_value(kind: AnyKind, value: Any) -> str:
    if isinstance(kind, Datetime) and value is not None:
        return f"{np.datetime64(value, 's')}Z"
    return _show(value % 2**64 if isinstance(kind, Keyed) and kind.unsigned and isinstance(value, int) else value)


def _show(value: Any) -> str:
    if isinstance(value, list):
        return f"[{len(value)} values]"
    return f"{value:.7g}" if isinstance(value, float) else show(value)


def _show_score(score: NDArray[Any]) -> str:
    return " ".join(map(_show, np.asarray(score)[:_SHOWN_VALUES].tolist())) + " ..." * (score.size > _SHOWN_VALUES)
