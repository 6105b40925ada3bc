"""The vocabulary of a model that was trained elsewhere, from a file or from the object that held it."""

import os
from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rawmodel.errors import SpecError
from rawmodel.features.vocabulary import IdVocabulary, StringVocabulary
from rawmodel.features.vocabulary_reader import VocabularyReader


@dataclass(frozen=True, eq=False)
class KeyRows:
    """Each key's row. A list's keys count from 0 here, and the spec's `first_row` is added to that.

    `gap` is the key that stands for a missing value, where the encoder had learnt one.
    """

    rows: dict[Any, int]
    is_list: bool
    origin: str
    gap: Any = None

    @cached_property
    def keys(self) -> NDArray[Any]:
        return np.fromiter(self.rows, object if isinstance(next(iter(self.rows)), str) else np.int64)

    @cached_property
    def absent_key(self) -> Any:
        return (StringVocabulary if self.keys.dtype == object else IdVocabulary)(self.keys).absent_key()

    @cached_property
    def last_key(self) -> Any:
        return max(self.rows, key=self.rows.__getitem__)

    def key_at(self, row: float) -> Any:
        return next((key for key, own in self.rows.items() if own == row), None)


def read_key_rows(given: Any, strings: bool) -> KeyRows:
    if isinstance(given, KeyRows):
        return given
    if isinstance(given, str | os.PathLike):
        return key_rows(open_vocabulary(Path(given)), strings)
    if isinstance(given, Mapping):
        return key_rows(
            VocabularyReader([(key, _row(row)) for key, row in given.items()], "vocabulary", "entry"), strings
        )
    keys = _listed_keys(given)
    # scikit-learn's encoders list a missing value last.
    if len(keys) < 2 or not (keys[-1] is None or keys[-1] != keys[-1]):
        return key_rows(VocabularyReader.from_values(keys), strings)
    known = key_rows(VocabularyReader.from_values(keys[:-1]), strings)
    return KeyRows(known.rows | {known.absent_key: len(known.rows)}, True, known.origin, gap=known.absent_key)


def open_vocabulary(path: Path) -> VocabularyReader:
    if path.suffix.lower() not in (".txt", ".json"):
        raise SpecError(f"{path}: a vocabulary is a .txt file with one key a line, or a .json list or object")
    is_text = path.suffix.lower() == ".txt"
    return VocabularyReader.from_lines(path, strict=True) if is_text else VocabularyReader.from_json(path)


def key_rows(reader: VocabularyReader, strings: bool) -> KeyRows:
    rows = reader.rows(strings)
    return KeyRows(
        {key: row - 1 for key, row in rows.items()} if reader.is_list else rows, reader.is_list, reader.origin
    )


def _row(given: Any) -> Any:
    """A spec file's values are text."""
    is_spelt = isinstance(given, str) and given.isdecimal() and len(given) < 19
    return int(given) if is_spelt or isinstance(given, np.integer) else given


def _listed_keys(given: Any) -> list[Any]:
    """Of a `LabelEncoder`, of pandas' categories in any of their forms, or of a list. Neither library is imported."""
    for attribute in ("classes_", "cat", "categories"):
        given = getattr(given, attribute, given)
    if isinstance(given, Set | bytes) or not isinstance(given, Iterable) or hasattr(given, "iloc"):
        raise SpecError(
            f"vocabulary is a {type(given).__name__}; give a file, a list in the rows' order, a mapping of key to row, "
            "a fitted LabelEncoder or pandas' categories"
        )
    return list(given.tolist() if hasattr(given, "tolist") else given)
