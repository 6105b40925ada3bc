"""Parquet columns straight to tensors, where their types already make them clean.

This only ever accepts. What it declines goes through the row reader, which converts it or words the error.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from rawmodel.readers.chunks import Chunk, RawRow, match_names
from rawmodel.readers.tables import open_parquet, read_table
from rawserve.signature.batch import Batch, Signature
from rawserve.signature.errors import InputError
from rawserve.signature.features import Category, Feature, Scalar, Tensors, Vector
from rawserve.signature.lists import ListFeature, Text


class _DeclinedError(Exception):
    pass


class ArrowRows(Sequence[RawRow]):
    """A chunk's rows, which become Python objects only if they are asked for."""

    def __init__(self, columns: Any, origin: str) -> None:
        self.columns, self._origin = columns, origin

    def __len__(self) -> int:
        return len(self.columns)

    def __getitem__(self, index: Any) -> Any:
        return ArrowRows(self.columns[index], self._origin) if isinstance(index, slice) else self._rows[index]

    def __iter__(self) -> Iterator[RawRow]:
        return iter(self._rows)

    @cached_property
    def _rows(self) -> list[RawRow]:
        if not self.columns.num_columns:
            return [{} for _ in range(len(self))]
        try:
            return [row for chunk in read_table(pa.table(self.columns), ()) for row in chunk.rows]
        except (pa.ArrowException, UnicodeError) as error:
            raise InputError(f"not a readable Parquet file ({error})", self._origin) from None

    def collate(self, signature: Signature) -> Batch | None:
        """What the row reader and `Signature.collate` would give, or None."""
        tensors: Tensors = {}
        try:
            missing = [_collate(each, self.columns.column(each.name), tensors) for each in signature.features]
        except (_DeclinedError, InputError, KeyError, UnicodeError, pa.ArrowException):
            return None
        if any(count and feature.required for feature, count in zip(signature.features, missing, strict=True)):
            return None
        for pair in signature.weighted:
            listed, weights = (signature.features[position] for position in pair)
            if isinstance(listed, Text) or not np.array_equal(_offsets(listed, tensors), _offsets(weights, tensors)):
                return None
        return Batch(len(self), tensors, missing)


def read_batches(path: Path, wanted: Sequence[str], rows: int, also: Sequence[str] = ()) -> Iterator[Chunk]:
    """Decodes only the `wanted` columns and those spelt exactly as in `also`, a page at a time."""
    try:
        with open_parquet(path) as file:
            stored = [name for name in file.schema_arrow.names if not name.startswith("__index_level_")]
            names, first = match_names(stored, wanted, str(path)), 1
            read = {old: new for old, new in zip(stored, names, strict=True) if new in wanted or new in also}
            for batch in file.iter_batches(rows, columns=list(read), use_threads=False):
                batch = batch.select(list(read)).rename_columns(list(read.values())) if read else batch
                yield Chunk(ArrowRows(batch, str(path)), range(first, first + len(batch)), str(path), "row", names)
                first += len(batch)
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"not a readable Parquet file ({error})", str(path)) from None


def _offsets(feature: Feature, tensors: Tensors) -> NDArray[Any]:
    assert isinstance(feature, ListFeature)
    return tensors[feature.offsets_tensor]


def _collate(feature: Feature, column: Any, tensors: Tensors) -> int:
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if isinstance(feature, Text) and _is_string(column.type):
        return feature.collate(list(map(feature.read, column.to_pylist())), tensors)
    if isinstance(feature, Scalar):
        return _scalar(feature, column, tensors)
    if isinstance(feature, Vector) and not column.null_count:
        tensors[feature.tensor] = _items(feature, column, feature.shape)
        return 0
    if isinstance(feature, ListFeature) and not isinstance(feature, Text):
        return _list(feature, column, tensors)
    raise _DeclinedError


def _scalar(feature: Scalar, column: Any, tensors: Tensors) -> int:
    values, gaps = _elements(feature, column)
    if missing := 0 if gaps is None else int(np.count_nonzero(gaps)):
        if feature.required:
            raise _DeclinedError
        values = values.copy()
        values[gaps] = np.array([feature.stand_in], values.dtype)
    tensors[feature.tensor] = values[:, None] if feature.column else values
    return missing


def _list(feature: ListFeature, column: Any, tensors: Tensors) -> int:
    lengths = _lengths(column)
    if feature.max_length is not None and lengths.max(initial=0) > feature.max_length:
        raise _DeclinedError
    if list(feature.tensor_shapes) != [feature.values_tensor, feature.offsets_tensor]:
        raise _DeclinedError
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    tensors[feature.values_tensor] = _items(feature, column.flatten(), feature.item_shape)
    tensors[feature.offsets_tensor] = offsets
    return int(column.null_count)


def _lengths(column: Any) -> NDArray[Any]:
    kind = column.type
    if not (pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)):
        raise _DeclinedError
    lengths = column.value_lengths()
    return np.asarray(lengths.fill_null(0) if column.null_count else lengths)


def _items(feature: Feature, column: Any, shape: tuple[int, ...]) -> NDArray[Any]:
    """Nested lists of exactly this shape, with no gap anywhere."""
    for size in shape:
        if (_lengths(column) != size).any():
            raise _DeclinedError
        column = column.flatten()
    if not len(column):
        return np.empty((0, *shape), feature.element.dtype)
    values, gaps = _elements(feature, column)
    if gaps is not None and gaps.any():
        raise _DeclinedError
    return values.reshape(-1, *shape)


def _elements(feature: Feature, column: Any) -> tuple[NDArray[Any], NDArray[Any] | None]:
    """The values in the feature's own type, and a mask of the missing ones, if there may be any."""
    kind, wanted = column.type, feature.element.dtype
    if feature.dtype == "string" and (_is_string(kind) or pa.types.is_integer(kind) or pa.types.is_boolean(kind)):
        return _strings(feature, column)
    if wanted.kind == "f" and (pa.types.is_floating(kind) or pa.types.is_integer(kind)):
        # By way of float64, as a Python number goes. Arrow gives NaN for a null.
        wide = column.to_numpy(zero_copy_only=False).astype(np.float64, copy=False)
        if (np.abs(wide) > np.finfo(wanted).max).any():
            raise _DeclinedError
        return wide.astype(wanted), np.isnan(wide)
    if (wanted.kind in "iu" and pa.types.is_integer(kind)) or (wanted.kind == "b" and pa.types.is_boolean(kind)):
        twins = feature.dtype == "int64" and pa.types.is_uint64(kind)
        column = column.view(pa.int64()) if twins else column.cast(pa.from_numpy_dtype(wanted))  # Checks the range.
        if not column.null_count:
            return np.asarray(column), None
        return np.asarray(column.fill_null(feature.element.blank)), np.asarray(column.is_null())
    raise _DeclinedError


def _strings(feature: Feature, column: Any) -> tuple[NDArray[Any], NDArray[Any] | None]:
    if _is_string(column.type) and not feature.changes_wire_values:
        return column.to_numpy(zero_copy_only=False), np.asarray(column.is_null()) if column.null_count else None
    encoded = column.dictionary_encode(null_encoding="encode")
    one = Category(name="", tensor="", tidy=feature.tidy, lower=feature.lower, missing_values=feature.missing_values)
    clean, at = np.array(list(map(one.read, encoded.dictionary.to_pylist())), object), np.asarray(encoded.indices)
    return clean[at], np.array([value is None for value in clean], bool)[at]


def _is_string(kind: Any) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind))
