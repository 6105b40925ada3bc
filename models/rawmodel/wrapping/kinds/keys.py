"""The kinds of a wrap spec whose values are ids, strings or tokens, and may become indices."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rawmodel.errors import SpecError
from rawmodel.features.kinds import common
from rawmodel.readers.values import hash_values, read_values
from rawmodel.wrapping.kinds.base import MOST_ROWS, FirstRow, Kind, ListKind, Row, RowOrNan
from rawmodel.wrapping.vocabularies import KeyRows, read_key_rows, with_boolean_aliases
from rawserve._core import tokenise
from rawserve.signature.elements import ElementName
from rawserve.signature.errors import InputError, show


class Keyed(common.Keyed, Kind):
    """Ids or strings. A vocabulary or buckets turn them into indices. With neither they reach the graph as sent."""

    first_row: FirstRow | None = None
    unknown_row: RowOrNan | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.unknown_row, float) and not math.isnan(self.unknown_row):
            if not (self.unknown_row.is_integer() and abs(self.unknown_row) <= MOST_ROWS):
                raise SpecError(f"unknown_row is {self.unknown_row!r}; it must be a whole number, or nan")
            self._set("unknown_row", int(self.unknown_row))
        if self.vocabulary is not None:
            self._set("vocabulary", read_key_rows(self.vocabulary, self.strings))
        if self.known and self.strings and not isinstance(self, common.Text):
            self._set("vocabulary", with_boolean_aliases(self.known))
        if self.first_row is not None and self.known and not self.known.is_list:
            raise SpecError("first_row is for a list of keys, and this vocabulary gives each key's row itself")
        if not self.has_rows and (self.first_row, self.unknown_row) != (None, None):
            raise SpecError("first_row and unknown_row need a vocabulary or buckets")

    def _check_buckets(self) -> None:
        if self.vocabulary is not None and (self.hash or self.buckets):
            raise SpecError("it has a vocabulary, and a hash or buckets too; give one or the other")
        super()._check_buckets()

    @property
    def known(self) -> KeyRows | None:
        known: KeyRows | None = self.vocabulary
        return known

    @property
    def has_rows(self) -> bool:
        return bool(self.known or self.buckets)

    @property
    def first(self) -> int:
        if self.first_row is not None:
            return self.first_row
        return int(bool(self.known and self.known.is_list and not self.known.is_from_encoder))

    @property
    def refuses_unknown(self) -> bool:
        """Without an `unknown_row`, unknown values take index 0, but only if that is free for them."""
        if not self.known or self.unknown_row is not None:
            return False
        return self.known.is_closed or (self.first == 0 and self.known.uses_zero)

    @property
    def last(self) -> int:
        return self.first + (self.known.rows[self.known.last_key] if self.known else (self.buckets or 1) - 1)

    @property
    def unknown(self) -> float:
        return self.unknown_row or 0

    @property
    def sent_dtype(self) -> ElementName:
        return "string" if self.strings else "int64"

    def encode(self, values: Sequence[Any]) -> NDArray[Any]:
        if not self.has_rows:
            return np.array(values, object)
        places = iter(self.places([value for value in values if value is not None]))
        found = [None if value is None else next(places) for value in values]
        if self.refuses_unknown and None in found:
            raise SpecError(f"{show(values[found.index(None)])} has no index; give an unknown_row")
        return np.array([self.unknown if place is None else self.first + place for place in found], object)

    def places(self, keys: Sequence[Any]) -> list[int | None]:
        """Each key's index before `first_row` is added, or None if it is unknown."""
        if self.known:
            return list(map(self.known.rows.get, keys))
        if hashing := self.hashing:
            return list(hash_values(keys, self.sent_dtype, hashing))
        return [(key % 2**64 if self.unsigned else key) % self.buckets for key in keys]


class OneKey(Keyed):
    """`default` is the key that a missing value stands for."""

    default: Any = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.default is None:
            self._set("default", self.known.gap if self.known else None)
            return
        try:
            self._set("default", read_values([self.default], self.sent_dtype).present(0).item())
        except InputError as error:
            raise SpecError(f"default: {error}") from None
        if self.known and self.known.aliases and self.lower:
            self._set("default", self.default.lower())
        if self.known and self.default not in self.known.rows and (self.refuses_unknown or not self.source):
            remedy = "give an unknown_row" if self.source else "leave it out for unknown_row"
            raise SpecError(f"default is {show(self.default)}, which the vocabulary lacks; {remedy}")

    def encode(self, values: Sequence[Any]) -> NDArray[Any]:
        return super().encode([self.default if value is None else value for value in values])


class KeyList(ListKind, Keyed):
    padding_row: Row | None = None

    @property
    def padding(self) -> int:
        return self.padding_row or 0


class Id(common.Id, OneKey): ...


class Category(common.Category, OneKey): ...


class IdList(common.IdList, KeyList): ...


class CategoryList(common.CategoryList, KeyList): ...


class Text(common.Text, KeyList):
    """A clean value is the whole string, so that other tokenisers can be tried on it."""

    def items(self, value: Any) -> list[Any]:
        return tokenise(value or "", self.tokeniser)
