"""A source's chunks to checked columns, by the service's own reader, with errors that name file, line and column."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

from rawmodel.readers.cells import parse_printed_list, with_remedy
from rawmodel.readers.chunks import Chunk, no_such_column
from rawmodel.readers.dialect import USUAL_DIALECT, Dialect
from rawmodel.readers.sources import iter_chunks
from rawserve._core import Columns
from rawserve.signature.batch import Signature
from rawserve.signature.errors import InputError
from rawserve.signature.reader import Reader
from rawserve.signature.refusals import format_place
from rawserve.signature.rules import Cells


def clean_chunks(source: Any, signature: Signature) -> Iterator[Columns]:
    return (clean_chunk(chunk, signature) for chunk in chunks_with(source, list(signature.positions)))


def chunks_with(source: Any, names: Sequence[str], dialect: Dialect = USUAL_DIALECT) -> Iterator[Chunk]:
    """Refuses a source in which no row has one of these columns."""
    seen: dict[str, None] = {}
    for chunk in iter_chunks(source, names, dialect, only=set(names)):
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
    _require(signature.positions, chunk.header, chunk.origin)
    found = ((feature, chunk.column(feature.name)) for feature in signature.features)
    columns = {
        each.name: column.for_strings() if each.dtype == "string" else column.for_core() for each, column in found
    }
    try:
        return Reader(signature).read_columns(columns, len(chunk), Cells(chunk.untyped, parse_printed_list))
    except InputError as error:
        _, feature, index, *inner = error.path
        raise InputError(with_remedy(error), chunk.place(int(index), format_place((feature, *inner)))) from None
