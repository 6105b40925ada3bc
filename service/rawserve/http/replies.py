"""A reply as plain data, and the one place where errors become statuses."""

import logging
import traceback
from typing import NamedTuple

import msgspec

from rawserve.artifact.errors import ModelError, OutOfMemoryError
from rawserve.http.errors import (
    HeadersTooLargeError,
    SlowClientError,
    TargetTooLongError,
    UnknownEncodingError,
    UnknownTransferError,
    UnknownVersionError,
)
from rawserve.protocols.json_replies import JSON
from rawserve.serving.errors import DeadlineError, UnauthorisedError, UnavailableError, UnknownModelError
from rawserve.serving.jobs import Headers
from rawserve.signature.errors import InputError, LimitError

log = logging.getLogger("rawserve")

_RETRY = (*JSON, (b"retry-after", b"1"))
# The first match wins.
_STATUSES: list[tuple[type[Exception], int, Headers]] = [
    (UnavailableError, 503, _RETRY),
    (OutOfMemoryError, 503, _RETRY),
    (TargetTooLongError, 414, JSON),
    (HeadersTooLargeError, 431, JSON),
    (SlowClientError, 408, JSON),
    (LimitError, 413, JSON),
    (UnknownEncodingError, 415, (*JSON, (b"accept-encoding", b"gzip, deflate"))),
    (UnknownTransferError, 501, JSON),
    (UnknownVersionError, 505, JSON),
    (InputError, 400, JSON),
    (UnknownModelError, 404, JSON),
    (UnauthorisedError, 401, (*JSON, (b"www-authenticate", b"Bearer"))),
    (DeadlineError, 504, JSON),
    (ModelError, 500, JSON),
]


class Reply(NamedTuple):
    status: int
    headers: Headers
    body: bytes


def json_reply(content: object, status: int = 200, headers: Headers = JSON) -> Reply:
    return Reply(status, headers, msgspec.json.encode(content))


def error_reply(error: Exception) -> Reply:
    if isinstance(error, MemoryError):
        error = OutOfMemoryError()
    for kind, status, headers in _STATUSES:
        if isinstance(error, kind):
            return json_reply({"error": str(error).encode(errors="backslashreplace").decode()}, status, headers)
    # The message is left out, because it may quote a feature's value.
    log.error("internal error %s at\n%s", type(error).__name__, "".join(traceback.format_tb(error.__traceback__)))
    return json_reply({"error": f"internal error ({type(error).__name__}); the service's log has the place"}, 500)
