"""Probes and scrapes as Kubernetes and Prometheus send them: straight to the server, each on a new connection."""

import multiprocessing
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from http.client import HTTPConnection, HTTPException
from itertools import cycle
from multiprocessing.connection import Connection
from typing import NamedTuple
from urllib.parse import urlsplit

from loadtest.soak.releases import PATIENCE_S

_PAUSE_S = 0.2


class Probe(NamedTuple):
    """`status` is 0 if the connection was lost."""

    path: str
    status: int
    started: float
    ended: float


@contextmanager
def probing(url: str) -> Iterator[list[Probe]]:
    """The list is filled at the end. They come from a process of their own, so that the clients do not delay them."""
    context, probes = multiprocessing.get_context("spawn"), list[Probe]()
    ours, theirs = context.Pipe()
    (process := context.Process(target=_probe, args=(urlsplit(url).netloc, theirs), daemon=True)).start()
    try:
        yield probes
    finally:
        ours.send("stop")
        probes += ours.recv()
        process.join()


def _probe(address: str, parent: Connection) -> None:
    probes = []
    for path in cycle(["/healthz", "/readyz", "/metrics"]):
        if parent.poll(_PAUSE_S):
            break
        started = time.monotonic()
        try:
            with closing(HTTPConnection(address, timeout=PATIENCE_S)) as connection:
                connection.request("GET", path)
                (reply := connection.getresponse()).read()
                status = reply.status
        except (OSError, HTTPException):
            status = 0
        probes.append(Probe(path, status, started, time.monotonic()))
    parent.send(probes)
