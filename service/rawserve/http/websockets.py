"""Handing a connection to uvicorn's WebSocket protocol, for a user's route."""

import asyncio
from collections.abc import Callable
from functools import cache
from typing import Any

from uvicorn import Config
from uvicorn.server import ServerState

from rawserve.http.head import Head


def wants_websocket(head: Head) -> bool:
    return head.method == b"GET" and head.headers.get(b"upgrade", b"").lower() == b"websocket"


def hand_over(
    transport: asyncio.Transport,
    head: Head,
    early: bytes,
    config: Config,
    state: ServerState,
    app_state: dict[str, Any],
    on_lost: Callable[[], None],
) -> None:
    """That protocol parses the request itself. `early` is what the client has sent after it."""
    stock: Any = config.ws_protocol_class
    protocol = _reporting_loss(stock)(config=config, server_state=state, app_state=app_state)
    protocol.on_lost = on_lost
    protocol.connection_made(transport)
    transport.set_protocol(protocol)
    target = head.raw_path + b"?" * bool(head.query) + head.query
    lines = b"".join(b"%b: %b\r\n" % pair for pair in head.pairs)
    protocol.data_received(b"GET %b HTTP/1.1\r\n%b\r\n%b" % (target, lines, early))


@cache
def _reporting_loss(protocol: Any) -> Any:
    class Reporting(protocol):  # type: ignore[misc]
        def connection_lost(self, error: Exception | None) -> None:
            self.on_lost()
            super().connection_lost(error)

    return Reporting
