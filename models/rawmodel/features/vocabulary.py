"""The known values of a feature, and their indices in its table."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import count, repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rawmodel.readers.booleans import are_booleans, boolean_aliases

Indices = NDArray[np.int64]

UNLIKELY_ID = 0x1A2B_3C4D_5E6F_7081
"""Stands for a missing id where that has an embedding of its own, and so must not be an id that anyone sends."""


class IdSpelling:
    """Finds whether a feature's ids were written as signed or unsigned, so that a decode can spell them alike.

    Ids are `unsigned` if some were written as 2^63 or more, and none with a minus sign.
    """

    def __init__(self) -> None:
        self._large = self._negative = False

    def add(self, large: bool, negative: bool) -> None:
        """Takes what `Columns.spelling` gives."""
        self._large, self._negative = self._large or large, self._negative or negative

    @property
    def unsigned(self) -> bool:
        return self._large and not self._negative


class Vocabulary:
    """A feature's known values, its keys. `keys[i]` has index i + 1, and every other value has index 0.

    Ids are int64, and strings are an object array.
    """

    def __init__(self, keys: NDArray[Any], unsigned: bool = False) -> None:
        self.keys = keys
        self.unsigned = unsigned

    def __len__(self) -> int:
        return len(self.keys)

    def __iter__(self) -> Iterator[Any]:
        yield from self.keys.tolist()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Vocabulary) and type(other) is type(self) and np.array_equal(self.keys, other.keys)

    def __repr__(self) -> str:
        return f"<Vocabulary of {len(self)} keys>"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.keys, self.unsigned)  # Without the cached `_search`, which is several times larger.

    def indices(self, values: NDArray[Any]) -> Indices:
        """The index of each clean value."""
        raise NotImplementedError

    def pairs(self) -> tuple[NDArray[Any], Indices]:
        """Every value that has an index other than 0, and that index."""
        return self.keys, np.arange(1, len(self) + 1, dtype=np.int64)

    def absent_key(self) -> Any:
        """A value that is not a key, to stand for a missing one."""
        raise NotImplementedError

    def extended(self, fresh: "Vocabulary", max_size: int | None) -> "Vocabulary":
        """These keys, then the others of `fresh` in their order, up to `max_size` in all."""
        keys = np.concatenate([self.keys, fresh.keys[self.indices(fresh.keys) == 0]])[:max_size]
        if len(keys) == len(self):
            return self
        # A known id decodes as it did, so new ids settle the spelling only if no known one depends on it.
        settled = self.keys.dtype == object or (self.keys < 0).any() or not (keys < 0).any()
        return type(self)(keys, self.unsigned if settled else fresh.unsigned)

    def keys_by_index(self, table_size: int) -> NDArray[Any]:
        """The key at each index of its table. An index for unknown values has the absent key."""
        keys = np.full(max(table_size, len(self) + 1), self.absent_key(), self.keys.dtype)
        keys[1 : len(self) + 1] = self.keys
        return keys.view(np.uint64) if self.unsigned else keys


class IdVocabulary(Vocabulary):
    @cached_property
    def _search(self) -> tuple[Indices, Indices]:
        order = np.argsort(self.keys)
        return self.keys[order], order + 1

    def indices(self, values: NDArray[Any]) -> Indices:
        if not len(self):
            return np.zeros(values.shape, np.int64)
        keys, indices = self._search
        at = np.minimum(np.searchsorted(keys, values), len(keys) - 1)
        return np.where(keys[at] == values, indices[at], 0)

    def absent_key(self, start: int = 0) -> int:
        taken = np.zeros(len(self) + 1, bool)
        taken[self.keys[(self.keys >= start) & (self.keys <= start + len(self))] - start] = True
        return start + int(taken.argmin())


class StringVocabulary(Vocabulary):
    @classmethod
    def of(cls, keys: Iterable[str]) -> "StringVocabulary":
        return cls(np.fromiter(keys, object))

    @cached_property
    def _search(self) -> dict[str, int]:
        return dict(zip(self.keys.tolist(), count(1)))

    def extended(self, fresh: Vocabulary, max_size: int | None) -> Vocabulary:
        """Booleans that were fitted as plain strings, by an earlier release, gain their other spellings here."""
        is_plain = type(self) is StringVocabulary and isinstance(fresh, BooleanVocabulary)
        if is_plain and (not len(self) or are_booleans(self.keys)):
            return BooleanVocabulary(self.keys).extended(fresh, max_size)
        return super().extended(fresh, max_size)

    def indices(self, values: NDArray[Any]) -> Indices:
        return np.fromiter(map(self._search.get, values.tolist(), repeat(0)), np.int64, len(values))

    def absent_key(self) -> str:
        key = ""
        while key in self._search:
            key += "?"
        return key


class BooleanVocabulary(StringVocabulary):
    """Of a column of booleans. A key such as `t` shares its index with `true`, `TRUE` and its other spellings."""

    @cached_property
    def _search(self) -> dict[str, int]:
        own = dict(zip(self.keys.tolist(), count(1)))
        return {alias: own[key] for alias, key in boolean_aliases(own).items()} | own

    def pairs(self) -> tuple[NDArray[Any], Indices]:
        return np.fromiter(self._search, object), np.fromiter(self._search.values(), np.int64)
