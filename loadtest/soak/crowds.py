"""Clients that try the server's limits: floods, uploads that stall, and replies that are not read."""

import asyncio
import json
import time
from collections import Counter
from contextlib import suppress
from random import Random
from typing import Any
from urllib.parse import urlsplit

from loadtest.soak.model import Row
from loadtest.soak.releases import PATIENCE_S, Releases
from loadtest.soak.traffic import Ledger, made_up_rows

_FLOOD_CONNECTIONS, _FLOOD_ROWS, _FLOOD_S = 400, 100, 5
_STALLED_UPLOADS, _SLOW_READERS, _STALL_S = 17, 20, 3
_LARGE_BYTES = 15_000_000

Stream = tuple[asyncio.StreamReader, asyncio.StreamWriter]


class Crowds:
    """Each of `kinds` goes through the proxy or straight to the server, by turns. Every answer is checked."""

    def __init__(self, urls: list[str], releases: Releases, random: Random) -> None:
        self.ledger = Ledger(releases)
        self.kinds = [self.flood, self.stalled_uploads, self.slow_readers]
        self._releases, self._random = releases, random
        self._addresses = [urlsplit(url) for url in urls]
        self._turns = Counter[str]()

    async def flood(self) -> None:
        rows, until = made_up_rows(self._random, _FLOOD_ROWS), time.monotonic() + _FLOOD_S
        request = _request({"instances": rows})

        async def retry_at_once() -> None:
            stream = None
            while time.monotonic() < until:
                stream = await self._ask("flood", request, rows, stream)
            if stream is not None:
                stream[1].close()

        await self._together("flood", [retry_at_once() for _ in range(_FLOOD_CONNECTIONS)])

    async def stalled_uploads(self) -> None:
        rows = made_up_rows(self._random, 3)
        request = _request({"instances": rows}, _LARGE_BYTES)
        await self._crowd("stalled upload", _STALLED_UPLOADS, request, rows, stall_s=_STALL_S)

    async def slow_readers(self) -> None:
        """A field of the context that is kept comes back with each row, which makes the reply large."""
        rows = made_up_rows(self._random, 60)
        context, parameters = {"note": "n" * (_LARGE_BYTES // len(rows))}, {"keep": ["note"]}
        request = _request({"instances": rows, "context": context, "parameters": parameters})
        await self._crowd("slow reader", _SLOW_READERS, request, rows, dawdle_s=_STALL_S)

    async def _crowd(self, kind: str, size: int, request: bytes, rows: list[Row], **pauses: float) -> None:
        streams = await self._together(kind, [self._ask(kind, request, rows, None, **pauses) for _ in range(size)])
        for _, writer in filter(None, streams):
            writer.transport.abort()

    async def _together(self, kind: str, clients: list[Any]) -> list[Any]:
        self._turns[kind] += 1
        return await asyncio.gather(*clients)

    async def _ask(
        self, kind: str, request: bytes, rows: list[Row], stream: Stream | None, stall_s: float = 0, dawdle_s: float = 0
    ) -> Stream | None:
        """Returns the connection, if it can be used again."""
        address = self._addresses[self._turns[kind] % len(self._addresses)]
        started, settled, status, head, body = time.monotonic(), self._releases.settled, 0, b"", b""
        with suppress(OSError, EOFError):
            async with asyncio.timeout(PATIENCE_S):
                reader, writer = stream = stream or await asyncio.open_connection(address.hostname, address.port)
                writer.write(memoryview(request)[:-1] if stall_s else request)
                if stall_s:
                    asyncio.get_running_loop().call_later(stall_s, _write_if_open, writer, request[-1:])
                await asyncio.sleep(dawdle_s)
                head = (await reader.readuntil(b"\r\n\r\n")).lower()
                body = await reader.readexactly(int(head.partition(b"content-length:")[2].split()[0]))
                status = int(head.split()[1])
        self.ledger.judge_good(kind, rows, status, body, settled, started)
        if stream is not None and (not status or b"connection: close" in head):
            stream[1].transport.abort()
            return None
        return stream


def _write_if_open(writer: asyncio.StreamWriter, data: bytes) -> None:
    if not writer.is_closing():
        writer.write(data)


def _request(document: dict[str, Any], size: int = 0) -> bytes:
    body = json.dumps(document).encode().ljust(size)
    return b"POST /predict HTTP/1.1\r\nhost: soak\r\ncontent-length: %d\r\n\r\n%b" % (len(body), body)
