"""Clients that measure a server's rate: wrk, and Python's for what wrk cannot send or time."""

import asyncio
import ssl
import time
from collections.abc import Sequence
from http.client import HTTPConnection, HTTPSConnection
from itertools import cycle
from pathlib import Path
from urllib.parse import urlsplit

import grpc

from loadtest.grpc_requests import INFER, OPTIONS
from loadtest.matrix.timing import Rate, calling
from loadtest.peers.encodings import Request, proxy_headers
from loadtest.processes import Running

CONNECTIONS = {1: 64, 100: 8}
"""By the rows of a request. Larger ones are sent one at a time."""


def over_http(server: Running, requests: Sequence[Request], file: Path) -> Rate:
    """`file` is where the requests wait for wrk."""
    if (connections := CONNECTIONS.get(len(requests[0]["instances"]))) is None:
        return _one_at_a_time(server, requests)
    server.encoding.write(file, requests)

    def rate(seconds: float) -> float:
        load = server.drive(file, connections, seconds)
        if load.refused or load.lost:
            raise RuntimeError(f"{load.refused + load.lost} requests to {server.url} failed")
        return load.rate

    return rate


def _one_at_a_time(server: Running, requests: Sequence[Request]) -> Rate:
    """wrk would count no request that outlasts its round."""
    url = urlsplit(server.url)
    trust = server.certificate and ssl.create_default_context(cafile=server.certificate)
    connection = HTTPSConnection(url.netloc, context=trust) if trust else HTTPConnection(url.netloc)

    def post(request: tuple[dict[str, str], bytes]) -> None:
        connection.request("POST", url.path, request[1], request[0] | proxy_headers())
        body = (reply := connection.getresponse()).read()
        if reply.status != 200:
            raise RuntimeError(f"{server.url} answered {reply.status}: {body[:200]!r}")

    posting = calling(post, list(map(server.encoding.encode, requests)))

    def rate(seconds: float) -> float:
        try:
            return posting(seconds)
        finally:
            connection.close()

    return rate


def over_grpc(address: str, messages: Sequence[bytes], rows: int) -> Rate:
    turns, metadata = cycle(messages), cycle([tuple(proxy_headers().items()) for _ in range(1000)])

    async def call_until(channel: grpc.aio.Channel, end: float) -> int:
        infer, count = channel.unary_unary(INFER), 0
        while time.monotonic() < end:
            await infer(next(turns), metadata=next(metadata))
            count += 1
        return count

    async def rate(seconds: float) -> float:
        channels = [grpc.aio.insecure_channel(address, OPTIONS) for _ in range(CONNECTIONS.get(rows, 1))]
        await asyncio.gather(*(channel.channel_ready() for channel in channels))
        began = time.monotonic()
        counts = await asyncio.gather(*(call_until(channel, began + seconds) for channel in channels))
        spent = time.monotonic() - began
        await asyncio.gather(*(channel.close() for channel in channels))
        return sum(counts) / spent

    return lambda seconds: asyncio.run(rate(seconds))
