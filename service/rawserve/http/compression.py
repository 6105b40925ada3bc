"""Compressed request bodies."""

import zlib

from rawserve._core import LARGE_BYTES
from rawserve.http.errors import UnknownEncodingError
from rawserve.signature.errors import InputError, LimitError, show
from rawserve.signature.limits import over_limit

_GZIP_OR_ZLIB = zlib.MAX_WBITS | 32


def decompress(body: bytes, encoding: bytes, max_body_bytes: int) -> bytes:
    """Never builds more than the limit, however far the body would expand."""
    name = encoding.lower().decode("latin-1")
    if name in ("", "identity"):
        return body
    if name not in ("gzip", "x-gzip", "deflate"):
        raise UnknownEncodingError(f"Content-Encoding {show(name)} is not supported; use gzip or deflate")
    inflater = zlib.decompressobj(_GZIP_OR_ZLIB)
    try:
        plain = inflater.decompress(body, max_body_bytes + 1)
    except zlib.error as error:
        raise InputError(f"the body is not valid {name} ({error})") from None
    if len(plain) > max_body_bytes:
        raise over_limit(f"the body decompresses to at least {len(plain)} bytes", max_body_bytes, "max_body_bytes")
    if not inflater.eof or inflater.unused_data:
        raise InputError(f"the body is not one whole {name} stream")
    return plain


def decompress_if_small(body: bytes, encoding: bytes, max_body_bytes: int) -> bytes | None:
    """None, if it expands to more than the event loop should work on, or than the limit."""
    try:
        return decompress(body, encoding, min(LARGE_BYTES, max_body_bytes))
    except LimitError:
        return None
