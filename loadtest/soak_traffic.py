"""The soak's clients: what they send, and how each reply is judged."""

import json
import socket
import struct
import time
from collections import Counter
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException
from random import Random
from threading import Event
from typing import Any
from urllib.parse import urlsplit

from loadtest.soak_model import COUNTRIES, SLOTS, Row, answer
from loadtest.soak_releases import PATIENCE_S, Releases

BATCH_ROWS = 64
# Every client sends on the same beat, so that a light load still puts good and bad requests in one batch.
BEAT_S = 0.05
GOOD = ["one row"] * 14 + ["rows"] * 6 + ["context"] * 2 + ["columns", "larger than a batch"]
# The status that each kind must get, and the ways to spoil a row.
BAD: dict[str, tuple[int, list[Row]]] = {
    "bad at the door": (400, [{"item": 1.5}, {"user": 2**64}, {"tags": [1, None]}, {"price": "dear"}, {"pirce": 1}]),
    "fails in the graph": (500, [{"item": SLOTS}, {"tags": [1, 2**40]}]),
    "gives NaN": (500, [{"price": -1}, {"price": None}]),
}
LEAVING = ["leaves mid-upload", "leaves while queued"]
KINDS = [*GOOD, *BAD, *LEAVING]


class Client:
    """`wrong` holds replies that should never be given, and `failed` the good requests that got no answer."""

    def __init__(self, url: str, releases: Releases, random: Random) -> None:
        self.sent = Counter[str]()
        self.rows_checked = 0
        self.versions: set[int] = set()
        self.wrong: list[str] = []
        self.failed: list[str] = []
        self._releases, self._random = releases, random
        self._connection = HTTPConnection(urlsplit(url).netloc, timeout=PATIENCE_S)

    def run(self, stop: Event) -> None:
        """Sends every kind at least once, however soon it is stopped."""
        with closing(self._connection):
            while not (stop.is_set() and self.sent.total() >= len(KINDS)):
                if self.sent.total() % len(KINDS) == 0:
                    kinds = self._random.sample(KINDS, len(KINDS))
                kind = kinds.pop()
                self.sent[kind] += 1
                (self._good if kind in GOOD else self._bad if kind in BAD else self._leave)(kind)

    def _rows(self, fewest: int, most: int) -> list[Row]:
        random, rows = self._random, []
        for _ in range(random.randint(fewest, most)):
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

    def _good(self, kind: str) -> None:
        sizes = {"one row": (1, 1), "larger than a batch": (BATCH_ROWS + 1, 5 * BATCH_ROWS)}
        rows = self._rows(*sizes.get(kind, (2, 20)))
        body: dict[str, Any] = {"instances": rows}
        if kind == "context":
            context = {name: rows[0].get(name) for name in ("user", "tags")}
            own = [{name: value for name, value in row.items() if name not in context} for row in rows]
            body, rows = {"instances": own, "context": context}, [row | context for row in own]
        elif kind == "columns":
            body = {"inputs": {name: [row.get(name) for row in rows] for name in sorted(set().union(*rows))}}
        status, reply, allowed = self._post(body)
        if status != 200:
            self.failed.append(f"{kind}: {status} {reply}")
        elif (version := allowed.get(reply.get("version"))) is None:
            self.wrong.append(f"{kind}: version {reply.get('version')} answered, not one of {list(allowed)}")
        else:
            self.versions.add(version)
            self.rows_checked += len(rows)
            expected = [answer(version, row) for row in rows]
            as_columns = {name: [one[name] for one in expected] for name in expected[0]}
            if reply.get("outputs" if kind == "columns" else "predictions") not in (expected, as_columns):
                self.wrong.append(f"{kind}: {str(reply)[:300]} should hold {str(expected)[:300]}")

    def _bad(self, kind: str) -> None:
        wanted, spoilers = BAD[kind]
        rows = self._rows(1, self._random.choice([1, 10, 2 * BATCH_ROWS]))
        self._random.choice(rows).update(self._random.choice(spoilers))
        status, reply, _ = self._post({"instances": rows})
        if status != wanted or "error" not in reply:
            self.wrong.append(f"{kind}: {status} {str(reply)[:300]} should be an error with status {wanted}")

    def _leave(self, kind: str) -> None:
        body = json.dumps({"instances": self._rows(1, 20) * self._random.choice([1, 30])}).encode()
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

    def _post(self, body: dict[str, Any]) -> tuple[int, dict[str, Any], dict[object, int]]:
        """The status (0 for none), the reply, and the versions that could rightly give it. Nothing is retried."""
        content = json.dumps(body).encode()
        _wait_for_beat()
        settled = self._releases.settled
        try:
            self._connection.request("POST", "/predict", content, {"content-type": "application/json"})
            response = self._connection.getresponse()
            reply = json.loads(response.read())
        except (OSError, HTTPException, ValueError) as error:
            self._connection.close()
            return 0, {"cause": repr(error)}, {}
        return response.status, reply, {str(version): version for version in self._releases.history[settled:]}


def _wait_for_beat() -> None:
    time.sleep(BEAT_S - time.monotonic() % BEAT_S)
