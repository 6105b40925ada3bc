"""A source's raw rows to clean rows, by the service's own reader, with errors that name file, line and column."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from types import NoneType
from typing import Any

import msgspec

from rawmodel.readers.cells import category_cell, parse_list, with_remedy
from rawmodel.readers.chunks import Chunk, no_such_column
from rawmodel.readers.sources import DEFAULT_ENCODING, iter_chunks
from rawserve.signature.batch import Row, Signature
from rawserve.signature.errors import InputError, show
from rawserve.signature.features import Feature, Scalar, Vector
from rawserve.signature.lists import ListFeature, Text
from rawserve.signature.rows import RowReader


def clean_chunks(source: Any, signature: Signature, encoding: str = DEFAULT_ENCODING) -> Iterator[list[Row]]:
    """Refuses a source in which no row has some feature."""
    seen: dict[str, object] = {}
    for chunk in iter_chunks(source, list(signature.positions), encoding):
        yield clean_chunk(chunk, signature)
        for raw in chunk.rows:
            if seen.keys() >= signature.positions.keys():
                break
            seen.update(raw)
    for name in signature.positions:
        if seen and name not in seen:
            raise no_such_column(name, seen, chunk.origin)


def clean_chunk(chunk: Chunk, signature: Signature) -> list[Row]:
    """Rows that spell a list alike may share one clean list, so leave it unchanged."""
    for name in signature.positions:
        if chunk.columns is not None and name not in chunk.columns:
            raise no_such_column(name, chunk.columns, chunk.origin)
    rows: list[Row] = list(map(list, zip(*(_clean_column(chunk, each) for each in signature.features), strict=True)))
    if signature.weighted or any(feature.required for feature in signature.features):
        reader = RowReader(signature)
        for index, row in enumerate(rows):
            try:
                reader.check_whole(row)
            except InputError as error:
                raise InputError(error.cause, chunk.place(index, error.place)) from None
    return rows


def _clean_column(chunk: Chunk, feature: Feature) -> list[Any]:
    """Each distinct text or integer is read once. Other types are not merged, because True, 1 and 1.0 are one key."""
    name = feature.name
    column = [raw.get(name) for raw in chunk.rows]
    types = {str} if chunk.untyped else set(map(type, column)) - {NoneType}
    merged = types in ({str}, {int})
    values = [value for value in dict.fromkeys(column) if value is not None] if merged else column
    clean = _plain_numbers(values, feature, types == {str} and merged)
    if clean is None:
        clean, read = [], _value_reader(feature, chunk.untyped)
        try:
            for value in values:
                clean.append(read(value))
        except InputError as error:
            value = values[len(clean)]
            place = chunk.place(column.index(value) if merged else len(clean), error.within(name).place)
            raise InputError(with_remedy(error.cause, value), place) from None
    return list(map(dict(zip(values, clean, strict=True)).get, column)) if merged else clean


def _plain_numbers(values: list[Any], feature: Feature, spelt: bool) -> list[Any] | None:
    """A whole column in one call, or None if any value needs the feature's own reading."""
    if not isinstance(feature, Scalar) or feature.element.dtype.kind not in "iuf":
        return None
    if not spelt:
        return feature.element.read_clean(values)
    if set(feature.missing_values).isdisjoint(values):
        with suppress(msgspec.DecodeError, UnicodeError, RecursionError):
            numbers = msgspec.json.decode(f"[{','.join(values)}]")
            if len(numbers) == len(values):  # `1,5` would be two.
                return feature.element.read_clean(numbers)
    return None


def _value_reader(feature: Feature, untyped: bool) -> Callable[[Any], Any]:
    if isinstance(feature, ListFeature | Vector) and not isinstance(feature, Text):
        return lambda value: feature.read(_list_cell(value, feature) if isinstance(value, str) else value)
    if untyped and isinstance(feature, Scalar) and feature.dtype == "string":
        return lambda cell: feature.read(cell if cell in feature.missing_values else category_cell(cell))
    return feature.read


def _list_cell(cell: str, feature: ListFeature | Vector) -> object:
    if (items := parse_list(cell)) is not None:
        return items
    if feature.separator or cell.strip() in feature.missing_values:
        return cell
    raise InputError(f"{show(cell)} is not a list; write it as JSON, or give the feature a separator")
