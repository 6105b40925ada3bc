"""The service's own protocol: `POST /predict`."""

from rawserve._core import Columns
from rawserve.protocols.json_replies import JsonForm
from rawserve.serving.jobs import ReplyForm, RequestHeaders
from rawserve.serving.registry import Served


class NativeDecoder:
    """Takes rows or columns of raw values, and answers in kind, with the model's name and version."""

    def __init__(self, served: Served) -> None:
        self._reader = served.reader
        names = {"model": served.name, "version": served.version}
        self._forms = [JsonForm(served.model.manifest.outputs, by_column, **names) for by_column in (False, True)]

    def decode(self, body: bytes, headers: RequestHeaders) -> tuple[Columns, ReplyForm]:
        columns, by_column = self._reader.read_json(body)
        return columns, self._forms[by_column]
