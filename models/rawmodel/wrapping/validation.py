"""Whether a spec gives its graph only values that it can take: of its types, inside its tables, and NaN or not."""

import math
from collections.abc import Iterator

import numpy as np

from rawmodel.errors import SpecError
from rawmodel.wrapping.kinds import Keyed, KeyList, ListKind, Numeric, OneNumber
from rawmodel.wrapping.layout import Feed, Layout
from rawmodel.wrapping.source import GraphInput
from rawmodel.wrapping.spec import Part
from rawserve.signature.elements import ELEMENTS
from rawserve.signature.errors import show


def validate_layout(layout: Layout) -> None:
    for feed in layout.feeds:
        for part in feed.parts:
            try:
                _check_part(layout, feed, part)
            except SpecError as error:
                raise SpecError(f"feature {part.feature!r}, in input {feed.input.name!r}: {error}") from None


def check_fields(layout: Layout) -> None:
    """A row past one field of a shared table is in the next field, so no run fails on it."""
    for name in layout.kinds:
        fields = [use for use in layout.uses_of(name) if use.is_field]
        for row, what, remedy in outer_rows(layout, name):
            if use := next((use for use in fields if row < use.low or row > use.high), None):
                rows = f"{use.low:.0f}..{use.high:.0f}"
                raise SpecError(
                    f"feature {name!r}: {what} row {row}, and its part of the table has rows {rows}; {remedy}"
                )


def required_numbers(layout: Layout) -> set[str]:
    """Those with no default whose NaN the graph does not take. Raises if unknown keys would be such a NaN."""
    refusing = refusing_nan(layout)
    for name, kind in layout.kinds.items():
        if name in refusing and isinstance(kind, Keyed) and math.isnan(kind.unknown):
            raise SpecError(
                f"feature {name!r}: unknown values become NaN, and the graph has no rule for NaN (skl2onnx drops that "
                f"of a tree or a forest); train with a number for them, "
                f"and give it as {layout.spec.option('unknown_row')}"
            )
    numbers = (name for name, kind in layout.kinds.items() if isinstance(kind, OneNumber) and not kind.fills_gaps)
    return refusing.intersection(numbers)


def refusing_nan(layout: Layout) -> set[str]:
    """The entries that go into an input of integers, or to a place for which the graph has no rule for NaN."""
    return {
        name
        for name in layout.kinds
        if not all(use.takes_nan for use in layout.uses_of(name))
        or not all(feed.input.is_float for feed in layout.feeds_of(name))
    }


def gives_indices(layout: Layout, name: str) -> bool:
    """Whether the spec makes integers of its values that the graph may use as indices."""
    if isinstance(kind := layout.kinds[name], OneNumber) and kind.gives_integers:
        return bool(kind.edges) or any(feed.input.is_index or not feed.input.is_float for feed in layout.feeds_of(name))
    return isinstance(kind, Keyed) and kind.has_rows


def outer_rows(layout: Layout, name: str) -> Iterator[tuple[float, str, str]]:
    """The rows that may lie outside a table: each with what takes it, and a remedy."""
    kind, option = layout.kinds[name], layout.spec.option
    if isinstance(kind, Keyed) and kind.has_rows:
        remedy = f"the keys start at row {kind.first}, so if yours start at 0, set {option('first_row', 0)}"
        if known := kind.known:
            last = f"{known.origin} gives {show(known.last_key)}"
            yield kind.last, last, remedy if kind.first else "is it this model's vocabulary?"
        else:
            yield kind.last, "the last bucket has", remedy if kind.first else "give fewer buckets"
        yield kind.unknown, "unknown values go to", f"give another {option('unknown_row')}"
    if isinstance(kind, OneNumber) and kind.edges:
        yield kind.last, "the last bin has", "give only the edges between bins, without the lowest and the highest"
        if kind.unknown_row is not None:
            yield kind.unknown_row, "missing values go to", "give another unknown_row"
    elif isinstance(kind, OneNumber) and gives_indices(layout, name):
        for row in filter(math.isfinite, kind.extremes):
            yield int(row), "a time may have", "a shift or a clip moves it, as shift: 1 makes January 0"
    if isinstance(kind, KeyList) and name in layout.paddings:
        yield kind.padding, "lists are padded with", f"give another {option('padding_row')}"


