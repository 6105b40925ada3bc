"""The one place where an error becomes a status and a message. Every transport counts under HTTP's numbers."""

import logging
import traceback

from rawserve.artifact.errors import ModelError, OutOfMemoryError
from rawserve.serving.errors import (
    DeadlineError,
    SlowClientError,
    UnauthorisedError,
    UnavailableError,
    UnknownModelError,
)
from rawserve.signature.errors import InputError, LimitError

log = logging.getLogger("rawserve")

CLIENT_LEFT = 499
# The first match wins.
_STATUSES = {
    UnavailableError: 503,
    OutOfMemoryError: 503,
    SlowClientError: 408,
    LimitError: 413,
    InputError: 400,
    UnknownModelError: 404,
    UnauthorisedError: 401,
    DeadlineError: 504,
    ModelError: 500,
}


def status_of(error: Exception) -> tuple[int, str]:
    if isinstance(error, MemoryError):
        error = OutOfMemoryError()
    for kind, status in _STATUSES.items():
        if isinstance(error, kind):
            return status, str(error).encode(errors="backslashreplace").decode()
    # The message is left out, because it may quote a feature's value.
    log.error("internal error %s at\n%s", type(error).__name__, "".join(traceback.format_tb(error.__traceback__)))
    return 500, f"internal error ({type(error).__name__}); the service's log has the place"
