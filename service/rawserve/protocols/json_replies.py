"""Predictions as JSON, under one key of an object, and beside them what a request's parameters ask for."""

from collections.abc import Sequence

import msgspec
import numpy as np

from rawserve._core import LARGE_BYTES, Kept, Template
from rawserve.artifact.explanations import Explanation
from rawserve.artifact.manifest import Output
from rawserve.artifact.parameters import Parameters
from rawserve.artifact.predictions import Arrays
from rawserve.serving.admission.reply_size import JSON_VALUE_BYTES
from rawserve.serving.jobs import Body, Headers

JSON: Headers = ((b"content-type", b"application/json"),)


class JsonEncoder:
    """`{"predictions": [...]}` for rows or `{"outputs": ...}` for columns, with the `more` fields after it."""

    def __init__(self, outputs: Sequence[Output], by_column: bool, **more: str) -> None:
        # Every request reads these, and Python finds an instance's attributes sooner than its class's.
        self.headers, self.value_bytes, self.echoed_bytes = JSON, JSON_VALUE_BYTES, 0
        self.explanations = self.request_id = None
        before = b'{"outputs":' if by_column else b'{"predictions":'
        named = [(output.name, output.class_names) for output in outputs]
        self.end = b"," + msgspec.json.encode(more).removeprefix(b"{") if more else b"}"
        self.unended = Template(named, by_column, before, b"")
        self._template = Template(named, by_column, before, self.end)

    def encode(self, arrays: Arrays, counts: Sequence[int]) -> list[Body]:
        return self._template.encode(arrays, counts)


class ParametersEncoder:
    """The reply to one request that has parameters: the rows that it chose, then `indices`, `kept` and `explained`."""

    headers, value_bytes, request_id = JSON, JSON_VALUE_BYTES, None

    def __init__(self, plain: JsonEncoder, parameters: Parameters, kept: Kept | None) -> None:
        self.explanations: dict[int, Explanation] | None = {} if parameters.explain else None
        self.echoed_bytes = 0 if kept is None else kept.bytes
        self._plain = plain
        self._parameters = parameters
        self._kept = kept

    def encode(self, arrays: Arrays, counts: Sequence[int]) -> list[Body]:
        kept = None if (fields := self._kept) is None else lambda rows: msgspec.Raw(fields.encode(rows))
        arrays, beside = self._parameters.select(arrays, kept, self.explanations)
        more: list[Body] = [b",", memoryview(msgspec.json.encode(beside))[1:-1]] if beside else []
        return [join_body([*self._plain.unended.encode(arrays, [len(arrays[0])]), *more, self._plain.end])]


def join_body(pieces: list[Body]) -> Body:
    """NumPy releases the GIL while it copies."""
    if sum(map(len, pieces)) < LARGE_BYTES:
        return b"".join(pieces)
    return np.concatenate([np.frombuffer(piece, np.uint8) for piece in pieces]).data