def _check_part(layout: Layout, feed: Feed, part: Part) -> None:
    kind, graph_input = layout.kinds[part.feature], feed.input
    if part.role != "values":
        longest = kind.max_length if isinstance(kind, ListKind) and part.role == "length" else None
        if graph_input.dtype == "string" or (part.role != "mask" and _exact_range(graph_input)[1] < (longest or 2**24)):
            raise SpecError(f"{graph_input.dtype} cannot hold its {part.role}")
    elif isinstance(kind, Numeric):
        may_have_fractions = not kind.is_passed or isinstance(kind, OneNumber) or feed.form == "packed"
        if not graph_input.is_float and may_have_fractions and not kind.gives_integers:
            remedy = "send whole numbers as kind id"
            raise SpecError(f"the input is {graph_input.dtype}, which would cut off fractions; {remedy}")
        if graph_input.dtype == "string" and (part.feature in layout.paddings or kind.gives_integers):
            raise SpecError("the input takes strings")
        if isinstance(kind, OneNumber):
            _check_number(kind, graph_input, is_alone=len(feed.parts) == 1)
    elif isinstance(kind, Keyed) and kind.has_rows:
        if graph_input.dtype == "string":
            raise SpecError("the input takes strings, so leave out the vocabulary or the buckets")
    elif isinstance(kind, Keyed):
        _check_passed(kind, graph_input, is_padded=part.feature in layout.paddings)
    if part.role == "values":
        for row, what, remedy in outer_rows(layout, part.feature):
            _check_row(graph_input, row, what, remedy, is_alone=len(feed.parts) == 1)


def _check_number(kind: OneNumber, graph_input: GraphInput, is_alone: bool) -> None:
    if kind.default is not None and not ELEMENTS[graph_input.dtype].holds(kind.encode([None])[0]):
        raise SpecError(f"{graph_input.dtype} cannot hold its default")
    if not kind.gives_integers:
        return
    if graph_input.tables and is_alone and not np.isfinite(kind.extremes).all():
        raise SpecError(f"it has no bounds, and indexes the table {graph_input.tables[0][0]!r}; give it a clip")
    is_narrow = not graph_input.is_float and graph_input.dtype != "int64"
    if is_narrow and not all(map(ELEMENTS[graph_input.dtype].holds, kind.extremes)):
        raise SpecError(f"{graph_input.dtype} cannot hold all that it may be; give it a clip")


def _check_passed(kind: Keyed, graph_input: GraphInput, is_padded: bool) -> None:
    if kind.strings and (graph_input.dtype != "string" or is_padded):
        form = "padded" if is_padded else graph_input.dtype
        raise SpecError(f"the input is {form}, so strings need a vocabulary or a hash")
    if not kind.strings and (graph_input.is_float or graph_input.dtype == "string"):
        remedy = "give a vocabulary or buckets, or another kind"
        raise SpecError(f"{graph_input.dtype} cannot hold every id exactly; {remedy}")


def _exact_range(graph_input: GraphInput) -> tuple[int, int]:
    if graph_input.is_float:
        most = 2 ** (np.finfo(graph_input.dtype).nmant + 1)
        return -most, most
    return (
        (0, 1)
        if graph_input.dtype == "bool"
        else (int(np.iinfo(graph_input.dtype).min), int(np.iinfo(graph_input.dtype).max))
    )


def _check_row(graph_input: GraphInput, row: float, what: str, remedy: str, is_alone: bool) -> None:
    """On CUDA a row past a table's end gives zeros in silence, and anywhere a negative one counts from its end."""
    low, high = _exact_range(graph_input)
    if not (low <= row <= high or (math.isnan(row) and graph_input.is_float)):
        raise SpecError(f"{what} row {row}, and {graph_input.dtype} holds only the whole numbers {low}..{high} exactly")
    for table, rows in graph_input.tables if is_alone else ():
        if not 0 <= row < rows:
            raise SpecError(f"{what} row {row}, and the table {table!r} has rows 0..{rows - 1}; {remedy}")
