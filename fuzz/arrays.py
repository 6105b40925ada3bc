"""Flat buffers as a column. They must be read as the Python list that they stand for.

An input is a byte each for the feature, the element type and the layout, then four offsets, two bytes of null
flags, and the elements.
"""

from collections.abc import Iterator
from functools import partial
from itertools import pairwise, product
from typing import Any

import numpy as np

from fuzz.subjects import FEATURES, LIMITS, attempt, check_same
from rawserve._core import Array
from rawserve.signature.batch import Signature
from rawserve.signature.elements import ELEMENTS
from rawserve.signature.errors import InputError
from rawserve.signature.reader import Reader

WORDS = [b"\0\0\0\0", b"\xff\xff\xff\xff", b"\0\0\xc0\x7f", b"\0\0\x80\x4b", b"12.0", b"NA", "é".encode()]
_READERS = [Reader(Signature([feature], takes_nan=True), LIMITS) for feature in FEATURES]
_DTYPES = list(ELEMENTS)
_HEAD_BYTES = 9
_LISTS, _PAIRS, _PAIRS_OF_PAIRS, _NULL_LISTS = 1, 2, 4, 8


def seeds() -> Iterator[bytes]:
    for feature, dtype, layout in product(range(len(FEATURES)), range(len(_DTYPES)), (0, 1, 3, 6, 9)):
        is_text = _DTYPES[dtype] == "string"
        elements = b"1,2.0,NA,4" if is_text else np.array([1, 0, 1, 1], _DTYPES[dtype]).tobytes()
        yield bytes([feature, dtype, layout, 0, 1, 1, 2 if layout & _PAIRS else 4, 0, 2]) + elements


def check(data: bytes) -> None:
    if len(data) < _HEAD_BYTES:
        return
    reader, layout, offsets = _READERS[data[0] % len(_READERS)], data[2], np.frombuffer(data[3:7], np.int8).tolist()
    try:
        array, items = _elements(_DTYPES[data[1] % len(_DTYPES)], data[_HEAD_BYTES:], data[7])
    except UnicodeDecodeError:
        return
    for _ in range(bool(layout & _PAIRS) + bool(layout & _PAIRS_OF_PAIRS)):
        array, items = Array.groups(array, 2), [items[at : at + 2] for at in range(0, len(items) - 1, 2)]
    if layout & _LISTS:
        nulls = _nulls(data[8] if layout & _NULL_LISTS else 0, len(offsets) - 1)
        are_valid = offsets == sorted(offsets) and (offsets[0], offsets[-1]) == (0, len(items))
        try:
            array = Array.lists(array, Array.numbers(data[3:7], "int8"), nulls)
        except InputError:
            assert not are_valid
            return
        assert are_valid
        items = _masked([items[start:stop] for start, stop in pairwise(offsets)], nulls)
    assert len(array) == len(items)
    name = reader.signature.features[0].name
    check_same(*(attempt(reader, partial(reader.read_columns, {name: column})) for column in (array, items)))


def _elements(dtype: str, raw: bytes, flags: int) -> tuple[Array, list[Any]]:
    items: list[Any]
    if dtype == "string":
        pieces = raw.split(b",")
        bounds = np.cumsum([0, *map(len, pieces)], dtype="<i8").tobytes()
        items, nulls = [piece.decode() for piece in pieces], _nulls(flags, len(pieces))
        return Array.strings(b"".join(pieces), Array.numbers(bounds, "int64"), nulls), _masked(items, nulls)
    numbers = np.frombuffer(raw, dtype, len(raw) // np.dtype(dtype).itemsize)
    nulls = _nulls(flags, len(numbers))
    return Array.numbers(raw, dtype, nulls), _masked(list(numbers), nulls)


def _nulls(flags: int, count: int) -> bytes:
    return bytes(flags >> index & 1 for index in range(count))


def _masked(items: list[Any], nulls: bytes) -> list[Any]:
    return [None if is_null else item for item, is_null in zip(items, nulls, strict=True)]
