"""What all the connections of a process share: the limits, the date and the access log."""

import logging
import math
from dataclasses import dataclass, field
from email.utils import formatdate

from rawserve.http.backoff import Backoff
from rawserve.http.errors import HeadersTooLargeError
from rawserve.serving.admission import Admission
from rawserve.serving.errors import UnavailableError

access_log = logging.getLogger("rawserve.access")


@dataclass(frozen=True, slots=True)
class ConnectionLimits:
    """How much a client may make a connection hold, and for how long. Each field is named after its flag."""

    max_header_bytes: int
    max_connections: int
    header_timeout_s: float
    body_timeout_s: float
    idle_timeout_s: float

    def too_many(self) -> Exception:
        return UnavailableError(f"{self.max_connections} connections are open (--max-connections); retry later")

    def headers_too_large(self) -> Exception:
        return HeadersTooLargeError(f"the headers are over {self.max_header_bytes} bytes (--max-header-bytes)")


@dataclass(slots=True)
class HttpContext:
    """The state that every connection reads. Once the port has closed, at `stopped_at`, clients get only a moment."""

    admission: Admission
    limits: ConnectionLimits
    logs_access: bool
    stopped_at: float = math.inf
    backoff: Backoff = field(default_factory=Backoff)
    date_header: bytes = field(default=b"", init=False)

    def tick(self) -> None:
        self.date_header = f"date: {formatdate(usegmt=True)}\r\n".encode()


def log_reply(method: bytes, path: bytes, status: int, seconds: float, request_id: bytes | None) -> None:
    """The query and the body are left out, because they may hold feature values."""
    fields = {
        "method": method.decode(),
        "path": path[:256].decode(errors="backslashreplace"),
        "status": status,
        "duration_ms": round(seconds * 1000, 3),
        "request_id": request_id and request_id.decode(),
    }
    access_log.info("request", extra={"fields": fields})
