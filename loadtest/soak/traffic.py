"""The soak's clients: what they send, and how each reply is judged."""

import json
import select
import socket
import struct
import time
from collections import Counter
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException
from random import Random
from threading import Event
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from loadtest.soak.model import COUNTRIES, SLOTS, Row, answer
from loadtest.soak.releases import PATIENCE_S, Releases

BATCH_ROWS = 64
# Every client sends on the same beat, so that a light load still puts good and bad requests in one batch.
BEAT_S = 0.05
GOOD = ["one row"] * 14 + ["rows"] * 6 + ["context"] * 2 + ["columns", "larger than a batch"]
# The status that each kind must get, and the ways to spoil a row.
BAD: dict[str, tuple[int, list[Row]]] = {
    "bad at the door": (400, [{"item": 1.5}, {"user": 2**64}, {"tags": [1, None]}, {"price": "dear"}, {"pirce": 1}]),
    "fails in the graph": (400, [{"item": SLOTS}, {"tags": [1, 2**40]}]),
    "gives NaN": (500, [{"price": -1}, {"price": None}]),
}
LEAVING = ["leaves mid-upload", "leaves while queued"]
KINDS = [*GOOD, *BAD, *LEAVING]


class Failure(NamedTuple):
    """`status` is 0 if no reply came."""

    kind: str
    status: int
    started: float
    ended: float


class Ledger:
    """Judges one client's replies. `wrong` holds those that should never be given, and `lost` those that never came."""

    def __init__(self, releases: Releases) -> None:
        self.sent, self.refused = Counter[str](), Counter[str]()
        self.rows_checked = 0
        self.versions: set[int] = set()
        self.wrong: list[str] = []
        self.lost: list[Failure] = []
        self._releases = releases
        self._right: tuple[list[Row], bytes, int] = [], b"", 0

    def judge_good(self, kind: str, rows: list[Row], status: int, body: bytes, settled: int, started: float) -> None:
        """`settled` is what the releases had when the request left."""
        if self._has_status(kind, 200, status, started):
            if self._right[0] is not rows or self._right[1] != body:  # A crowd gets the same reply again and again.
                reply = json.loads(body)
                expected = [answer(int(reply["version"]), row) for row in rows]
                as_columns = {name: [one[name] for one in expected] for name in expected[0]}
                if reply.get("outputs" if kind == "columns" else "predictions") not in (expected, as_columns):
                    self.wrong.append(f"{kind}: {str(reply)[:300]} should hold {str(expected)[:300]}")
                self._right = rows, body, int(reply["version"])
            if (version := self._right[2]) not in (allowed := self._releases.history[settled:]):
                self.wrong.append(f"{kind}: version {version} answered, not one of {allowed}")
            self.versions.add(version)
            self.rows_checked += len(rows)

    def judge_bad(self, kind: str, status: int, body: bytes, started: float) -> None:
        if status == 200 or (self._has_status(kind, BAD[kind][0], status, started) and b'"error"' not in body):
            self.wrong.append(f"{kind}: {status} {body[:300]!r} should be an error with status {BAD[kind][0]}")

    def _has_status(self, kind: str, wanted: int, status: int, started: float) -> bool:
        self.sent[kind] += 1
        if status == 503:
            self.refused[kind] += 1
        elif status != wanted:
            self.lost.append(Failure(kind, status, started, time.monotonic()))
        return status == wanted


def made_up_rows(random: Random, fewest: int, most: int = 0) -> list[Row]:
    rows = []
    for _ in range(random.randint(fewest, most or fewest)):
        row: Row = {
            "user": random.randrange(-(2**63), 2**63),
            "item": random.randrange(SLOTS),
            # A square, so that its root is exact.
            "price": random.randrange(1000) ** 2,
            "country": random.choice([*COUNTRIES, "FR", None]),
            "tags": [random.randrange(SLOTS) for _ in range(random.choice([0, 1, 2, 5, 30]))],
        }
        row.pop(random.choice(["country", "tags", "", "", ""]), None)
        rows.append(row)
    return rows


class Client:
    """Sends good requests and bad ones, and leaves some. Nothing is retried."""

    def __init__(self, url: str, releases: Releases, random: Random) -> None:
        self.ledger = Ledger(releases)
        self._releases, self._random = releases, random
        self._connection = HTTPConnection(urlsplit(url).netloc, timeout=PATIENCE_S)

    def run(self, stop: Event) -> None:
        """Sends every kind at least once, however soon it is stopped."""
        with closing(self._connection):
            while not (stop.is_set() and self.ledger.sent):
                for kind in self._random.sample(KINDS, len(KINDS)):
                    (self._good if kind in GOOD else self._bad if kind in BAD else self._leave)(kind)

    def _good(self, kind: str) -> None:
        sizes = {"one row": (1, 1), "larger than a batch": (BATCH_ROWS + 1, 5 * BATCH_ROWS)}
        rows = made_up_rows(self._random, *sizes.get(kind, (2, 20)))
        body: dict[str, Any] = {"instances": rows}
        if kind == "context":
            context = {name: rows[0].get(name) for name in ("user", "tags")}
            own = [{name: value for name, value in row.items() if name not in context} for row in rows]
            body, rows = {"instances": own, "context": context}, [row | context for row in own]
        elif kind == "columns":
            body = {"inputs": {name: [row.get(name) for row in rows] for name in sorted(set().union(*rows))}}
        settled, started = self._releases.settled, time.monotonic()
        self.ledger.judge_good(kind, rows, *self._post(body), settled, started)

    def _bad(self, kind: str) -> None:
        rows, started = made_up_rows(self._random, 1, self._random.choice([1, 10, 2 * BATCH_ROWS])), time.monotonic()
        self._random.choice(rows).update(self._random.choice(BAD[kind][1]))
        self.ledger.judge_bad(kind, *self._post({"instances": rows}), started)

    def _leave(self, kind: str) -> None:
        self.ledger.sent[kind] += 1
        body = json.dumps({"instances": made_up_rows(self._random, 1, 20) * self._random.choice([1, 30])}).encode()
        request = b"POST /predict HTTP/1.1\r\nhost: soak\r\ncontent-length: %d\r\n\r\n%b" % (len(body), body)
        cut = self._random.randrange(1, len(request)) if kind == "leaves mid-upload" else len(request)
        linger = struct.pack("ii", self._random.choice([0, 1]), 0)
        address = self._connection.host, self._connection.port
        with suppress(ConnectionError), socket.create_connection(address, PATIENCE_S) as connection:
            # Half of them end with a reset.
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
            _wait_for_beat()
            connection.sendall(request[:cut])
            time.sleep(self._random.choice([0, 0.001, 0.004]))

    def _post(self, body: dict[str, Any]) -> tuple[int, bytes]:
        content = json.dumps(body).encode()
        _wait_for_beat()
        # As any pool does. nginx closes a connection, unannounced, if a 503 came before it had read the whole body.
        if (idle := self._connection.sock) is not None and _is_closed(idle):
            self._connection.close()
        try:
            self._connection.request("POST", "/predict", content, {"content-type": "application/json"})
            response = self._connection.getresponse()
            return response.status, response.read()
        except (OSError, HTTPException):
            self._connection.close()
            return 0, b""


def _is_closed(idle: socket.socket) -> bool:
    (poll := select.poll()).register(idle, select.POLLIN)
    return bool(poll.poll(0))


def _wait_for_beat() -> None:
    time.sleep(BEAT_S - time.monotonic() % BEAT_S)
