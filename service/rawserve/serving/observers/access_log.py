"""A line for each request, if it is asked for."""

import logging

_log = logging.getLogger("rawserve.access")


def log_request(method: str, path: str, status: int, seconds: float, request_id: bytes | None) -> None:
    """The query and the body are left out, because they may hold feature values."""
    fields = {
        "method": method,
        "path": path,
        "status": status,
        "duration_ms": round(seconds * 1000, 3),
        "request_id": request_id and request_id.decode(),
    }
    _log.info("request", extra={"fields": fields})
