"""What all the connections of a process share: the limits, the choice of lane and the access log."""

import logging
import math
from dataclasses import dataclass, field
from email.utils import formatdate
from functools import lru_cache
from time import monotonic
from urllib.parse import unquote

from starlette.routing import compile_path

from rawserve.api.exchange import Gate
from rawserve.api.protocol import Protocol
from rawserve.api.routes import PREDICT_ROUTES
from rawserve.api.wire import Request

access_log = logging.getLogger("rawserve.access")

HEALTH_PATHS = ("/", "/healthz", "/readyz", "/v2/health/live", "/v2/health/ready")
_PATTERNS = [(compile_path(path)[0], protocol) for path, protocol in PREDICT_ROUTES.items()]


@dataclass(frozen=True, slots=True)
class ConnectionLimits:
    """Each field is named after its flag."""

    max_header_bytes: int
    max_connections: int
    header_timeout_s: float
    body_timeout_s: float
    idle_timeout_s: float


@dataclass(slots=True)
class Front:
    """`stopped_at` is when the port closed, after which slow and idle clients get only a moment more."""

    gate: Gate
    limits: ConnectionLimits
    fast_lane: bool
    logs_access: bool
    stopped_at: float = math.inf
    date_header: bytes = field(default=b"", init=False)

    def tick(self) -> None:
        self.date_header = f"date: {formatdate(usegmt=True)}\r\n".encode()

    def log_reply(self, request: Request, status: int) -> None:
        """The query and the body are left out, because they may hold feature values."""
        fields = {
            "method": request.method.decode(),
            "path": request.path[:256].decode(errors="backslashreplace"),
            "status": status,
            "duration_ms": round((monotonic() - request.began) * 1000, 3),
            "request_id": request.id and request.id.decode(),
        }
        access_log.info("request", extra={"fields": fields})


@lru_cache(maxsize=64)
def find_predict_route(url: bytes) -> tuple[Protocol, str | None, str | None] | None:
    """The protocol, model name and version that FastAPI's router would find."""
    path = unquote(url.partition(b"?")[0])
    for pattern, protocol in _PATTERNS:
        if match := pattern.match(path):
            return protocol, match.groupdict().get("name"), match.groupdict().get("version")
    return None
