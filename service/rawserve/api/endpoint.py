"""The ASGI adapter around the request path."""

import asyncio

from starlette.types import Receive, Scope, Send

from rawserve.api.exchange import Exchange, Gate
from rawserve.api.protocol import Protocol
from rawserve.api.replies import Reply


class PredictEndpoint:
    def __init__(self, gate: Gate, protocol: Protocol) -> None:
        self._gate = gate
        self._protocol = protocol

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        answered: asyncio.Future[Reply] = asyncio.get_running_loop().create_future()
        exchange = Exchange(self._gate, self._protocol, dict(scope["headers"]), answered.set_result)
        exchange.admit(**scope["path_params"])
        if not exchange.done:
            feeding = asyncio.create_task(_feed(exchange, receive))
            try:
                await asyncio.wait((answered, feeding), return_when=asyncio.FIRST_COMPLETED)
            finally:
                feeding.cancel()
                exchange.abandon()
        if answered.done():
            reply = answered.result()
            await send({"type": "http.response.start", "status": reply.status, "headers": reply.headers})
            await send({"type": "http.response.body", "body": reply.body})


async def _feed(exchange: Exchange, receive: Receive) -> None:
    """Returns when the client leaves."""
    while (message := await receive())["type"] == "http.request":
        exchange.add(message.get("body", b""))
        if not message.get("more_body"):
            exchange.submit()
