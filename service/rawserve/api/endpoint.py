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
        try:
            exchange.admit(**scope["path_params"])
            while not exchange.done:
                message = await receive()
                if message["type"] == "http.disconnect":
                    return
                exchange.add(message["body"])
                if not message["more_body"]:
                    exchange.submit()
                    break
            await send_reply(send, await answered)
        finally:
            exchange.abandon()


async def send_reply(send: Send, reply: Reply) -> None:
    headers = (*reply.headers, (b"content-length", b"%d" % len(reply.body)))
    await send({"type": "http.response.start", "status": reply.status, "headers": headers})
    await send({"type": "http.response.body", "body": reply.body})
