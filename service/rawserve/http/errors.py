"""Refusals that only HTTP knows of."""

from rawserve.signature.errors import InputError, LimitError


class UnknownEncodingError(InputError):
    """A `Content-Encoding` that the service cannot read."""


class UnknownTransferError(InputError):
    """A `Transfer-Encoding` other than `chunked`."""


class UnknownVersionError(InputError):
    """Neither HTTP/1.0 nor HTTP/1.1."""


class HeadersTooLargeError(LimitError):
    """More header bytes than the limit."""


class TargetTooLongError(LimitError):
    """A request's first line that is over the limit by itself."""
