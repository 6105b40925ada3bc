"""Feature kinds: each one's options, what it learns from data, and its entry in the signature."""

from typing import get_args

from rawmodel.kinds.base import TABLE_OPTIONS, Embedded, Keyed, Kind
from rawmodel.kinds.lists import BAG_POOLINGS, Bag, CategoryList, IdList, NumberList, Text, VectorList
from rawmodel.kinds.scalars import CODE_LIMIT, Category, Id, Number, Vector

__all__ = [
    "BAG_POOLINGS",
    "CODE_LIMIT",
    "KINDS",
    "TABLE_OPTIONS",
    "AnyKind",
    "Bag",
    "Category",
    "CategoryList",
    "Embedded",
    "Id",
    "IdList",
    "Keyed",
    "Kind",
    "Number",
    "NumberList",
    "Text",
    "Vector",
    "VectorList",
]

AnyKind = Id | Category | Number | Vector | IdList | CategoryList | Text | NumberList | VectorList
KINDS: dict[str, type[AnyKind]] = {kind.__struct_config__.tag: kind for kind in get_args(AnyKind)}
