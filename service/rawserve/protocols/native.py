"""The service's own protocol, `POST /predict`, which TF Serving's differs from only a little."""

from collections.abc import Collection
from functools import partial
from urllib.parse import unquote

from rawserve._core import Columns
from rawserve.artifact.parameters import read_parameters
from rawserve.protocols.json_replies import JsonEncoder, ParametersEncoder
from rawserve.serving.jobs import RequestHeaders, ResponseEncoder, WantedRows
from rawserve.serving.versions import ModelVersion
from rawserve.signature.errors import InputError, show
from rawserve.signature.refusals import PARAMETER_NAMES

_IN_THE_BODY = "it goes in the body"
_MISPLACED_IN_A_QUERY = {
    **dict.fromkeys(PARAMETER_NAMES, 'it goes in the body\'s "parameters"'),
    **dict.fromkeys(("context", "parameters"), _IN_THE_BODY),
    **dict.fromkeys(("model", "model_name", "version", "model_version"), "name it in the path"),
}


class NativeDecoder:
    """Takes rows or columns of raw values, and answers in kind, with the model's name and version."""

    def __init__(self, served: ModelVersion, tensorflow: bool = False) -> None:
        outputs = served.model.manifest.outputs
        names = {} if tensorflow else {"model": served.name, "version": served.version}
        self._reader = served.reader
        self._tensorflow = tensorflow
        self._read_parameters = partial(read_parameters, outputs=outputs)
        self._row_encoder, self._column_encoder = [
            JsonEncoder(outputs, by_column, **names) for by_column in (False, True)
        ]

    def decode(self, body: bytes, headers: RequestHeaders) -> tuple[Columns, ResponseEncoder]:
        columns, by_column, parameters, kept = self._reader.read_json(body, self._tensorflow, self._read_parameters)
        encoder = self._column_encoder if by_column else self._row_encoder
        if parameters is None:
            return columns, encoder
        parameters.check_size(columns, self._reader.limits)
        return columns, ParametersEncoder(encoder, parameters, kept)

    def sent_rows(self, body: bytes, headers: RequestHeaders, wanted: WantedRows) -> list[bytes] | None:
        return self._reader.sent_rows(body, self._tensorflow, wanted)


def check_query(query: bytes, body_keys: Collection[str] = ()) -> None:
    """Nothing reads a prediction's query string. Gateways add keys of their own, so only ours are refused there.

    `body_keys` are those that this route takes at the top of its body.
    """
    for pair in query.split(b"&"):
        name = (key := unquote(pair.partition(b"=")[0])).lower()
        if remedy := _IN_THE_BODY if name in body_keys else _MISPLACED_IN_A_QUERY.get(name):
            raise InputError(f"{show(key)} is not read here; {remedy}", "the query string")
