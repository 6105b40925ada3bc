"""Compressed request bodies."""

import zlib

from rawserve._core import LARGE_BYTES
from rawserve.serving.errors import UnknownEncodingError
from rawserve.signature.errors import InputError, LimitError, show
from rawserve.signature.limits import over_limit

CONTENT_ENCODING = b"content-encoding"
_GZIP_OR_ZLIB = zlib.MAX_WBITS | 32
_STEP_BYTES = 2**16
"""zlib copies what follows a member, so it is given only so much at a time."""
_MOST_MEMBERS, _MOST_SMALL_MEMBERS = 20_000, 100


def decompress(body: bytes, encoding: bytes, max_body_bytes: int, most_members: int = _MOST_MEMBERS) -> bytes:
    """Never builds more than the limit, however far the body would expand. A gzip body may have several members."""
    name = encoding.lower().decode("latin-1")
    if name in ("", "identity"):
        return body
    if name not in ("gzip", "x-gzip", "deflate"):
        raise UnknownEncodingError(f"Content-Encoding {show(name)} is not supported; use gzip or deflate")
    inflater, pieces, size, members = zlib.decompressobj(_GZIP_OR_ZLIB), [], 0, 1
    for start in range(0, len(body), _STEP_BYTES):
        packed = body[start : start + _STEP_BYTES]
        while packed:
            if inflater.eof:
                if (members := members + 1) > most_members:
                    raise LimitError(f"the body has over {most_members} {name} members; compress it as one")
                inflater = zlib.decompressobj(_GZIP_OR_ZLIB)
            try:
                pieces.append(inflater.decompress(packed, max_body_bytes + 1 - size))
            except zlib.error as error:
                raise InputError(f"the body is not valid {name} ({error})") from None
            if (size := size + len(pieces[-1])) > max_body_bytes:
                raise over_limit(f"the body decompresses to at least {size} bytes", max_body_bytes, "max_body_bytes")
            packed = inflater.unused_data
    if not inflater.eof:
        raise InputError(f"the body is not one whole {name} stream")
    return b"".join(pieces)


def decompress_if_small(body: bytes, encoding: bytes, max_body_bytes: int) -> bytes | None:
    """None, if it is more work than the event loop should do, or is past the limit."""
    try:
        return decompress(body, encoding, min(LARGE_BYTES, max_body_bytes), _MOST_SMALL_MEMBERS)
    except LimitError:
        return None
