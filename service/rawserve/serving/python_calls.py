"""The protocols of `Service.answer` and `Service.retrieve`: Python values in, and a dict out."""

from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from rawserve._core import Columns
from rawserve.artifact.explanations import Explanation
from rawserve.artifact.parameters import read_parameters
from rawserve.artifact.predictions import Arrays
from rawserve.artifact.python_rows import Request, Row, Rows, request_json
from rawserve.serving.admission.reply_size import JSON_VALUE_BYTES
from rawserve.serving.jobs import Answer, Headers, RequestHeaders, ResponseEncoder, WantedRows
from rawserve.serving.versions import ModelVersion


class PythonDecoder:
    """Reads a call's rows. A shadow and the prediction log get them as JSON, since the caller may change them later."""

    def __init__(self, served: ModelVersion) -> None:
        self._served = served

    def read(
        self, rows: Rows, context: Row | None, parameters: dict[str, Any], as_json: bool
    ) -> tuple[Columns, ResponseEncoder, bytes]:
        served, rows = self._served, list(rows) if isinstance(rows, Iterator) else rows
        request = served.model.read(served.reader, rows, context, parameters)
        body = request_json(served.model.signature, rows, context, request.parameters.keep) if as_json else b""
        return request.columns, _DictEncoder(served, request), body

    def decode(self, body: bytes, headers: RequestHeaders) -> tuple[Columns, ResponseEncoder]:
        served = self._served
        columns, _, asked, _ = served.reader.read_json(body, False, self._read_parameters)
        return columns, _DictEncoder(served, Request(columns, asked, None))

    def sent_rows(self, body: bytes, headers: RequestHeaders, wanted: WantedRows) -> list[bytes] | None:
        return self._served.reader.sent_rows(body, False, wanted)

    def _read_parameters(self, sent: object) -> object:
        return read_parameters(sent, self._served.model.manifest.outputs)


class RetrievalDecoder(PythonDecoder):
    """Only the prediction log reads through it. A shadow would score just the best items, and so seem to score high."""

    is_shadowed = False


def with_keys(no_rows: bytes, key: str, items: list[Any]) -> bytes:
    """The JSON of a request that has a context and no rows, with a row for each of these items."""
    envelope = msgspec.json.decode(no_rows, type=dict[str, msgspec.Raw])
    return msgspec.json.encode({**envelope, "instances": [{key: item} for item in items]})


class _DictEncoder:
    headers: Headers = ()
    value_bytes, echoed_bytes, request_id = JSON_VALUE_BYTES, 0, None

    def __init__(self, served: ModelVersion, request: Request) -> None:
        self._served, self._request = served, request
        self.explanations: dict[int, Explanation] | None = {} if request.parameters.explain else None

    def encode(self, arrays: Arrays, counts: Sequence[int]) -> list[Answer]:
        served = self._served
        reply = self._request.reply(served.model.manifest.outputs, arrays, self.explanations)
        return [{**reply, "model": served.name, "version": served.version}]
