"""Vocabulary files: which row each key has."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from rawmodel.errors import SpecError
from rawmodel.vocabulary import IdVocabulary, StringVocabulary
from rawserve.signature.elements import INT64_MAX, INT64_MIN, UINT64_MAX, read_id, read_string
from rawserve.signature.errors import InputError, show

_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,19}")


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


class _Object(list[tuple[str, Any]]):
    """A JSON object's entries, with the repeated keys that a dict would drop."""


def read_remap(path: Path, kind: str | None, unknown_row: int, padding_row: int) -> Remap:
    """`kind` is ids, strings or None, which infers it."""
    if path.suffix.lower() not in (".txt", ".json"):
        raise SpecError(f"{path}: a vocabulary is a .txt file with one key a line, or a .json list or object")
    try:
        text = path.read_text("utf-8-sig")
    except OSError as error:
        raise SpecError(f"the vocabulary {path} cannot be read ({error.strerror})") from None
    except ValueError:
        raise SpecError(f"the vocabulary {path} is not UTF-8 text; save it so") from None
    lines = path.suffix.lower() == ".txt"
    entries = _lines(text) if lines else _json_entries(path, text)
    if not entries:
        raise SpecError(f"{path} holds no keys")
    if kind is None:
        kind = "ids" if all(_is_id(key.strip() if lines else key) for key, _ in entries) else "strings"
    rows: dict[Any, int] = {}
    place = "line" if lines else "entry"
    for number, (written, row) in enumerate(entries, 1):
        try:
            key = _read_key(written, kind, lines)
            if type(row) is not int or not 0 <= row < INT64_MAX:
                raise InputError(f"{show(written)} has the row {show(row)}; map each key to an integer from 0 up")
            if key in rows:
                twin = " (an id from 2^63 on is its signed twin)" if kind == "ids" and key < 0 else ""
                raise InputError(f"{show(written)} repeats the key of {place} {list(rows).index(key) + 1}{twin}")
        except InputError as error:
            raise SpecError(f"{path}, {place} {number}: {error.cause}") from None
        rows[key] = row
    known = IdVocabulary(np.fromiter(rows, np.int64)) if kind == "ids" else StringVocabulary.of(rows)
    return Remap(path, rows, known.absent_key(), unknown_row, padding_row)


def _lines(text: str) -> list[tuple[Any, Any]]:
    lines = text.split("\n")  # `splitlines` would also cut at U+0085 and others, and shift every later row.
    while lines and not lines[-1].strip(" \t"):
        lines.pop()
    return [(line, row) for row, line in enumerate(lines, 1)]


def _json_entries(path: Path, text: str) -> list[tuple[Any, Any]]:
    try:
        parsed = json.loads(text, object_pairs_hook=_Object)
    except (ValueError, RecursionError) as error:
        raise SpecError(f"{path} is not JSON ({error})") from None
    if not isinstance(parsed, list):
        raise SpecError(f"{path} must hold a list of keys, or an object of key to row")
    return parsed if isinstance(parsed, _Object) else [(key, row) for row, key in enumerate(parsed, 1)]


def _is_id(key: Any) -> bool:
    return type(key) in (int, str) and bool(_INTEGER.fullmatch(str(key))) and INT64_MIN <= int(key) <= UINT64_MAX


def _read_key(written: Any, kind: str, is_line: bool) -> Any:
    if is_line and not written.strip(" \t"):
        raise InputError("is blank, and may or may not take a row; remove it, or use a .json vocabulary")
    if kind == "ids":
        return int(read_id(written.strip() if is_line else written))
    if is_line and (written != written.strip(" ") or "\t" in written):
        raise InputError(
            f"{show(written)} has a tab, or a space at an end; write the key alone, or use a .json vocabulary"
        )
    return read_string(written)
