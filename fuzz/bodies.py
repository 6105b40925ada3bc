"""Bodies of /predict and /v1. Each must come to what `json.loads` and the reader of Python objects make of it."""

import json
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from fuzz.subjects import FEATURES, NOT_JSON, OUTPUTS, ROW, VALUES, attempt, check_same, load_json, stand_in, variants
from rawserve._core import Columns
from rawserve.artifact.parameters import read_parameters
from rawserve.signature.errors import InputError
from rawserve.signature.features import Category
from rawserve.signature.reader import Reader

_BESIDE = ("signature_name", "parameters")
_ENVELOPE = {"instances", "inputs", "context", *_BESIDE}
WORDS = [
    *VALUES,
    *(f'"{key}":'.encode() for key in [*ROW, "instances", "inputs", "context", *_BESIDE, "keep", "top_k"]),
]
_READERS = [
    stand_in(FEATURES).reader,
    stand_in(FEATURES, ignore_unknown=True, takes_nan=True).reader,
    stand_in((Category(name="word", tensor="word", required=True),)).reader,
]
# A value that a repeated key replaces counts towards these, and `json.loads` drops it.
_LIMITS_OF_THE_TEXT = ("max_nesting", "max_request_values")


def seeds() -> Iterator[bytes]:
    for name, value in ROW.items():
        yield from variants({name: value})
    yield from variants({"instances": [{"id": 1, "tags": ["a"]}, {}], "context": {"word": "a"}, "signature_name": ""})
    yield from variants({"inputs": {"id": [1, 2], "tags": [[], ["a"]]}, "context": {"x": 1}})
    yield from variants({"instances": ["a", {"b64": "YQ=="}]})
    yield from variants([{"word": "a"}])
    parameters = {"keep": ["word", "other"], "top_k": 1}
    yield from variants(
        {"instances": [{"word": "a", "other": [1]}, {}], "context": {"other": 2}, "parameters": parameters}
    )
    yield from variants({"parameters": parameters, "inputs": {"word": ["a"], "other": [1]}})


def check(data: bytes) -> None:
    document = load_json(data)
    _check_kept(data, document)
    for reader in _READERS:
        native, tensorflow = (attempt(reader, partial(_read_body, reader, data, flag)) for flag in (False, True))
        # TF Serving's routes also take base64, and pass over a key beside the rows that is no feature.
        is_stray = isinstance(native, InputError) and native.code == "unknown_key"
        is_stray = is_stray and bool(document.keys() - _ENVELOPE - reader.signature.positions.keys())
        if len(reader.signature.features) > 1 and not (is_stray or "b64" in repr(document) or b"b64" in data):
            check_same(tensorflow, native)
        if isinstance(native, InputError) and native.code in _LIMITS_OF_THE_TEXT:
            continue
        is_invalid = isinstance(native, InputError) and native.code.startswith("json_")
        assert is_invalid == (document is NOT_JSON), native
        if not is_invalid:
            expected = attempt(reader, partial(_read_document, reader, document))
            check_same(native, expected, words=isinstance(expected, InputError) and bool(expected.code))


def _check_kept(data: bytes, document: Any) -> None:
    try:
        columns, by_column, parameters, kept = _READERS[0].read_json(
            data, False, partial(read_parameters, outputs=OUTPUTS)
        )
    except InputError:
        return
    if kept is not None:
        absent, context = [None] * len(columns), document.get("context") or {}
        for name, found in json.loads(kept.encode(np.arange(len(columns)))).items():
            sent = (
                document["inputs"].get(name, absent) if by_column else [row.get(name) for row in document["instances"]]
            )
            assert name in parameters.keep
            assert repr(found) == repr([context.get(name) if value is None else value for value in sent])


def _read_body(reader: Reader, data: bytes, tensorflow: bool) -> Columns:
    return reader.read_json(data, tensorflow)[0]


def _read_document(reader: Reader, document: Any) -> Columns:
    if isinstance(document, list):
        return reader.read_rows(document)
    _require(isinstance(document, dict))
    if not (forms := document.keys() & {"instances", "inputs"}):
        _require(document.keys() & reader.signature.positions)
        return reader.read_rows([document])
    _require(len(forms) == 1 and document.keys() <= _ENVELOPE)
    rows = document["instances"] if "instances" in forms else _as_rows(reader, document["inputs"])
    _require(isinstance(rows, list))
    try:
        return reader.read_rows(rows, document.get("context"))
    except InputError:
        _require("instances" in forms)  # Of several faults, columns and rows find different ones first.
        raise


def _as_rows(reader: Reader, columns: Any) -> list[dict[str, Any]]:
    _require(isinstance(columns, dict))
    known = {name: column for name, column in columns.items() if name in reader.signature.positions}
    _require(len(known) == len(columns) or (known and reader.ignore_unknown))
    _require(all(isinstance(column, list) for column in known.values()) and len(set(map(len, known.values()))) < 2)
    return [dict(zip(known, row, strict=True)) for row in zip(*known.values(), strict=True)]


def _require(condition: object) -> None:
    if not condition:
        raise InputError("is not a request")
