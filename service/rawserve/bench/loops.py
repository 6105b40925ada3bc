"""When requests are sent: as fast as replies come (a closed loop), or on a schedule (an open one)."""

import asyncio
import math
import sys
from array import array
from collections import defaultdict
from contextlib import suppress
from itertools import cycle
from time import perf_counter, thread_time

from rawserve.bench.connection import Connection, Target
from rawserve.bench.report import Outcome, Percentiles, Report

if sys.platform == "win32":
    from asyncio import new_event_loop
else:
    from uvloop import new_event_loop

# The event loop's timers are no finer than this.
TICK_S = 0.001
RETRY_S = 0.05


def closed_loop(target: Target, *, connections: int, seconds: float, timeout_s: float = 10) -> Report:
    """Each connection sends its next request when the last is answered."""
    return _ClosedLoop(target, connections, seconds, timeout_s).run()


def open_loop(target: Target, *, rate: float, connections: int, seconds: float, timeout_s: float = 10) -> Report:
    """Request n is due at n / `rate` seconds, and leaves as soon after that as a connection is free."""
    if not 0 < rate < math.inf:
        raise ValueError(f"the rate is {rate}; it must be above 0")
    return _OpenLoop(target, connections, seconds, timeout_s, rate).run()


class _Loop:
    """A pool that replaces closed connections. `timeout_s` bounds opening it, and the wait for the last replies."""

    def __init__(self, target: Target, connections: int, seconds: float, timeout_s: float) -> None:
        if connections < 1 or not 0 < seconds < math.inf:
            raise ValueError("a run needs at least one connection, and a duration above 0")
        self._target, self._size, self._seconds, self._timeout_s = target, connections, seconds, timeout_s
        self._requests = cycle(target.requests)
        self._open: set[Connection] = set()
        # A dict, because it gives back the newest and drops any other in constant time.
        self._idle: dict[Connection, None] = {}
        self._reconnecting: set[asyncio.Task[None]] = set()
        self._times: dict[int, tuple[array[float], array[float]]] = defaultdict(lambda: (array("d"), array("d")))
        self._lags = array("d")
        self._due = self._sent = self._ended = self._good_in_time = self._reconnections = 0
        self._start = self._stop = -math.inf

    def run(self) -> Report:
        with asyncio.Runner(loop_factory=new_event_loop) as runner:
            cpu_share = runner.run(self._run())
        return Report(
            seconds=self._seconds,
            due=max(self._due, self._sent),
            sent=self._sent,
            good_in_time=self._good_in_time,
            outcomes={
                status: Outcome(len(since_due), Percentiles.of(since_due), Percentiles.of(since_sent))
                for status, (since_due, since_sent) in sorted(self._times.items())
            },
            reconnections=self._reconnections,
            lag=Percentiles.of(self._lags) if self._lags else None,
            cpu_share=cpu_share,
        )

    def finished(self, status: int, due: float, sent: float) -> None:
        now = perf_counter()
        since_due, since_sent = self._times[status]
        since_due.append(now - due)
        since_sent.append(now - sent)
        self._ended += 1
        self._good_in_time += status == 200 and now < self._stop

    def freed(self, connection: Connection) -> None:
        raise NotImplementedError

    def closed(self, connection: Connection) -> None:
        self._open.discard(connection)
        self._idle.pop(connection, None)
        if perf_counter() < self._stop:
            self._replace()

    def _replace(self) -> None:
        task = asyncio.create_task(self._reconnect())
        self._reconnecting.add(task)
        task.add_done_callback(self._reconnecting.discard)

    async def _drive(self) -> None:
        """Send requests until `_stop`."""
        raise NotImplementedError

    async def _run(self) -> float:
        try:
            async with asyncio.timeout(self._timeout_s):
                for _ in range(self._size):
                    self._idle[await self._connect()] = None
            cpu_before, self._start = thread_time(), perf_counter()
            self._stop = self._start + self._seconds
            for _ in range(self._size - len(self._open)):
                self._replace()
            await self._drive()
            cpu_share = (thread_time() - cpu_before) / (perf_counter() - self._start)
            while self._ended < self._sent and perf_counter() < self._stop + self._timeout_s:
                await asyncio.sleep(TICK_S)
            return cpu_share
        finally:
            self._stop = -math.inf
            for connection in list(self._open):
                connection.abandon()

    async def _connect(self) -> Connection:
        host, port, _, tls = self._target
        loop = asyncio.get_running_loop()
        _, connection = await loop.create_connection(lambda: Connection(self), host, port, ssl=tls)
        if connection.transport.is_closing():
            raise ConnectionResetError(f"{host}:{port} closed a new connection at once")
        self._open.add(connection)
        return connection

    async def _reconnect(self) -> None:
        while perf_counter() < self._stop:
            with suppress(OSError):
                self.freed(await self._connect())
                self._reconnections += 1
                return
            await asyncio.sleep(RETRY_S)


class _ClosedLoop(_Loop):
    def freed(self, connection: Connection) -> None:
        now = perf_counter()
        if now < self._stop:
            self._sent += 1
            connection.send(next(self._requests), now, now)

    async def _drive(self) -> None:
        while self._idle:
            self.freed(self._idle.popitem()[0])
        while (left := self._stop - perf_counter()) > 0:
            await asyncio.sleep(max(left, TICK_S))


class _OpenLoop(_Loop):
    """The backlog is the gap between two counters, so it takes no memory however far behind the service is."""

    def __init__(self, target: Target, connections: int, seconds: float, timeout_s: float, rate: float) -> None:
        super().__init__(target, connections, seconds, timeout_s)
        self._rate = rate
        self._total = math.ceil(rate * seconds)

    def freed(self, connection: Connection) -> None:
        self._idle[connection] = None
        if (now := perf_counter()) < self._stop:
            self._send_due(now)

    async def _drive(self) -> None:
        while True:
            self._send_due(now := perf_counter())
            if now >= self._stop:
                return
            await asyncio.sleep(max(self._start + min(self._due / self._rate, self._seconds) - now, TICK_S))

    def _send_due(self, now: float) -> None:
        start, rate, idle = self._start, self._rate, self._idle
        due = min(int((now - start) * rate) + 1, self._total)
        if due > self._due:
            self._lags.extend([now - start - number / rate for number in range(self._due, due)])
            self._due = due
        while idle and self._sent < due:
            idle.popitem()[0].send(next(self._requests), start + self._sent / rate, perf_counter())
            self._sent += 1
