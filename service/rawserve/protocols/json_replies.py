"""Predictions as JSON, under one key of an object."""

from collections.abc import Sequence

import msgspec

from rawserve._core import Template
from rawserve.artifact.manifest import Output
from rawserve.artifact.predictions import Arrays
from rawserve.serving.jobs import Body, Headers

JSON: Headers = ((b"content-type", b"application/json"),)


class JsonForm:
    """`{"predictions": [...]}` for rows or `{"outputs": ...}` for columns, with the `more` fields after it."""

    headers = JSON

    def __init__(self, outputs: Sequence[Output], by_column: bool, **more: str) -> None:
        before = b'{"outputs":' if by_column else b'{"predictions":'
        after = b"," + msgspec.json.encode(more).removeprefix(b"{") if more else b"}"
        named = [(output.name, list(map(str, output.classes))) for output in outputs]
        self._template = Template(named, by_column, before, after)

    def encode(self, arrays: Arrays, counts: Sequence[int]) -> list[Body]:
        return self._template.encode(arrays, counts)
