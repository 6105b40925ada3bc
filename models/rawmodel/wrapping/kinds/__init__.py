"""The kinds of a wrap spec: the options that they add to the common ones, and their preprocessing in plain Python.

`nodes.py` does the same preprocessing with ONNX nodes, except for hashing and tokenising, which the core does for both.
Every wrapped file is compared with this version, and `suggestions.py` tries changed options on it.
"""

from typing import get_args

from rawmodel.wrapping.kinds.base import ListKind
from rawmodel.wrapping.kinds.keys import Category, CategoryList, Id, IdList, Keyed, KeyList, OneKey, Text
from rawmodel.wrapping.kinds.numbers import (
    Datetime,
    Number,
    NumberList,
    Numeric,
    OneNumber,
    TimePart,
    Vector,
    VectorList,
)

__all__ = [
    "KINDS",
    "AnyKind",
    "Category",
    "CategoryList",
    "Datetime",
    "Id",
    "IdList",
    "KeyList",
    "Keyed",
    "ListKind",
    "Number",
    "NumberList",
    "Numeric",
    "OneKey",
    "OneNumber",
    "Text",
    "TimePart",
    "Vector",
    "VectorList",
]

AnyKind = Id | Category | Number | Datetime | Vector | IdList | CategoryList | Text | NumberList | VectorList
KINDS: dict[str, type[AnyKind]] = {kind.tag(): kind for kind in get_args(AnyKind)}
