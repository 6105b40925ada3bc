"""The items of one JSON array, in memory that follows the largest item."""

import json
import re
from collections.abc import Iterator

from rawserve.signature.errors import InputError

_BLOCK_CHARS = 65_536
_LONGEST_TOKEN = len("-Infinity")
_NOT_SPACE = re.compile(r"[^ \t\r\n]")


class JsonArray:
    """Iterate for the array's items.

    `pieces` is the text, cut anywhere.
    """

    def __init__(self, pieces: Iterator[str], origin: str) -> None:
        self._pieces, self._origin = pieces, origin
        self._decode = json.JSONDecoder().raw_decode
        self._text, self._at, self._line = "", 0, 1

    def __iter__(self) -> Iterator[object]:
        self._take("[")
        if self._peek() == "]":
            self._at += 1
        else:
            yield self._item()
            while self._take(",]") == ",":
                yield self._item()
        if self._peek():
            raise self._error("a second value follows the array", self._at)

    def _item(self) -> object:
        self._peek()
        while True:
            try:
                value, self._at = self._decode(self._text, self._at)
                return value
            except json.JSONDecodeError as error:
                cut = error.pos >= len(self._text) - _LONGEST_TOKEN or error.msg.startswith("Unterminated")
                if not (cut and self._extend()):
                    raise self._error(error.msg, error.pos) from None
            except (ValueError, RecursionError):
                raise self._error("a number is too long, or the nesting too deep", self._at) from None

    def _take(self, marks: str) -> str:
        mark = self._peek()
        if not mark or mark not in marks:
            raise self._error(f"expected {' or '.join(marks)}" if mark else "the file ends inside the array", self._at)
        self._at += 1
        return mark

    def _peek(self) -> str:
        """Move to the next mark and return it, or nothing at the end."""
        while not (match := _NOT_SPACE.search(self._text, self._at)):
            self._at = len(self._text)
            if not self._extend():
                return ""
        self._at = match.start()
        return match[0]

    def _extend(self) -> bool:
        """Reads more of the file. The unread text at least doubles, so a long item is parsed only a few times."""
        more, needed = [], max(_BLOCK_CHARS, len(self._text) - self._at)
        while needed > 0 and (piece := next(self._pieces, None)) is not None:
            more.append(piece)
            needed -= len(piece)
        if more:
            self._line += self._text.count("\n", 0, self._at)
            self._text, self._at = self._text[self._at :] + "".join(more), 0
        return bool(more)

    def _error(self, cause: str, at: int) -> InputError:
        line = self._line + self._text.count("\n", 0, at)
        return InputError(f"not valid JSON: {cause}; write one array of objects", f"{self._origin}, line {line}")
