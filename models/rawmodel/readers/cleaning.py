"""Checks a source's chunks with the service's own reader, and names the file, line and column of an error."""

import operator
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

from msgspec.structs import replace

from rawmodel.readers.booleans import MEANINGS
from rawmodel.readers.cells import NULL_MARKS, SURE_GAPS, parse_list, parse_printed_list, with_remedy
from rawmodel.readers.chunks import Chunk, no_such_column
from rawmodel.readers.dialect import USUAL_DIALECT, Dialect
from rawmodel.readers.lists import parse_loose_list
from rawmodel.readers.read_warnings import refuse_dates_as_numbers
from rawmodel.readers.sources import iter_chunks
from rawserve._core import Columns
from rawserve.signature.batch import Signature
from rawserve.signature.errors import InputError
from rawserve.signature.features import Feature, Id, Number, Scalar
from rawserve.signature.reader import Reader
from rawserve.signature.refusals import format_place
from rawserve.signature.rules import Cells

_OTHER_SPELLING = ("not_a_number", "not_an_id", "not_a_time", "not_a_flag", "not_a_list_cell")


def clean_chunks(source: Any, signature: Signature, thousands_points: set[str] | None = None) -> Iterator[Columns]:
    """Adds to `thousands_points` the features in which a cell such as `1.234` meant 1234."""
    for chunk in chunks_with(source, list(signature.positions)):
        yield clean_chunk(chunk, signature)
        if thousands_points is not None:
            thousands_points |= chunk.notation.thousands_points


def chunks_with(
    source: Any, names: Sequence[str], dialect: Dialect = USUAL_DIALECT, optional: Sequence[str] = ()
) -> Iterator[Chunk]:
    """Refuses a source in which no row has one of these columns, unless it is among the `optional` ones."""
    seen: dict[str, None] = {}
    for chunk in iter_chunks(source, [*names, *optional], dialect, only={*names, *optional}):
        _require(names, chunk.header, chunk.origin)
        yield chunk
        if not seen.keys() >= set(names):
            seen |= dict.fromkeys(chunk.names)
    if seen:
        _require(names, seen, chunk.origin)


def _require(names: Iterable[str], columns: Collection[str] | None, origin: str) -> None:
    for name in names:
        if columns is not None and name not in columns:
            raise no_such_column(name, columns, origin)


def clean_chunk(chunk: Chunk, signature: Signature) -> Columns:
    """Most files spell their values as requests do, and go straight to the core. Others are rewritten first."""
    _require(signature.positions, chunk.header, chunk.origin)
    signature = _settle_points(chunk, signature)
    may_group = chunk.notation.may_group_with_points(chunk.delimiter)
    try:
        try:
            rows = _read(chunk, signature, rewrite=may_group)
        except InputError as error:
            if error.code not in _OTHER_SPELLING:
                raise
            rows = _read(chunk, signature, rewrite=True)
            if may_group != chunk.notation.may_group_with_points(chunk.delimiter):  # Earlier columns did not know.
                rows = _read(chunk, signature, rewrite=True)
    except InputError as error:
        if not error.path:
            raise
        _, feature, index, *inner = error.path
        located = InputError(with_remedy(error), chunk.place(int(index), format_place((feature, *inner))))
        located.code = error.code
        raise located from None
    numbers = (each.name for each in signature.features if isinstance(each, Number | Id))
    chunk.notation.refuse_unsettled_points(numbers, chunk.delimiter, chunk.origin)
    refuse_dates_as_numbers(chunk, signature, rows)
    return rows


def _settle_points(chunk: Chunk, signature: Signature) -> Signature:
    """A request cannot say what its `1.234` means, but a file's other cells can. So the core need not refuse it."""
    marked = [each for each in signature.features if isinstance(each, Scalar) and each.thousands_point]
    for feature in marked:
        chunk.notation.require_settled_points(feature.name, chunk.origin)
    features = (replace(each, thousands_point=False) if each in marked else each for each in signature.features)
    return Signature(features) if marked else signature


def _read(chunk: Chunk, signature: Signature, rewrite: bool) -> Columns:
    columns = {}
    for feature in signature.features:
        column = chunk.column(feature.name)
        if rewrite and (plain := _rewritten(chunk, feature)):
            columns[feature.name] = plain
        else:
            columns[feature.name] = column.for_strings() if feature.dtype == "string" else column.for_core()
    return Reader(signature).read_columns(columns, len(chunk), Cells(chunk.untyped, parse_printed_list))


def _rewritten(chunk: Chunk, feature: Feature) -> list[Any] | None:
    """A feature's values as a request would have them, or None if they are so already. Text stays as it is."""
    rules = feature.rules()
    is_list = rules.layout in ("list", "vector")
    if rules.separator or (feature.dtype == "string" and not is_list):
        return None
    values = chunk.column(feature.name).values()
    gaps = {*(NULL_MARKS if is_list else filter(None, SURE_GAPS)), *feature.missing_values}
    plain = [None if isinstance(value, str) and value.strip() in gaps else value for value in values]
    if is_list:
        plain = [_as_list(value) if isinstance(value, str) else value for value in plain]
    elif rules.dtype == "datetime":
        plain = chunk.notation.times(feature.name, plain)
    elif rules.dtype == "bool":
        plain = [MEANINGS.get(value.lower(), value) if isinstance(value, str) else value for value in plain]
    else:
        plain = chunk.notation.numbers(feature.name, plain, chunk.delimiter)
    return plain if any(map(operator.is_not, plain, values)) else None


def _as_list(cell: str) -> Any:
    items = parse_loose_list(cell) if parse_list(cell) is None else None
    return cell if items is None else items
