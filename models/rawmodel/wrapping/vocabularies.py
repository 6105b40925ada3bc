"""The vocabulary of a model that was trained elsewhere, from a file or from the object that held it."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rawmodel.errors import SpecError
from rawmodel.features.vocabulary import UNLIKELY_ID, IdVocabulary, StringVocabulary
from rawmodel.features.vocabulary_reader import VocabularyReader
from rawmodel.readers.booleans import MOST_VALUES, are_booleans, boolean_aliases

_UNLIKELY_STRING = "\ufffemissing"
_UNKNOWN_KEY = re.compile(r"[<\[_]+(unk|unknown|oov)[>\]_]+", re.IGNORECASE)
_PADDING_KEY = re.compile(r"[<\[_]+(pad|padding)[>\]_]+", re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class KeyRows:
    """Each key's index. A list's keys count from 0 here, and the spec's `first_row` is added to that.

    `gap` is the key that stands for a missing value, where the encoder had learnt one. `is_from_encoder` says that the
    list came from an object which itself counts from 0. `is_closed` says that the graph fails on index 0, and so has
    no place for unknown values. `aliases` are the keys that were added as other spellings of true and false.
    """

    rows: dict[Any, int]
    is_list: bool
    origin: str
    gap: Any = None
    is_from_encoder: bool = False
    is_closed: bool = False
    aliases: frozenset[str] = frozenset()

    @cached_property
    def keys(self) -> NDArray[Any]:
        return np.fromiter(self.rows, object if isinstance(next(iter(self.rows)), str) else np.int64)

    @cached_property
    def absent_key(self) -> Any:
        return _absent_from(self.keys)

    @cached_property
    def last_key(self) -> Any:
        return max(self.rows, key=self.rows.__getitem__)

    @cached_property
    def uses_zero(self) -> bool:
        """Whether 0 is a key's own index, and not one to share with unknown values.

        They may share that of a marker such as `[UNK]`, or that of `<pad>` if the vocabulary has no such marker.
        """
        key = self.key_at(0)
        if self.is_from_encoder or not isinstance(key, str):
            return key is not None
        if _PADDING_KEY.fullmatch(key):
            return any(map(_UNKNOWN_KEY.fullmatch, self.rows))
        return not _UNKNOWN_KEY.fullmatch(key)

    def key_at(self, row: float) -> Any:
        return next((key for key, own in self.rows.items() if own == row), None)


def absent_key(vocabularies: Sequence[KeyRows]) -> Any:
    """A value that none of them has."""
    first, *others = vocabularies
    return _absent_from(np.unique(np.concatenate([each.keys for each in vocabularies]))) if others else first.absent_key


def _absent_from(keys: NDArray[Any]) -> Any:
    return (StringVocabulary if keys.dtype == object else IdVocabulary)(keys).absent_key()


def read_key_rows(given: Any, strings: bool) -> KeyRows:
    if isinstance(given, KeyRows):
        return given
    if isinstance(given, str | os.PathLike):
        return key_rows(open_vocabulary(Path(given)), strings)
    if isinstance(given, Mapping):
        entries = [(key, row.item() if isinstance(row, np.integer) else row) for key, row in given.items()]
        return key_rows(VocabularyReader(entries, "vocabulary", "entry"), strings)
    held = _held_keys(given)
    keys = list(held.tolist() if hasattr(held, "tolist") else held)
    has_gap = len(keys) > 1 and (keys[-1] is None or keys[-1] != keys[-1])  # scikit-learn's encoders list it last.
    known = key_rows(VocabularyReader.from_values(keys[:-1] if has_gap else keys), strings)
    if has_gap:
        gap = _UNLIKELY_STRING if strings else UNLIKELY_ID
        known = replace(known, rows=known.rows | {gap: len(known.rows)}, gap=gap)
    return replace(known, is_from_encoder=held is not given or hasattr(given, "get_indexer"))


def open_vocabulary(path: Path) -> VocabularyReader:
    if path.suffix.lower() not in (".txt", ".json"):
        raise SpecError(f"{path}: a vocabulary is a .txt file with one key a line, or a .json list or object")
    is_text = path.suffix.lower() == ".txt"
    return VocabularyReader.from_lines(path, strict=True) if is_text else VocabularyReader.from_json(path)


def key_rows(reader: VocabularyReader, strings: bool) -> KeyRows:
    rows = {key: row - reader.is_list for key, row in reader.rows(strings).items()}
    return KeyRows(rows, reader.is_list, reader.origin)


def with_boolean_aliases(known: KeyRows) -> KeyRows:
    """If its keys are true and false, every other spelling of those gets the same index."""
    if known.aliases or len(known.rows) > MOST_VALUES:
        return known
    values = [key for key in known.rows if key != known.gap and not _is_marker(key)]
    if not are_booleans(values):
        return known
    added = {alias: known.rows[key] for alias, key in boolean_aliases(values).items() if alias not in known.rows}
    return replace(known, rows=known.rows | added, aliases=frozenset(added))


def _is_marker(key: str) -> bool:
    return bool(_UNKNOWN_KEY.fullmatch(key) or _PADDING_KEY.fullmatch(key))


def _held_keys(given: Any) -> Any:
    """The keys of a `LabelEncoder`, of pandas' categories or of a list, without importing either library."""
    if hasattr(given, "categories_"):
        raise SpecError(
            f"vocabulary is a {type(given).__name__}, which holds several columns and rules of its own for gaps; "
            "give its categories_[column], with first_row: 0"
        )
    for attribute in ("classes_", "cat", "categories"):
        given = getattr(given, attribute, given)
    if isinstance(given, Set | bytes) or not isinstance(given, Iterable) or hasattr(given, "iloc"):
        raise SpecError(
            f"vocabulary is a {type(given).__name__}; give a file, a list in the rows' order, a mapping of key to row, "
            "a fitted LabelEncoder or pandas' categories"
        )
    return given
