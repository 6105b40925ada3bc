"""A request's line and headers, and what follows from them alone."""

import re
from urllib.parse import unquote

from rawserve.api.paths import CONTENT_LENGTH, prediction_route, read_headers
from rawserve.serving.errors import ServiceError
from rawserve.serving.jobs import request_id_of
from rawserve.signature.errors import show

_HOST = re.compile(rb"[\w.~%!$&'()*+,;=:\[\]-]*")
_SCHEME_AND_HOST = re.compile(rb"https?://[^/?]*/?", re.IGNORECASE)


class HttpError(ServiceError):
    """A request that is not HTTP as we speak it."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def split_target(target: bytes) -> tuple[bytes, str, bytes]:
    """The path as sent, the path as text, and the query. A target may be a whole URL, as a client sends to a proxy."""
    if target[:1] != b"/" and (found := _SCHEME_AND_HOST.match(target)):
        target = b"/" + target[found.end() :]
    raw_path, _, query = target.partition(b"?")
    path = raw_path.decode(errors="replace")
    return raw_path, unquote(path) if "%" in path else path, query


class Head:
    """What a connection knows of a request before its body.

    `pairs` are all its headers, and `headers` those that the service reads. `route` is None unless it asks for a
    prediction. `has_all_pairs` is false if it had more headers than a connection holds.
    """

    __slots__ = (
        "has_all_pairs", "headers", "keep_alive", "method", "pairs", "path", "query", "raw_path", "request_id", "route",
        "version",
    )  # fmt: skip

    def __init__(
        self,
        method: bytes,
        target: bytes,
        version: str,
        pairs: list[tuple[bytes, bytes]],
        keep_alive: bool,
        has_all_pairs: bool,
    ) -> None:
        self.method, self.version, self.keep_alive = method, version, keep_alive
        self.pairs, self.has_all_pairs = pairs, has_all_pairs
        self.raw_path, self.path, self.query = split_target(target)
        self.headers = headers = read_headers(pairs)
        self.route = prediction_route(self.path) if method == b"POST" else None
        self.request_id = request_id_of(headers)

    @property
    def expects_continue(self) -> bool:
        return self.version == "1.1" and self.headers.get(b"expect", b"").lower() == b"100-continue"

    def body_length(self) -> int | None:
        """None for a body in chunks. Raises for a head that RFC 9112 has a server refuse."""
        if self.version not in ("1.1", "1.0"):
            raise HttpError(505, f"this service speaks HTTP/1.1, not HTTP/{self.version}")
        if self.method == b"CONNECT":
            raise HttpError(400, "this service speaks HTTP/1.1 only, and is no proxy")
        host = self.headers.get(b"host")
        if (self.version == "1.1") if host is None else not _HOST.fullmatch(host):
            raise HttpError(400, "a request needs exactly one valid Host header, such as Host: localhost")
        codings = self.headers.get(b"transfer-encoding")
        if codings is None:
            return int(self.headers.get(CONTENT_LENGTH, b"").lstrip(b"0") or 0)
        if self.version == "1.0":
            raise HttpError(400, "HTTP/1.0 has no Transfer-Encoding; send Content-Length")
        if codings.strip(b", \t").lower() != b"chunked":
            shown = show(codings.decode("latin-1"))
            raise HttpError(501, f"Transfer-Encoding {shown} is not supported; use chunked alone")
        return None


UNREADABLE = Head(b"", b"", "1.1", [], keep_alive=False, has_all_pairs=True)
"""Stands in for the head of a request that could not be parsed."""
