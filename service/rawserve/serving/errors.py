"""Why a request got no prediction, and the status that says so. Every transport counts under HTTP's numbers."""

import logging
import traceback

from rawserve.artifact.errors import ModelError, OutOfMemoryError
from rawserve.signature.errors import InputError, LimitError

log = logging.getLogger("rawserve")

CLIENT_LEFT = 499


class ServiceError(Exception):
    """A request that the service refuses for another reason than its rows. `status` is the HTTP status.

    Examples:
        >>> import asyncio, rawserve
        >>> service = rawserve.create_app("models/demo/demo.onnx", device="cpu").state.service
        >>> try:
        ...     asyncio.run(service.answer({"price": 5}))  # The app has not started.
        ... except rawserve.ServiceError as error:
        ...     print(error.status)
        503
    """

    status = 500


class UnauthorisedError(ServiceError):
    """No API key, or a wrong one."""

    status = 401


class UnknownModelError(ServiceError, LookupError):
    """No such model or version."""

    status = 404


class SlowClientError(ServiceError):
    """A request that did not arrive in time."""

    status = 408


class UnknownEncodingError(ServiceError):
    """A compression that the service cannot read."""

    status = 415


class UnavailableError(ServiceError):
    """Not now: the service is loading or overloaded, and the same request may succeed later."""

    status = 503


class DeadlineError(ServiceError):
    """The request's time ran out before its answer was ready."""

    status = 504


EXPECTED_ERRORS = ServiceError, InputError, ModelError
"""Those whose message is written for a client."""


def status_of(error: Exception) -> int:
    if isinstance(error, ServiceError):
        return error.status
    if isinstance(error, InputError):
        return 413 if isinstance(error, LimitError) else 400
    return 503 if isinstance(error, OutOfMemoryError | MemoryError) else 500


def message_of(error: Exception) -> str:
    """What the client is told."""
    if isinstance(error, MemoryError):
        error = OutOfMemoryError()
    if isinstance(error, EXPECTED_ERRORS):
        return str(error).encode(errors="backslashreplace").decode()
    return f"internal error ({type(error).__name__}); the service's log has the place"


def log_if_unexpected(error: Exception) -> None:
    if not isinstance(error, (*EXPECTED_ERRORS, MemoryError)):
        log.error("internal error %s", place_of(error))


def place_of(error: BaseException) -> str:
    """Its type and traceback. The message is left out, because it may quote a feature's value."""
    return f"{type(error).__name__} at\n{''.join(traceback.format_tb(error.__traceback__))}"
