"""Checks that run made-up rows, first through the original graph and then through the wrapped file."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rawmodel.errors import ExportError, SpecError
from rawmodel.wrapping.kinds import AnyKind, KeyList, ListKind, Number, OneNumber
from rawmodel.wrapping.layout import Layout
from rawmodel.wrapping.original import Original, are_same
from rawmodel.wrapping.samples import made_up_rows
from rawmodel.wrapping.tensors import Rows
from rawmodel.wrapping.validation import gives_indices, outer_rows, refusing_nan
from rawmodel.wrapping.vocabularies import KeyRows
from rawserve.artifact.errors import ModelError
from rawserve.artifact.manifest import Probe
from rawserve.artifact.model import Model
from rawserve.signature.lists import OFFSETS
from rawserve.signature.reader import Reader

_PROBE_ROWS, _BEFORE_ANY_TABLE = 4, -(2**31)


class _ConstantNumber(Number):
    def encode(self, values: Sequence[Any]) -> NDArray[Any]:
        return np.full(len(values), self.default)


def find_working_layout(original: Original, layout: Layout) -> Layout:
    """The variant of a layout on which the graph runs. Only a run shows whether offsets end with the total.

    An imputer hides what the graph does with a number. That may be a strict encoder, so it is then tried as missing.
    """
    offsets = frozenset(feed.input.name for feed in layout.feeds if feed.parts[0].role == "offsets")
    ours = frozenset(name for name in offsets if name.endswith(OFFSETS))
    choices, errors = [replace(layout, closed=closed) for closed in dict.fromkeys([ours, offsets, frozenset()])], []
    numbers = {name for name, kind in layout.kinds.items() if isinstance(kind, Number) and not kind.source}
    imputed = frozenset(numbers - set(map(layout.spec.sent_as, refusing_nan(layout))))
    for choice in [*choices, *(replace(each, untried=imputed) for each in choices if imputed)]:
        try:
            original.run(choice, made_up_rows(choice))
            return choice
        except ExportError as error:
            errors.append(error)
    for choice in choices:
        check_outer_rows(original.problem, choice)
    raise ExportError(f"{errors[0]}; check each input's features and their order, and that each list has its offsets")


def check_outer_rows(problem: Callable[[Layout, Rows], str | None], layout: Layout) -> None:
    """Runs each feature's extreme indices, since a packed input may be sliced and shifted on its way to the tables."""
    keyed = {name: kind for name, kind in layout.kinds.items() if gives_indices(layout, name)}
    lowest = layout.with_kinds({name: _with_constant_index(kind, 0) for name, kind in keyed.items()})
    rows = made_up_rows(layout)
    if problem(lowest, rows[:2]):
        return
    for name, kind in keyed.items():
        for row, what, remedy in outer_rows(layout, name):
            cause = problem(lowest.with_kinds({name: _with_constant_index(kind, row)}), rows[:2])
            if not cause and row < 0 and layout.may_index(name):
                is_table = problem(lowest.with_kinds({name: _with_constant_index(kind, _BEFORE_ANY_TABLE)}), rows[:2])
                cause = is_table and "that counts from the end of its table"
            if cause:
                raise SpecError(f"feature {name!r}: {what} row {row}, and {cause}; {remedy}")


def _with_constant_index(kind: Any, row: float) -> AnyKind:
    """The same kind of feature, but with this index for every value."""
    if isinstance(kind, OneNumber):
        return _ConstantNumber(source=kind.source, default=row)
    unlikely = KeyRows({"\0" if kind.strings else -(2**63): 0}, is_list=True, origin="")
    lists = {"max_length": kind.max_length} if isinstance(kind, KeyList) else {}
    same: AnyKind = type(kind)(vocabulary=unlikely, first_row=0, unknown_row=row, source=kind.source, **lists)
    return same


def empty_list_warnings(original: Original, layout: Layout) -> Iterator[str]:
    rows = made_up_rows(layout)[:2]
    if original.problem(layout, rows):
        return
    for name, kind in layout.kinds.items():
        if (
            isinstance(kind, ListKind)
            and not kind.source
            and original.problem(layout, [rows[0] | {name: None}, rows[1]])
        ):
            yield f"feature {name!r}: the model has no finite answer for an empty list, so such a request gets a 500"


def check_wrapped(original: Original, layout: Layout, model: Model) -> Probe:
    """The file must answer as the original does, and each row as it would alone."""
    rows = made_up_rows(layout)
    rows.append({each.name: rows[0][each.name] for each in model.signature.features if each.required})
    together = _answers(model, rows)
    for output, found, expected in zip(original.outputs, together, original.run(layout, rows), strict=True):
        if not are_same(found, expected):
            raise ExportError(f"output {output.name!r} differs from the original's; is the model in eval mode?")
    for at, row in enumerate(rows):
        for output, alone, among in zip(original.outputs, _answers(model, [row]), together, strict=True):
            if not are_same(alone, among[at : at + 1]):
                advice = _advice(layout, row)
                raise ExportError(f"output {output.name!r} changes with the other rows of a batch; {advice}")
    rows = rows[:_PROBE_ROWS]
    # Other outputs may rest on ties, which a GPU breaks in another way.
    compared = {
        output.name: array.tolist()
        for output, array in zip(original.outputs, _answers(model, rows), strict=True)
        if array.dtype in (np.float32, np.float64) and np.isfinite(array).all()
    }
    return Probe(rows=rows, outputs=compared)


def _advice(layout: Layout, row: dict[str, Any]) -> str:
    measured = {
        layout.spec.sent_as(part.feature) for feed in layout.feeds for part in feed.parts if part.role == "length"
    }
    if empty := sorted(name for name in measured if not row.get(name)):
        return f"it does when {empty[0]!r} is empty, so clamp that length to 1 before it indexes the last value"
    name = next((name for name, padding in layout.paddings.items() if padding.free), None)
    if name is None:
        return "export a model that scores each row on its own, and name the offsets of any EmbeddingBag"
    fixed = "export it with a fixed length" if layout.spec.from_flags else "give the max_length that training padded to"
    return (
        f"{name!r} is padded to the batch's longest list, so name the row that the model ignores with "
        f"{layout.spec.option('padding_row')}, or {fixed}"
    )


def _answers(model: Model, rows: Rows) -> Sequence[NDArray[Any]]:
    columns = Reader(model.stored_signature).read_rows(list(rows))
    try:
        return model.run(model.signature.collate_for_session(columns)).arrays
    except ModelError as error:
        raise ExportError(f"on a batch of {len(rows)} made-up row(s), {error}") from None
