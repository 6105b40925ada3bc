"""The service's own protocol: `POST /predict`."""

from rawserve.api.protocol import Call, RequestHeaders
from rawserve.api.replies import Reply, json_reply
from rawserve.artifact.predictions import Arrays, by_column, by_row
from rawserve.serving.registry import Served


def read_call(served: Served, body: bytes, headers: RequestHeaders) -> Call:
    decoded = served.decoder.decode(body)
    return Call(decoded.rows, encode_columns if decoded.by_column else encode_rows)


def encode_rows(served: Served, arrays: Arrays) -> Reply:
    predictions = by_row(served.model.manifest.outputs, arrays)
    return json_reply({"predictions": predictions, "model": served.name, "version": served.version})


def encode_columns(served: Served, arrays: Arrays) -> Reply:
    outputs = by_column(served.model.manifest.outputs, arrays)
    return json_reply({"outputs": outputs, "model": served.name, "version": served.version})
