"""What a wire protocol supplies to the request path."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from rawserve.api.replies import Reply
from rawserve.artifact.predictions import Arrays
from rawserve.serving.registry import Served
from rawserve.signature.batch import Row

RequestHeaders = Mapping[bytes, bytes]
"""Names are in lower case."""


class Call(NamedTuple):
    """A request's clean rows, and how to word their answers."""

    rows: list[Row]
    encode: Callable[[Served, Arrays], Reply]


Protocol = Callable[[Served, bytes, RequestHeaders], Call]
"""Reads a body for one model version, or raises `InputError`."""
