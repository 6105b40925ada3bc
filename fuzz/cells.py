"""A file's text cell, under every feature. It must mean the same from a list, from a buffer and in a request."""

import json
import re
from collections.abc import Iterator
from functools import partial

import numpy as np

from fuzz.subjects import FEATURES, NOT_JSON, ROW, VALUES, attempt, check_same, load_json, variants
from rawserve._core import Array
from rawserve.signature.batch import Signature
from rawserve.signature.errors import InputError
from rawserve.signature.features import Feature, Scalar
from rawserve.signature.lists import Text
from rawserve.signature.reader import Reader
from rawserve.signature.rules import Cells

WORDS = [*VALUES, b"|", b" ", b"NA", b"1.23457E+11", "Σ".encode(), "e\u0301".encode(), "\u2003".encode()]
_READERS = [Reader(Signature([feature])) for feature in FEATURES]
_FLOAT_SPELT_CODE = re.compile(r"-?(0|[1-9][0-9]*)\.0+")
_FAULTS_OF_FILES = ("rounded_cell", "not_a_list_cell", "json_too_deep")


def seeds() -> Iterator[bytes]:
    yield from WORDS
    yield from (json.dumps(value).strip('"').encode() for value in ROW.values())
    yield from variants([[1, "2"]])


def check(data: bytes) -> None:
    array = Array.strings(data, Array.numbers(np.array([0, len(data)], "<i4").tobytes(), "int32"))
    cell = data.decode(errors="replace")
    for reader in _READERS:
        [feature] = reader.signature.features
        for untyped in (False, True):
            read = partial(reader.read_columns, cells=Cells(untyped, lambda text: None))
            found = attempt(reader, partial(read, {feature.name: array}))
            if cell.encode() != data:
                assert isinstance(found, InputError)
                continue
            check_same(found, attempt(reader, partial(read, {feature.name: [cell]})))
            if not (isinstance(found, InputError) and found.code in _FAULTS_OF_FILES):
                row = {feature.name: _meaning(feature, cell, untyped)}
                check_same(found, attempt(reader, partial(reader.read_rows, [row])))


def _meaning(feature: Feature, cell: str, untyped: bool) -> object:
    """The value that a request would send for this cell."""
    bare = cell.strip()
    if not isinstance(feature, Scalar | Text) and bare.startswith("["):
        items = load_json(bare.encode())
        if items is not NOT_JSON:
            return items
    if not untyped:
        return cell
    if isinstance(feature, Scalar) and feature.dtype == "string" and _FLOAT_SPELT_CODE.fullmatch(bare):
        return float(bare)
    return bare or None
