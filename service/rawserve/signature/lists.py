"""The kinds that hold any number of values a row.

A batch of lists is two tensors. `[[7, 2], [], [5]]` is values `[7, 2, 5]` and offsets `[0, 2, 2, 3]`: row i is
`values[offsets[i]:offsets[i + 1]]`.
"""

import math
from collections.abc import Sequence
from itertools import accumulate, chain
from typing import Annotated, Any, Literal

import msgspec
import numpy as np

from rawserve.signature.elements import ELEMENTS, ElementName, read_string
from rawserve.signature.errors import InputError
from rawserve.signature.features import Feature, Shape, Tensors, array_schema, array_wire_type, check_shape
from rawserve.signature.limits import Limits, over_limit
from rawserve.signature.tokeniser import TOKENISERS

VALUES, OFFSETS = "__values", "__offsets"
Overflow = Literal["refuse", "keep_first", "keep_last"]


class Cut(list[Any]):
    """What `overflow` kept of a list. Two lists that were sent unequal must not pass for equal once they are cut."""

    sent: int


def sent_length(clean: Sequence[Any] | None) -> int:
    return clean.sent if isinstance(clean, Cut) else len(clean or ())


class ListFeature(Feature, frozen=True, kw_only=True):
    """`padded` marks a list that the graph pads to the batch's longest row, which the batcher must budget for.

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
    def item_values(self) -> int:
        return math.prod(self.item_shape)

    @property
    def values_tensor(self) -> str:
        return self.tensor + VALUES

    @property
    def offsets_tensor(self) -> str:
        return self.tensor + OFFSETS

    @property
    def tensor_shapes(self) -> dict[str, tuple[ElementName, tuple[int, ...]]]:
        return {self.values_tensor: (self.dtype, (-1, *self.item_shape)), self.offsets_tensor: ("int64", (-1,))}

    def check_fields(self) -> None:
        check_shape(self.item_shape)

    def collate(self, column: Sequence[Any], tensors: Tensors) -> int:
        missing = column.count(None)
        if missing:
            column = [value or () for value in column]
        offsets = list(accumulate(map(len, column), initial=0))
        tensors[self.tensor + VALUES] = self._join(column, offsets[-1])
        tensors[self.tensor + OFFSETS] = np.array(offsets, np.int64)
        return missing

    def wire_type(self, limits: Limits) -> Any:
        item = array_wire_type(super().wire_type(limits), self.item_shape)
        longest = min(limits.max_list_values, self.max_length or limits.max_list_values)
        return Annotated[list[item], msgspec.Meta(max_length=longest)]  # type: ignore[valid-type]

    def json_schema(self) -> dict[str, Any]:
        bound = {"maxItems": self.max_length} if self.max_length and self.overflow == "refuse" else {}
        return {"type": "array", "items": array_schema(self.element.schema, self.item_shape), **bound}

    def placeholder(self) -> Any:
        return np.full((1, *self.item_shape), self.element.blank, object).tolist()

    def _join(self, column: Sequence[Any], count: int) -> Any:
        return np.fromiter(chain.from_iterable(column), ELEMENTS[self.dtype].dtype, count)

    def _read_present(self, value: object, limits: Limits) -> list[Any]:
        if self.separator and isinstance(value, str):
            value = [piece for piece in value.split(self.separator) if piece.strip()]
        items = self._as_items(value)
        self._check_limit(len(items), limits)
        shape = self.item_shape
        if not shape and (numbers := self.element.read_clean(items)) is not None:
            return self._fit(numbers)
        clean: list[Any] = []
        try:
            for item in items:
                if item is None:
                    raise InputError("a list cannot hold null; leave the value out")
                clean.append(self._read_array(item, shape, limits) if shape else self._read_element(item, limits))
        except InputError as error:
            raise error.within(f"[{len(clean)}]") from None
        if self.missing_values:
            clean = [item for item in clean if item is not None]
        return self._fit(clean)

    def _check_limit(self, length: int, limits: Limits) -> None:
        if length > limits.max_list_values:
            raise over_limit(f"has {length} values", limits.max_list_values, "max_list_values")

    def _fit(self, items: list[Any]) -> list[Any]:
        if self.max_length is None or len(items) <= self.max_length:
            return items
        if self.overflow == "refuse":
            raise InputError(f"has {len(items)} values; send at most {self.max_length} (the model's max_length)")
        kept = Cut(items[: self.max_length] if self.overflow == "keep_first" else items[-self.max_length :])
        kept.sent = len(items)
        return kept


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

    def _join(self, column: Sequence[Any], count: int) -> Any:
        return np.array(list(chain.from_iterable(column)), self.element.dtype).reshape(count, *self.shape)


class Text(ListFeature, frozen=True, kw_only=True, tag="text"):
    """A string on the wire, and a list of tokens in the graph."""

    dtype: ElementName = "string"
    tokeniser: str = "words-1"

    def __post_init__(self) -> None:
        if self.tokeniser not in TOKENISERS:
            raise ValueError(f"unknown tokeniser {self.tokeniser!r}")

    @property
    def changes_wire_values(self) -> bool:
        return True

    def check_fields(self) -> None:
        if self.dtype != "string":
            raise ValueError(f"text cannot be {self.dtype}")

    def wire_type(self, limits: Limits) -> Any:
        return str

    def json_schema(self) -> dict[str, Any]:
        return self.element.schema

    def placeholder(self) -> str:
        return "é"  # Not ASCII, so that the tokeniser builds its tables before the first request.

    def _read_present(self, value: object, limits: Limits) -> list[Any]:
        tokens = TOKENISERS[self.tokeniser](read_string(value))
        self._check_limit(len(tokens), limits)
        return self._fit(tokens)
