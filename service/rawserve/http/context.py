"""What all the connections of a process share: the limits, the time, the turns, the app and the access log."""

import asyncio
import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from starlette.types import ASGIApp

from rawserve.http.asgi import ask_app
from rawserve.http.backoff import Backoff
from rawserve.http.framing import ReplyStarts
from rawserve.http.head import Head
from rawserve.http.replies import Reply
from rawserve.http.routes import HEALTH_PATHS, find_predict_route
from rawserve.http.seats import Seats
from rawserve.http.turns import Turns
from rawserve.serving.access_log import log_request
from rawserve.serving.admission import Admission

# Every other lane is a model's name, which has no slash.
_HEALTH, _METRICS, _OTHER = "/health", "/metrics", "/other"
CONTROL_LANES = (_HEALTH, _METRICS)
_LANES = {b"/metrics": _METRICS, **{path.encode(): _HEALTH for path in HEALTH_PATHS}}
_PROBES_A_TURN = 32


@dataclass(frozen=True, slots=True)
class ConnectionLimits:
    """How much a client may make a connection hold, and for how long. Each field is named after its flag."""

    max_header_bytes: int
    max_connections: int
    header_timeout_s: float
    body_timeout_s: float
    idle_timeout_s: float


class HttpContext:
    """The state that every connection reads.

    `clock` counts only the seconds in which the loop could read, so no client is blamed for a loop that was held.
    Once the port has closed, at `stopped_at` on that clock, clients get only a moment.
    """

    def __init__(self, admission: Admission, app: ASGIApp, limits: ConnectionLimits, logs_access: bool) -> None:
        self.admission = admission
        self.limits = limits
        self.logs_access = logs_access
        self.metrics = admission.registry.metrics.worker
        self.seats: Seats[Any] = Seats(limits.max_connections)
        self.turns = Turns()
        self.backoff = Backoff()
        self.clock, self.stopped_at = 0.0, math.inf
        self.reply_starts = ReplyStarts()
        self._app = app
        self._app_turns = defaultdict(asyncio.Semaphore, {_HEALTH: asyncio.Semaphore(_PROBES_A_TURN)})

    def tick(self, seconds: float) -> None:
        self.clock += seconds
        self.reply_starts = ReplyStarts()

    def lane_of(self, url: bytes) -> str:
        """Who a request takes turns with, and shares a budget with."""
        if lane := _LANES.get(url.partition(b"?")[0]):
            return lane
        route = find_predict_route(url)
        return (route and self.admission.registry.name_of(route)) or _OTHER

    def ask_app(self, head: Head, on_reply: Callable[[Reply], None]) -> "asyncio.Task[None]":
        """The app runs on the loop, so each lane asks it only so often in a turn. The caller must keep the task."""

        async def ask() -> None:
            lane = self.lane_of(head.url)
            async with self._app_turns[lane if lane in CONTROL_LANES else _OTHER]:
                await asyncio.sleep(0)
                reply = await ask_app(self._app, head.method, head.url, head.headers)
            on_reply(reply)

        return asyncio.get_running_loop().create_task(ask())


def log_reply(head: Head, status: int, seconds: float) -> None:
    path = head.path[:256].decode(errors="backslashreplace")
    log_request(head.method.decode(), path, status, seconds, head.request_id)
