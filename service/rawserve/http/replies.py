"""A reply as plain data, and the reply to an error."""

from typing import NamedTuple

import msgspec

from rawserve.http.errors import (
    HeadersTooLargeError,
    TargetTooLongError,
    UnknownEncodingError,
    UnknownTransferError,
    UnknownVersionError,
)
from rawserve.protocols.json_replies import JSON
from rawserve.serving.jobs import Headers
from rawserve.serving.statuses import status_of

_OWN_STATUSES: dict[type[Exception], int] = {
    TargetTooLongError: 414,
    HeadersTooLargeError: 431,
    UnknownEncodingError: 415,
    UnknownTransferError: 501,
    UnknownVersionError: 505,
}
_HEADERS = {
    401: (*JSON, (b"www-authenticate", b"Bearer")),
    415: (*JSON, (b"accept-encoding", b"gzip, deflate")),
    503: (*JSON, (b"retry-after", b"1")),
}


class Reply(NamedTuple):
    status: int
    headers: Headers
    body: bytes


def json_reply(content: object, status: int = 200, headers: Headers = JSON) -> Reply:
    return Reply(status, headers, msgspec.json.encode(content))


def error_reply(error: Exception) -> Reply:
    status, message = status_of(error)
    status = _OWN_STATUSES.get(type(error), status)
    return json_reply({"error": message}, status, _HEADERS.get(status, JSON))
