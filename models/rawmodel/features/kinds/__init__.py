"""Feature kinds: each one's options, what it learns from data, and its entry in the signature."""

from typing import get_args

from rawmodel.features.kinds.base import Embedded, Keyed, Kind
from rawmodel.features.kinds.lists import BAG_POOLINGS, Bag, CategoryList, IdList, NumberList, Series, Text, VectorList
from rawmodel.features.kinds.scalars import CODE_LIMIT, Category, Datetime, Id, Number, Vector

__all__ = [
    "BAG_POOLINGS",
    "CODE_LIMIT",
    "KINDS",
    "AnyKind",
    "Bag",
    "Category",
    "CategoryList",
    "Datetime",
    "Embedded",
    "Id",
    "IdKind",
    "IdList",
    "Keyed",
    "Kind",
    "Number",
    "NumberList",
    "Series",
    "Text",
    "Vector",
    "VectorList",
]

IdKind = Id | IdList
"""The kinds whose keys are integers, which alone have `unknown_buckets`."""

AnyKind = Id | Category | Number | Datetime | Vector | IdList | CategoryList | Text | NumberList | VectorList
KINDS: dict[str, type[AnyKind]] = {kind.tag(): kind for kind in get_args(AnyKind)}
