"""Reads a vocabulary that the user brings: a text file with one key a line, a JSON file, or Python values."""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

from rawmodel.errors import SpecError
from rawmodel.readers.values import read_values
from rawserve._core import Columns
from rawserve.signature.elements import INT64_MAX, INT64_MIN, UINT64_MAX
from rawserve.signature.errors import InputError, show

_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,19}")


class _JsonObject(list[tuple[str, Any]]):
    """A JSON object's entries, with the repeated keys that a dict would drop."""


@dataclass(frozen=True)
class VocabularyReader:
    """Checks a vocabulary's keys, and gives the table row of each. Listed keys take the rows from 1 up.

    `entries` pairs each key, as it was written, with its row. `strict` refuses lines that another program may have
    read differently, for a table that was trained elsewhere.
    """

    entries: list[tuple[Any, Any]]
    origin: str
    unit: Literal["line", "entry", "index"]
    strict: bool = False
    is_list: bool = False

    @classmethod
    def from_values(cls, keys: Iterable[Any]) -> Self:
        return cls(_numbered(keys), "vocabulary", "index", is_list=True)

    @classmethod
    def from_lines(cls, path: str | Path, strict: bool = False) -> Self:
        # `splitlines` would also cut at U+0085 and others, and shift every later row.
        lines = _read_text(path).split("\n")
        while lines and not (lines[-1].strip(" \t") if strict else lines[-1]):
            lines.pop()
        return cls(_numbered(lines), str(path), "line", strict, is_list=True)

    @classmethod
    def from_json(cls, path: str | Path) -> Self:
        """From a list of keys, or an object of key to row."""
        text = _read_text(path)
        try:
            parsed = json.loads(text, object_pairs_hook=_JsonObject)
        except (ValueError, RecursionError) as error:
            raise SpecError(f"{path} is not JSON ({error})") from None
        if not isinstance(parsed, list):
            raise SpecError(f"{path} must hold a list of keys, or an object of key to row")
        is_list = not isinstance(parsed, _JsonObject)
        return cls(_numbered(parsed) if is_list else parsed, str(path), "entry", is_list=is_list)

    def holds_ids(self) -> bool:
        """Whether every key is a 64-bit integer in its plain spelling. `007` is a string."""
        return all(_is_id(key.strip() if self.unit == "line" else key) for key, _ in self.entries)

    def rows(self, strings: bool) -> dict[Any, int]:
        """The row of each key, in the order in which they were written."""
        if not self.entries:
            raise SpecError(f"{self.origin} holds no keys")
        rows: dict[Any, int] = {}
        keys = None
        with suppress(InputError):  # The loop finds the first entry at fault.
            keys = self._read_keys(self.entries, strings).present(0).tolist()
        for index, (written, row) in enumerate(self.entries):
            try:
                key = keys[index] if keys else self._read_keys([(written, row)], strings).present(0).item()
                if type(row) is not int or not 0 <= row < INT64_MAX:
                    raise InputError(f"{show(written)} has the row {show(row)}; map each key to an integer from 0 up")
                if key in rows:
                    twin = " (an id from 2^63 on is its signed twin)" if isinstance(key, int) and key < 0 else ""
                    raise InputError(
                        f"{show(written)} repeats the key of {self._place(list(rows).index(key))}{twin}, "
                        f"so the vocabulary lists {show(key)} more than once"
                    )
            except InputError as error:
                file = "" if self.unit == "index" else f"{self.origin}, "
                raise SpecError(f"{file}{self._place(index)}: {error.cause}") from None
            rows[key] = row
        return rows

    def id_spelling(self) -> tuple[bool, bool]:
        """What `Columns.spelling` says of the keys, which `rows` has found to be ids."""
        return self._read_keys(self.entries, strings=False).spelling(0)

    def _place(self, index: int) -> str:
        return f"{self.origin}[{index}]" if self.unit == "index" else f"{self.unit} {index + 1}"

    def _read_keys(self, entries: list[tuple[Any, Any]], strings: bool) -> Columns:
        keys = [written for written, _ in entries]
        if self.strict:
            for key in keys:
                _refuse_unclear_line(key, strings)
        if self.unit == "line":
            if "" in keys:
                raise InputError("is empty; write one key a line")
            keys = keys if strings else list(map(str.strip, keys))
        return read_values(keys, "string" if strings else "int64")


def _read_text(path: str | Path) -> str:
    try:
        return Path(path).read_text("utf-8-sig")
    except OSError as error:
        raise SpecError(f"the vocabulary {path} cannot be read ({error.strerror})") from None
    except ValueError:
        raise SpecError(f"the vocabulary {path} is not UTF-8 text; save it so") from None


def _numbered(keys: Iterable[Any]) -> list[tuple[Any, Any]]:
    return [(key, row) for row, key in enumerate(keys, 1)]


def _is_id(key: Any) -> bool:
    return type(key) in (int, str) and bool(_INTEGER.fullmatch(str(key))) and INT64_MIN <= int(key) <= UINT64_MAX


def _refuse_unclear_line(line: str, strings: bool) -> None:
    if not line.strip(" \t"):
        raise InputError("is blank, and may or may not take a row; remove it, or use a .json vocabulary")
    if strings and (line != line.strip(" ") or "\t" in line):
        raise InputError(
            f"{show(line)} has a tab, or a space at an end; write the key alone, or use a .json vocabulary"
        )
