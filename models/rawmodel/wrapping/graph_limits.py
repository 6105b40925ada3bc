"""Whether a spec gives its graph only values that it can take, by the rules that the service has for plain files."""

import math
from pathlib import Path

from rawmodel.errors import SpecError
from rawmodel.wrapping.fitness import outer_rows
from rawmodel.wrapping.kinds import Keyed, Number
from rawmodel.wrapping.layout import Feed, Layout
from rawserve.artifact.dataflow.input_uses import Use, find_uses
from rawserve.artifact.graph_view import open_view

FeatureUses = dict[str, list[Use]]


def feature_uses(path: Path, layout: Layout) -> FeatureUses:
    """What the graph does with each cell that a feature's values fill."""
    with open_view(path) as model:
        by_input = find_uses(model, {feed.input.name: _row_shape(layout, feed) for feed in layout.feeds})
    uses: FeatureUses = {name: [] for name in layout.kinds}
    for feed in layout.feeds:
        cells, start = by_input[feed.input.name], 0
        for part in feed.parts:
            is_cut = feed.form == "packed" and len(cells) > 1
            own = cells[start : (start := start + layout.width(part))] if is_cut else cells
            uses[part.feature] += own if part.role == "values" else []
    return uses


def check_fields(layout: Layout, uses: FeatureUses) -> None:
    """A row past one field of a shared table is in the next field, so no run fails on it."""
    for name, cells in uses.items():
        for row, what, remedy in outer_rows(layout, name):
            if use := next((use for use in cells if use.is_field and (row < use.low or row > use.high)), None):
                rows = f"{use.low:.0f}..{use.high:.0f}"
                raise SpecError(
                    f"feature {name!r}: {what} row {row}, and its part of the table has rows {rows}; {remedy}"
                )


def required_numbers(layout: Layout, uses: FeatureUses) -> set[str]:
    """Those with no default whose NaN the graph does not take. Raises if unknown keys would be such a NaN."""
    refusing = {name for name, cells in uses.items() if not all(use.takes_nan for use in cells)}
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
