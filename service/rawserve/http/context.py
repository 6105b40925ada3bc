"""What all the connections of a process share."""

import math
from email.utils import formatdate
from typing import Any

from uvicorn.server import ServerState

from rawserve.api.paths import HEALTH_PATHS, prediction_route
from rawserve.http.limiter import ConnectionLimiter
from rawserve.http.scheduler import FairScheduler
from rawserve.http.throttle import RejectionThrottle
from rawserve.serving.service import Service

# Every other queue is a model's name, which has no slash.
_HEALTH, _METRICS, _OTHER = "/health", "/metrics", "/other"
PROBE_QUEUES = (_HEALTH, _METRICS)
_QUEUES = {"/metrics": _METRICS, **dict.fromkeys(HEALTH_PATHS, _HEALTH)}


class HttpContext(ServerState):
    """uvicorn's shared state, with the service and our limits.

    `clock` counts only the seconds in which the loop could read, so no client is blamed for a loop that was held.
    Once the port has closed, at `stopped_at` on that clock, clients get only a moment. `is_direct` if the app is ours
    alone, so that predictions may skip it. Otherwise it gets no request but a liveness probe until `is_app_ready`.
    """

    connections: set[Any]

    def __init__(self, service: Service) -> None:
        super().__init__()
        self.service, self.settings = service, service.settings
        self.is_direct = self.is_app_ready = service.settings.setup is None
        self.limiter: ConnectionLimiter[Any] = ConnectionLimiter(service.settings.max_connections)
        self.scheduler = FairScheduler()
        self.throttle = RejectionThrottle()
        self.clock, self.stopped_at = 0.0, math.inf
        self.tick(0)

    def tick(self, seconds: float) -> None:
        self.clock += seconds
        self.date = formatdate(usegmt=True).encode()

    def open_app(self) -> None:
        self.is_app_ready = True

    def stop(self) -> None:
        self.stopped_at = min(self.stopped_at, self.clock)

    def queue_of(self, path: str) -> str:
        """Whom a request takes turns with, and shares a budget with."""
        if queue := _QUEUES.get(path):
            return queue
        route = prediction_route(path)
        return (route and self.service.registry.name_of(route)) or _OTHER
