"""The row that each raw value has in a table of the wrapped graph."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from rawmodel.errors import SpecError
from rawmodel.features.vocabulary import IdVocabulary, StringVocabulary
from rawmodel.features.vocabulary_reader import VocabularyReader


@dataclass(frozen=True)
class Remap:
    """Several keys may share a row. `absent` is a value that is not a key."""

    path: Path
    rows: dict[Any, int]
    absent: Any
    unknown_row: int
    padding_row: int

    @property
    def strings(self) -> bool:
        return isinstance(self.absent, str)

    def row(self, value: Any) -> int:
        return self.rows.get(value, self.unknown_row)

    def last_key(self) -> Any:
        return max(self.rows, key=self.rows.__getitem__)


def read_remap(path: Path, kind: str | None, unknown_row: int, padding_row: int) -> Remap:
    """`kind` is ids, strings or None, which infers it."""
    if path.suffix.lower() not in (".txt", ".json"):
        raise SpecError(f"{path}: a vocabulary is a .txt file with one key a line, or a .json list or object")
    is_text = path.suffix.lower() == ".txt"
    reader = VocabularyReader.from_lines(path, strict=True) if is_text else VocabularyReader.from_json(path)
    if kind == "ids" or (kind is None and reader.holds_ids()):
        ids = reader.rows(strings=False)
        return Remap(path, ids, IdVocabulary(np.fromiter(ids, np.int64)).absent_key(), unknown_row, padding_row)
    strings = reader.rows(strings=True)
    return Remap(path, strings, StringVocabulary.of(strings).absent_key(), unknown_row, padding_row)
