"""Errors that a caller's input causes."""

import json
import reprlib
from typing import Self

_SHOWN_CHARS = 60


class InputError(ValueError):
    """Input that the model cannot take. Reads as `place: cause`, and the cause ends with any remedy.

    A refusal by the core also has its `code`, the `value` at fault, and the place as a `path` of names and indices.
    """

    code = ""
    value: object = None
    path: tuple[str | int, ...] = ()

    def __init__(self, cause: str, place: str = "") -> None:
        super().__init__(cause)
        self.cause = cause
        self.place = place

    def within(self, outer: str) -> Self:
        """Put `outer` in front of the place, as the error passes out through lists and rows."""
        joint = "." if outer and self.place and not self.place.startswith("[") else ""
        self.place = outer + joint + self.place
        return self

    def __str__(self) -> str:
        return f"{self.place}: {self.cause}" if self.place else self.cause


class LimitError(InputError):
    """Input that is well formed, but larger than the service is set to take."""


def show(value: object) -> str:
    """A value as JSON spells it: short, on one line, and always encodable as UTF-8."""
    if isinstance(value, str):
        text = json.dumps(value[:_SHOWN_CHARS], ensure_ascii=False) + "..." * (len(value) > _SHOWN_CHARS)
        return text.encode(errors="backslashreplace").decode()
    if isinstance(value, int) and value.bit_length() > 128:
        return f"an integer of {value.bit_length()} bits"
    if value is None or isinstance(value, int | float):
        return json.dumps(value)
    if isinstance(value, list | tuple):
        return "a list"
    return "an object" if isinstance(value, dict) else reprlib.repr(value)
