"""What a Python caller sends, as rows, columns or a table, read as the same request in JSON would be."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import partial
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from rawserve._core import Columns
from rawserve.artifact.explanations import Explanation
from rawserve.artifact.manifest import Output
from rawserve.artifact.parameters import Parameters
from rawserve.artifact.predictions import Arrays, by_row
from rawserve.artifact.tables import is_instance, is_sequence, table_columns, to_core, to_python
from rawserve.signature.batch import Signature
from rawserve.signature.errors import InputError
from rawserve.signature.reader import Reader
from rawserve.signature.refusals import explain
from rawserve.signature.rules import Cells

Row = Mapping[str, Any]
Rows = Iterable[Row] | Row | Any
"""Rows, one row, a dict of columns, or a table of a library that need not be installed."""

_JSON_TYPES = frozenset({type(None), bool, int, float, str})
_TABLE_CELLS = Cells(untyped=False, parse_list=lambda text: None)


class KeptFields:
    """The fields that `keep` names."""

    def __init__(self, fields: Mapping[str, list[Any]], context: Row | None) -> None:
        self._fields = {
            name: values if (shared := (context or {}).get(name)) is None else _filled(values, shared)
            for name, values in fields.items()
        }

    def take(self, rows: NDArray[np.int64]) -> dict[str, list[Any]]:
        """A list for each field, of the caller's own values in these rows."""
        return {name: [values[row] for row in rows.tolist()] for name, values in self._fields.items()}


class Request(NamedTuple):
    """What a Python caller sent, once it is checked."""

    columns: Columns
    parameters: Parameters
    kept: KeptFields | None

    def reply(
        self, outputs: Sequence[Output], arrays: Arrays, explanations: Mapping[int, Explanation] | None
    ) -> dict[str, Any]:
        arrays, beside = self.parameters.select(arrays, None if self.kept is None else self.kept.take, explanations)
        return {"predictions": by_row(outputs, arrays), **beside}


def _filled(values: list[Any], shared: object) -> list[Any]:
    return [shared if value is None else value for value in values]


def _encodable(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.number | np.bool_):
        return value.tolist()
    return None if _is_gap(value) else str(value)


def request_json(signature: Signature, rows: Any, context: Row | None, keep: Sequence[str] | None) -> bytes:
    """The body of `POST /predict` that means the same as what `read_python` took."""
    converted = partial(_fields_as_in_json, _text_features(signature))
    if table := _as_table(signature, rows, keep or ()):
        form = {"inputs": converted({name: to_python(column) for name, column in table.items() if is_sequence(column)})}
    else:
        form = {"instances": [] if table is not None else list(map(converted, _as_rows(rows)))}
    envelope = {"parameters": {"keep": keep}, "context": converted(context or {}), **form}
    try:
        return msgspec.json.encode(envelope, enc_hook=_encodable)
    except UnicodeEncodeError:  # Half of a surrogate pair, which a field that is no feature may hold.
        return json.dumps(envelope, default=_encodable).encode()


def read_python(reader: Reader, rows: Any, context: Row | None, keep: Sequence[str]) -> tuple[Columns, KeptFields]:
    """Checked columns, and the fields to `keep`. Raises an `InputError` that names the row and the feature."""
    table = _as_table(reader.signature, rows, keep)
    if table is None:
        columns, fields = _read_rows(reader, rows, context, keep)
    elif table or len(rows):
        columns, fields = _read_table(reader, table, context, keep)
    else:
        columns, fields = _read_rows(reader, [], context, keep)
    return columns, KeptFields(fields, context)


def _as_table(signature: Signature, rows: Any, keep: Sequence[str]) -> dict[str, Any] | None:
    table = table_columns(rows, {*signature.positions, *keep})
    return dict(rows) if table is None and isinstance(rows, Mapping) and _holds_columns(rows, signature) else table


def _as_rows(rows: Rows) -> list[Any]:
    if isinstance(rows, str | bytes) or not isinstance(rows, Iterable):
        raise InputError("rows must be a dict of feature names and values, a list of such dicts, or a table")
    return [rows] if isinstance(rows, Mapping) else list(rows)


def _read_rows(
    reader: Reader, rows: Rows, context: Row | None, keep: Sequence[str]
) -> tuple[Columns, dict[str, list[Any]]]:
    listed = _as_rows(rows)
    columns = _read_any_types(
        lambda rows, context: reader.read_rows(rows, context, kept=keep), listed, context, reader.signature
    )
    return columns, {name: [row.get(name) for row in listed] for name in keep}


