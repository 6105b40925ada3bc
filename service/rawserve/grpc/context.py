"""What every gRPC method shares: its metadata, reading its message, and ending it with a status."""

import asyncio
from time import monotonic
from typing import Any

import grpc

from rawserve.serving.errors import SlowClientError, log_if_unexpected, message_of, status_of
from rawserve.serving.jobs import AUTHORIZATION, REQUEST_ID, ROUTING_KEY, RequestHeaders, request_id_of
from rawserve.serving.observers.access_log import log_request

Context = Any
"""A `grpc.aio.ServicerContext`."""

_CODES = {
    400: grpc.StatusCode.INVALID_ARGUMENT,
    401: grpc.StatusCode.UNAUTHENTICATED,
    404: grpc.StatusCode.NOT_FOUND,
    408: grpc.StatusCode.DEADLINE_EXCEEDED,
    413: grpc.StatusCode.RESOURCE_EXHAUSTED,
    500: grpc.StatusCode.INTERNAL,
    503: grpc.StatusCode.UNAVAILABLE,
    504: grpc.StatusCode.DEADLINE_EXCEEDED,
}
_KEPT_METADATA = {name.decode(): name for name in (AUTHORIZATION, REQUEST_ID, ROUTING_KEY)}
_MOST_MESSAGE_BYTES = 2000
"""A status travels in a header, where a byte may take three, and clients refuse headers of over 8 KB."""


def headers_of(context: Context) -> RequestHeaders:
    return {
        _KEPT_METADATA[name]: value.encode() for name, value in context.invocation_metadata() if name in _KEPT_METADATA
    }


async def read_message(context: Context, most_s: float) -> bytes | None:
    """None if there is no further one, or if grpcio has refused it for its size."""
    try:
        async with asyncio.timeout(most_s):
            body = await context.read()
    except TimeoutError:
        raise SlowClientError(f"no whole message after {most_s:g} s") from None
    return body if isinstance(body, bytes) else None


def set_refusal(context: Context, error: Exception) -> int:
    """Returns the HTTP status that it counts as."""
    log_if_unexpected(error)
    status, message = status_of(error), message_of(error)
    context.set_code(_CODES[status])
    context.set_details(message.encode()[:_MOST_MESSAGE_BYTES].decode(errors="ignore"))
    return status


def finish(context: Context, headers: RequestHeaders, status: int, began: float, logged_path: str | None) -> None:
    if request_id := request_id_of(headers):
        context.set_trailing_metadata(((REQUEST_ID.decode(), request_id.decode()),))
    if logged_path is not None:
        log_request("POST", logged_path, status, monotonic() - began, request_id)
