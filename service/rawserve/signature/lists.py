"""The kinds that hold any number of values a row.

A batch of lists is two tensors. `[[7, 2], [], [5]]` is values `[7, 2, 5]` and offsets `[0, 2, 2, 3]`: row i is
`values[offsets[i]:offsets[i + 1]]`.
"""

import sys
from dataclasses import replace
from typing import Annotated, Any, Literal, get_args

import msgspec

from rawserve.signature.elements import ElementName
from rawserve.signature.features import Feature, Shape, Vector, array_schema, check_shape
from rawserve.signature.rules import Rules

VALUES, OFFSETS = "__values", "__offsets"
Overflow = Literal["refuse", "keep_first", "keep_last"]
Tokeniser = Literal["words-1", "words-2", "keras"]
"""A model file names its rule, so a rule never changes: a new one gets a new name."""


class ListFeature(Feature, frozen=True, kw_only=True):
    """Any number of values a row.

    `padded` marks a list that the graph pads to the batch's longest row, which the batcher must budget for.
    `weights` names another list, which must be as long as this one in every row.
    """

    separator: str | None = None
    max_length: Annotated[int, msgspec.Meta(ge=1)] | None = None
    overflow: Overflow = "refuse"
    padded: bool = False
    weights: str | None = None

    @property
    def item_shape(self) -> tuple[int, ...]:
        return ()

    @property
    def values_tensor(self) -> str:
        return self.tensor + VALUES

    @property
    def offsets_tensor(self) -> str:
        return self.tensor + OFFSETS

    @property
    def tensor_shapes(self) -> dict[str, tuple[ElementName, tuple[int, ...]]]:
        values = self.tensor_dtype, (-1, *self.item_shape)
        return {self.values_tensor: values, self.offsets_tensor: ("int64", (-1,))}

    def check_fields(self) -> None:
        super().check_fields()
        check_shape(self.item_shape)

    def rules(self) -> Rules:
        return replace(
            super().rules(),
            layout="list",
            separator=self.separator or None,
            max_length=self.max_length and min(self.max_length, sys.maxsize),
            overflow=self.overflow,
            padded=self.padded,
        )

    def json_schema(self) -> dict[str, Any]:
        bound = {"maxItems": self.max_length} if self.max_length and self.overflow == "refuse" else {}
        return {"type": "array", "items": array_schema(self.element.schema, self.item_shape), **bound}


class IdList(ListFeature, frozen=True, kw_only=True, tag="id_list"):
    dtype: ElementName = "int64"


class CategoryList(ListFeature, frozen=True, kw_only=True, tag="category_list"):
    dtype: ElementName = "string"


class NumberList(ListFeature, frozen=True, kw_only=True, tag="number_list"):
    dtype: ElementName = "float32"


class VectorList(ListFeature, frozen=True, kw_only=True, tag="vector_list"):
    dtype: ElementName = "float32"
    shape: Shape

    @property
    def item_shape(self) -> tuple[int, ...]:
        return self.shape


class Text(ListFeature, frozen=True, kw_only=True, tag="text"):
    """A string on the wire, and a list of tokens in the graph."""

    dtype: ElementName = "string"
    tokeniser: str = "words-1"

    def __post_init__(self) -> None:
        if self.tokeniser not in get_args(Tokeniser):
            raise ValueError(f"unknown tokeniser {self.tokeniser!r}")

    def check_fields(self) -> None:
        if self.dtype != "string":
            raise ValueError(f"text cannot be {self.dtype}")

    def rules(self) -> Rules:
        return replace(super().rules(), layout="text", tokeniser=self.tokeniser)

    def json_schema(self) -> dict[str, Any]:
        return self.element.schema


def is_sent_as_list(feature: Feature) -> bool:
    """Text is a list only in the graph."""
    return isinstance(feature, ListFeature) and not isinstance(feature, Text)


def vector_shape(feature: Feature) -> tuple[int, ...]:
    """The shape of a vector, or of each vector in a list of them. Any other kind has an empty one."""
    return feature.shape if isinstance(feature, Vector | VectorList) else ()


def list_name(tensor: str) -> str:
    """`tags` for `tags__values` or `tags__offsets`. Any other name stays as it is."""
    return tensor.removesuffix(VALUES).removesuffix(OFFSETS)