def _read_table(
    reader: Reader, table: Mapping[str, Any], context: Row | None, keep: Sequence[str]
) -> tuple[Columns, dict[str, list[Any]]]:
    signature, features = reader.signature, {}
    for name, column in table.items():
        if (position := signature.positions.get(name)) is not None:
            features[name] = to_core(column, name, signature.features[position].rules().dtype == "datetime")
        elif not (reader.ignore_unknown or name in keep or name in signature.ignored):
            raise explain("unknown_feature", ["inputs"], [name, list(signature.positions)])
    if not features:
        raise explain("no_known_feature", ["inputs"], [list(signature.positions)])
    columns = _read_any_types(
        lambda features, context: reader.read_columns(features, cells=_TABLE_CELLS, context=context, kept=keep),
        features,
        context,
        signature,
    )
    return columns, {name: _kept_column(table, name, len(columns)) for name in keep}


def _kept_column(table: Mapping[str, Any], name: str, rows: int) -> list[Any]:
    if name not in table:
        return [None] * rows
    if not is_sequence(column := table[name]):
        raise explain("not_a_list", ["inputs", name], [column])
    if len(column) != rows:
        raise explain("uneven_columns", ["inputs", name], [len(column), "each feature", rows])
    return to_python(column)


def _holds_columns(fields: Row, signature: Signature) -> bool:
    """A dict is one row, unless each of its features is a sequence, and one of them is deeper than a row's would be."""
    sent = [(each, fields[each.name]) for each in signature.features if each.name in fields]
    if not sent or not all(is_sequence(value) for _, value in sent):
        return False
    # A graph that takes [B, 1] also takes a row's value in a list of one, so there the other fields must decide.
    reads_as_both = True
    for feature, value in sent:
        rules = feature.rules()
        if rules.layout in ("list", "vector"):
            if _is_deeper(value, len(rules.shape) + (rules.layout == "list")):
                return True
            reads_as_both = False
        elif not rules.shape or len(value) != 1 or _is_deeper(value, 1):
            return True
    return reads_as_both and all(is_sequence(value) and len(value) == 1 for value in fields.values())


def _is_deeper(value: Any, depth: int) -> bool:
    """Whether sequences are nested in it more than `depth` deep."""
    if not is_sequence(value):
        return False
    if depth == 0 or (isinstance(value, np.ndarray) and value.dtype != object):
        return depth == 0 or value.ndim > depth
    return any(_is_deeper(item, depth - 1) for item in to_python(value) if type(item) not in _JSON_TYPES)


def _read_any_types(read: Callable[[Any, Any], Columns], values: Any, context: Any, signature: Signature) -> Columns:
    """Types that the core does not know are rare, so Python looks at each value only once the core has refused one."""
    try:
        return read(values, context)
    except InputError as error:
        if not error.code.startswith("not_a"):
            raise
    convert = partial(_fields_as_in_json, _text_features(signature))
    return read(list(map(convert, values)) if isinstance(values, list) else convert(values), convert(context))


def _text_features(signature: Signature) -> set[str]:
    return {feature.name for feature in signature.features if feature.dtype == "string"}


def _fields_as_in_json(text_features: set[str], fields: Any) -> Any:
    if not isinstance(fields, Mapping):
        return fields
    return {name: _as_in_json(value, name in text_features) for name, value in fields.items()}


def _as_in_json(value: Any, takes_text: bool, depth: int = 0) -> Any:
    """The value that a request would hold for it, which is what it means in a Parquet file too."""
    if type(value) in _JSON_TYPES:
        return value
    if isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim and value.dtype.kind in "OSMm"):
        # A list may hold itself. The core refuses it far sooner than this.
        return value if depth > 32 else [_as_in_json(item, takes_text, depth + 1) for item in value]
    if _is_gap(value):
        return None
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, np.timedelta64):
        return value / np.timedelta64(1, "s")
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            return value
    if isinstance(value, Decimal) and takes_text:
        return format(value, "f")
    is_day = not isinstance(value, datetime) and (isinstance(value, date) or getattr(value, "dtype", None) == "M8[D]")
    return (
        str(value) if is_day or isinstance(value, time) or is_instance(value, "pandas", "Period", "Interval") else value
    )


def _is_gap(value: Any) -> bool:
    if isinstance(value, np.datetime64 | np.timedelta64):
        return bool(np.isnat(value))
    if isinstance(value, Decimal):
        return value.is_nan()
    return value is np.ma.masked or type(value).__name__ in ("NAType", "NaTType")
