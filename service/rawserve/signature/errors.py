"""Errors that a caller's input causes."""

import json
import reprlib
from typing import Self

_SHOWN_CHARS = 60


class InputError(ValueError):
    """Input that the model cannot take, such as a value of the wrong type or the name of an unknown feature.

    `predict` and `answer` raise it where the service replies with status 400. It is a `ValueError`, and its message
    reads `place: cause`.

    Args:
        cause: What is wrong, followed by the remedy if there is one.
        place: Where in the request it is, such as `instances[0].clicked[1]`.

    Attributes:
        code (str): The kind of fault, such as `not_an_id`, if it is in the rows or the context. Otherwise empty.
        path (tuple[str | int, ...]): With a `code`, the place as names and indices.
        value (object): With a `code`, the value at fault, if there is one.

    Examples:
        >>> import rawserve
        >>> model = rawserve.load("models/demo/demo.onnx", device="cpu")
        >>> try:
        ...     model.predict([{"clicked": [17, 1.5]}])
        ... except rawserve.InputError as error:
        ...     print(error)
        instances[0].clicked[1]: 1.5 is not an integer id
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
