"""A source's chunks to checked columns, by the service's own reader, with errors that name file, line and column."""

from collections.abc import Iterator
from typing import Any

from rawmodel.readers.cells import parse_printed_list, with_remedy
from rawmodel.readers.chunks import Chunk, no_such_column
from rawmodel.readers.sources import DEFAULT_ENCODING, iter_chunks
from rawserve._core import Columns
from rawserve.signature.batch import Signature
from rawserve.signature.errors import InputError
from rawserve.signature.reader import Reader
from rawserve.signature.refusals import format_place
from rawserve.signature.rules import Cells


def clean_chunks(source: Any, signature: Signature, encoding: str = DEFAULT_ENCODING) -> Iterator[Columns]:
    """Refuses a source in which no row has some feature."""
    seen: dict[str, None] = {}
    for chunk in iter_chunks(source, list(signature.positions), encoding, only=signature.positions):
        yield clean_chunk(chunk, signature)
        if not seen.keys() >= signature.positions.keys():
            seen |= dict.fromkeys(chunk.names)
    for name in signature.positions:
        if seen and name not in seen:
            raise no_such_column(name, seen, chunk.origin)


def clean_chunk(chunk: Chunk, signature: Signature) -> Columns:
    for name in signature.positions:
        if chunk.header is not None and name not in chunk.header:
            raise no_such_column(name, chunk.header, chunk.origin)
    columns = {name: chunk.column(name).for_core() for name in signature.positions}
    try:
        return Reader(signature).read_columns(columns, len(chunk), Cells(chunk.untyped, parse_printed_list))
    except InputError as error:
        _, feature, index, *inner = error.path
        raise InputError(with_remedy(error), chunk.place(int(index), format_place((feature, *inner)))) from None
