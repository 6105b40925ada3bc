"""Which of a spec's features may reach the graph as NaN. The rule is the one that the service has for plain files."""

import math
from collections.abc import Iterator
from pathlib import Path

from rawmodel.errors import SpecError
from rawmodel.wrapping.kinds import Keyed, Number
from rawmodel.wrapping.layout import Feed, Layout
from rawserve.artifact.dataflow.input_uses import Use, find_uses


def required_numbers(path: Path, layout: Layout) -> set[str]:
    """Those with no default whose NaN the graph does not take. Raises if unknown keys would be such a NaN."""
    uses = find_uses(path, {feed.input.name: _row_shape(layout, feed) for feed in layout.feeds}).by_input
    refusing = {name for feed in layout.feeds for name in _refusing(layout, feed, uses[feed.input.name])}
    for name, kind in layout.kinds.items():
        if name in refusing and isinstance(kind, Keyed) and math.isnan(kind.unknown):
            raise SpecError(
                f"feature {name!r}: unknown values become NaN, and the graph has no rule for NaN (skl2onnx drops that "
                f"of a tree or a forest); train with a number for them, "
                f"and give it as {layout.spec.option('unknown_row')}"
            )
    return {name for name in refusing if isinstance(kind := layout.kinds[name], Number) and kind.default is None}


def _row_shape(layout: Layout, feed: Feed) -> list[int]:
    if feed.form == "packed":
        return [sum(map(layout.width, feed.parts))]
    return [size if isinstance(size, int) else -1 for size in feed.input.row_shape]


def _refusing(layout: Layout, feed: Feed, cells: list[Use]) -> Iterator[str]:
    start = 0
    for part in feed.parts:
        is_cut = feed.form == "packed" and len(cells) > 1
        own = cells[start : (start := start + layout.width(part))] if is_cut else cells
        if part.role == "values" and not all(use.takes_nan for use in own):
            yield part.feature
