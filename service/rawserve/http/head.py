"""A request's line and headers, and what follows from them alone."""

import re
from collections.abc import Sequence

from rawserve.http.routes import find_predict_route

Fields = list[bytes | tuple[bytes, bytes]]
"""What the parser has found, as it was sent: the pieces of the URL, and each header's name and value."""

_REQUEST_ID = re.compile(rb"[\x20-\x7e]{1,256}")
_HEADER_FRAME_BYTES = len(": \r\n")


class Head:
    """What a connection knows of a request before its body.

    It leaves out `Content-Length`, so that a client's requests can share one head when only that changes. `route` is
    None unless it asks for a prediction. `request_id` is the `X-Request-ID`, if that is fit for a header and a log.
    """

    __slots__ = ("encoding", "fields", "headers", "method", "request_id", "route", "size", "url")

    def __init__(self, method: bytes = b"", fields: Sequence[bytes | tuple[bytes, bytes]] = ()) -> None:
        url, size = b"", 0
        headers: dict[bytes, bytes] = {}
        for field in fields:
            if isinstance(field, bytes):
                url += field
            else:
                name, value = field
                headers[name.lower()] = value.rstrip()
                size += len(name) + len(value) + _HEADER_FRAME_BYTES
        self.method, self.fields = method, list(fields)
        self.url, self.headers, self.size = url, headers, len(url) + size
        self.route = find_predict_route(url) if method == b"POST" else None
        self.encoding = headers.get(b"content-encoding", b"")
        request_id = headers.get(b"x-request-id")
        self.request_id = request_id if request_id and _REQUEST_ID.fullmatch(request_id) else None

    @property
    def path(self) -> bytes:
        return self.url.partition(b"?")[0]

    def without_upgrade(self, length: bytes) -> bytes:
        """The head as a client would send it that made no offer to upgrade. `length` is empty if it announced none."""
        headers = self.headers | {b"content-length": length} if length else self.headers
        lines = [b"%b: %b\r\n" % header for header in headers.items() if header[0] != b"upgrade"]
        return b"%b %b HTTP/1.1\r\n%b\r\n" % (self.method, self.url, b"".join(lines))
