"""Refusals that only HTTP knows of."""

from rawserve.signature.errors import InputError, LimitError


class UnknownEncodingError(InputError):
    """A `Content-Encoding` that the service cannot read."""


class HeadersTooLargeError(LimitError):
    """More header bytes than the limit."""


class SlowClientError(LimitError):
    """A request that did not arrive in time."""
