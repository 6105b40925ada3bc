"""Values that belong to no row, such as a vocabulary's keys, checked by the core as a feature's would be."""

from collections.abc import Iterable
from functools import cache
from typing import Any

from rawserve._core import Columns
from rawserve.signature.batch import Signature
from rawserve.signature.elements import ElementName
from rawserve.signature.errors import InputError
from rawserve.signature.hashing import Hashing
from rawserve.signature.lists import ListFeature
from rawserve.signature.reader import Reader
from rawserve.signature.refusals import explain

_WRONG_TYPE = {"int64": "not_an_id", "float32": "not_a_number", "string": "not_a_string"}


def read_values(values: Iterable[Any], dtype: ElementName) -> Columns:
    """One row of one list feature, so `present(0)` has the values. An error has no place."""
    try:
        return _reader(dtype).read_columns({"values": [list(values)]})
    except InputError as error:
        cause = explain(_WRONG_TYPE[dtype], [], [None]).cause if error.code == "null_item" else error.cause
        raise InputError(cause) from None


def hash_values(values: Iterable[Any], dtype: ElementName, hashing: Hashing) -> list[int]:
    signature = Signature([feature := _feature(dtype, hashing)])
    return list(signature.collate(read_values(values, dtype)).tensors[feature.values_tensor].tolist())


@cache
def _reader(dtype: ElementName) -> Reader:
    return Reader(Signature([_feature(dtype)]))


def _feature(dtype: ElementName, hashing: Hashing | None = None) -> ListFeature:
    return ListFeature(name="values", tensor="values", dtype=dtype, hashing=hashing)
