"""Replies in JSON, and the reply to an error."""

from typing import NamedTuple

import msgspec
from starlette.responses import Response

from rawserve.protocols.json_replies import JSON
from rawserve.serving.errors import message_of, status_of
from rawserve.serving.jobs import Body, Headers

_HEADERS = {
    401: (*JSON, (b"www-authenticate", b"Bearer")),
    415: (*JSON, (b"accept-encoding", b"gzip, deflate")),
    503: (*JSON, (b"retry-after", b"1")),
}


class Reply(NamedTuple):
    status: int
    headers: Headers
    body: Body

    def as_response(self) -> Response:
        return Response(bytes(self.body), self.status, {name.decode(): value.decode() for name, value in self.headers})


def error_reply(error: Exception) -> Reply:
    status = status_of(error)
    return Reply(status, _HEADERS.get(status, JSON), msgspec.json.encode({"error": message_of(error)}))


def json_response(content: object, status: int = 200) -> Response:
    return Reply(status, JSON, msgspec.json.encode(content)).as_response()
