"""A source's raw rows to clean rows, by the service's own reader, with errors that name file, line and column."""

import ast
import warnings
from collections.abc import Iterator
from typing import Any

from rawmodel.data.chunks import Chunk, no_such_column
from rawmodel.data.sources import iter_chunks
from rawserve.signature.batch import Row, Signature
from rawserve.signature.documents import parse_json
from rawserve.signature.errors import InputError, show
from rawserve.signature.features import Feature, Vector
from rawserve.signature.lists import ListFeature, Text
from rawserve.signature.rows import RowReader


def parse_list(cell: str) -> list[Any] | None:
    """The list that a cell spells in JSON or as Python prints it, or None."""
    text = cell.strip()
    if not (text.startswith("[") and text.endswith("]")):
        return None
    try:
        return list(parse_json(text.encode()))
    except (InputError, UnicodeError):
        pass
    # Python would join NumPy's ['a' 'b'] into one string.
    if "' '" in text or "'\n" in text:
        return None
    try:
        with warnings.catch_warnings(action="ignore"):
            value = ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return None
    return value if isinstance(value, list) else None


def clean_chunks(source: Any, signature: Signature) -> Iterator[list[Row]]:
    """Refuses a source in which no row has some feature."""
    seen: dict[str, object] = {}
    for chunk in iter_chunks(source, list(signature.positions)):
        yield clean_chunk(chunk, signature)
        for raw in chunk.rows:
            if seen.keys() >= signature.positions.keys():
                break
            seen.update(raw)
    for name in signature.positions:
        if seen and name not in seen:
            raise no_such_column(name, seen, chunk.origin)


def clean_chunk(chunk: Chunk, signature: Signature) -> list[Row]:
    for name in signature.positions:
        if chunk.columns is not None and name not in chunk.columns:
            raise no_such_column(name, chunk.columns, chunk.origin)
    reader = RowReader(signature, ignore_unknown=True)
    listed = [feature for feature in signature.features if _takes_a_list(feature)]
    rows: list[Row] = []
    try:
        for raw in chunk.rows:
            for feature in listed:
                if isinstance(cell := raw.get(feature.name), str):
                    raw = {**raw, feature.name: _list_cell(cell, feature)}
            reader.check_whole(row := reader.read_row(raw))
            rows.append(row)
    except InputError as error:
        raise InputError(error.cause, chunk.place(len(rows), error.place)) from None
    return rows


def _takes_a_list(feature: Feature) -> bool:
    return isinstance(feature, ListFeature | Vector) and not isinstance(feature, Text)


def _list_cell(cell: str, feature: Feature) -> object:
    if (items := parse_list(cell)) is not None:
        return items
    if getattr(feature, "separator", None) or cell.strip() in feature.missing_values:
        return cell
    raise InputError(f"{show(cell)} is not a list; write it as JSON, or give the feature a separator", feature.name)
