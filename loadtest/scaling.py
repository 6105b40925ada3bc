"""Time and peak memory for one request at the usual size and at ten times it, and for requests past each limit.

Each line has a new server, because memory that an earlier request freed would hide the next one's.
"""

import gzip
import http.client
import re
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import msgspec
import onnx.parser
import typer

from loadtest.processes import Running, running
from rawserve.settings import Settings

SERVE = ["-m", "rawserve", "serve", "{model}", "--port={port}", "--device=cpu", "--default-model=ragged"]
HEADER = '<ir_version: 9, opset_import: ["": 18, "ai.onnx.ml": 4]>\n'
RAGGED = """
g (int64[B] id, string[B] word, int64[N] tags__values, int64[M] tags__offsets) => (int64[B] total)
  <int64 axis = {0}, int64[1] zero = {0}, int64[1] one = {1}, int64[1] last = {-1}, int64[1] end = {1000000000}> {
  known = ai.onnx.ml.LabelEncoder<keys_strings = ["a"], values_int64s = [1], default_int64 = 0>(word)
  padded = Concat<axis = 0>(zero, tags__values)
  running = CumSum(padded, axis)
  at = Gather(running, tags__offsets)
  stops = Slice(at, one, end)
  starts = Slice(at, zero, last)
  pooled = Sub(stops, starts)
  own = Add(id, known)
  total = Add(own, pooled)
}"""
ROW = {"id": 2**40, "word": "a", "tags": list(range(1000, 1020))}
FEATURES = 50
LIMITS = Settings.model_construct()


class Request(NamedTuple):
    body: bytes
    path: str = "/predict"
    headers: tuple[tuple[str, str], ...] = ()


class Cost(NamedTuple):
    """`status` is 0 when the connection closed with no reply. `peak_mb` is over the server's memory at rest."""

    status: int
    ms: float
    peak_mb: float


def _rows(row: dict[str, Any], count: int = 1, **envelope: Any) -> bytes:
    return msgspec.json.encode({"instances": [row] * count, **envelope})


def _wide(features: int) -> Request:
    return Request(_rows({f"x{at}": 0.5 for at in range(features)}, 100), f"/models/wide{features}/predict")


# The usual size, and the request for a size.
GROWING: dict[str, tuple[int, Callable[[int], Request]]] = {
    "rows": (1000, lambda size: Request(_rows(ROW, size))),
    "values in a list, 20 rows": (5000, lambda size: Request(_rows(ROW | {"tags": list(range(size))}, 20))),
    "characters in a string, 20 rows": (20_000, lambda size: Request(_rows(ROW | {"word": "w" * size}, 20))),
    "features, 100 rows": (FEATURES, _wide),
}
# The larger of two sizes, and the request for a size. Only the first two are meant to pass the limit on the body.
REFUSED: dict[str, tuple[int, Callable[[int], Request]]] = {
    "body bytes": (20 * LIMITS.max_body_bytes, lambda size: Request(b" " * size)),
    "body bytes, once unzipped": (
        20 * LIMITS.max_body_bytes,
        lambda size: Request(gzip.compress(b" " * size, 1), headers=(("content-encoding", "gzip"),)),
    ),
    "header bytes": (10_000_000, lambda size: Request(_rows(ROW), headers=(("x-padding", "p" * size),))),
    "rows": (5_000_000, lambda size: Request(_rows({}, size))),
    "values in a list": (5_000_000, lambda size: Request(_rows(ROW | {"tags": [7] * size}))),
    "values, through the context": (
        500_000_000,
        lambda size: Request(_rows({"id": 1, "word": "a"}, 10_000, context={"tags": [7] * (size // 10_000)})),
    ),
    "characters in a string": (15_000_000, lambda size: Request(_rows(ROW | {"word": "w" * size}))),
    "nesting": (5_000_000, lambda size: Request(b"[" * size + b"]" * size)),
}


def main(repeats: int = 9, only: str = "") -> None:
    """`only` keeps the lines whose name holds it."""
    faults = []
    with tempfile.TemporaryDirectory() as scratch:
        folder = _write_models(Path(scratch, "models"))
        for title, cases, statuses in (("Accepted", GROWING, {200}), ("Refused", REFUSED, {400, 413, 431})):
            print(f"\n| {title} | Sizes | Status | Median ms | Ratio | Peak MB over rest | Ratio |\n|{'---|' * 7}")
            for name, (size, make) in cases.items():
                if only not in name:
                    continue
                sizes = (size, size * 10) if cases is GROWING else (size // 10, size)
                small, large = _compare(folder, [make(size) for size in sizes], repeats if cases is GROWING else 1)
                # Under a megabyte, a peak is the allocator's noise.
                memory_ratio = max(large.peak_mb, 1) / max(small.peak_mb, 1)
                print(
                    f"| {name} | {sizes[0]:,} / {sizes[1]:,} | {small.status} / {large.status} "
                    f"| {small.ms:.1f} / {large.ms:.1f} | {large.ms / small.ms:.1f}x "
                    f"| {small.peak_mb:.1f} / {large.peak_mb:.1f} | {memory_ratio:.1f}x |",
                    flush=True,
                )
                if not {small.status, large.status} <= statuses:
                    faults.append(f"{title.lower()}, {name}: the wrong status")
    sys.exit("\n".join(faults) or None)


def _write_models(folder: Path) -> Path:
    graphs = {"ragged": RAGGED}
    for count in (FEATURES, FEATURES * 10):
        names = [f"x{at}" for at in range(count)]
        inputs = ", ".join(f"float[B] {name}" for name in names)
        graphs[f"wide{count}"] = f"g ({inputs}) => (float[B] total) {{ total = Sum({', '.join(names)}) }}"
    folder.mkdir()
    for name, text in graphs.items():
        onnx.save(onnx.parser.parse_model(HEADER + text), folder / f"{name}.onnx")
    return folder


def _compare(folder: Path, requests: list[Request], repeats: int) -> list[Cost]:
    with running(SERVE, folder, ROW) as server:
        for count in (FEATURES, FEATURES * 10):
            _wait_until_loaded(server, count)
        rest_mb, firsts = server.resident_mb(), []
        for request in requests:
            with _peak_mb(server) as peak:
                status, ms = _send(server, request)
            firsts.append(Cost(status, ms, max(peak[0] - rest_mb, 0)))
        # The sizes take turns, so that a change in the host's speed falls on both.
        turns = [[_send(server, request)[1] for request in requests] for _ in range(repeats - 1)]
        server.predict([ROW])
    return [cost._replace(ms=median([cost.ms, *(turn[at] for turn in turns)])) for at, cost in enumerate(firsts)]


def _wait_until_loaded(server: Running, features: int) -> None:
    deadline, empty = time.monotonic() + 30, _wide(features)._replace(body=b"[]")
    while _send(server, empty)[0] != 200:
        if time.monotonic() > deadline:
            raise RuntimeError(f"the model with {features} features did not load")
        time.sleep(0.05)


@contextmanager
def _peak_mb(server: Running) -> Iterator[list[float]]:
    """Linux keeps each process's highest resident size, and a 5 in clear_refs resets it."""
    proc, peak = Path("/proc", str(server.process.pid)), list[float]()
    (proc / "clear_refs").write_text("5")
    yield peak
    peak.append(int(re.findall(r"VmHWM:\s*(\d+)", (proc / "status").read_text())[0]) * 1024 / 1e6)


def _send(server: Running, request: Request) -> tuple[int, float]:
    status = 0
    with closing(http.client.HTTPConnection(urlsplit(server.url).netloc, timeout=20)) as connection:
        connection.connect()
        start = time.perf_counter()
        # A refusal may come, and the connection close, before the upload ends.
        with suppress(ConnectionError):
            connection.request("POST", request.path, request.body, dict(request.headers))
        with suppress(OSError, http.client.HTTPException):
            reply = connection.getresponse()
            status = reply.status
            reply.read()
        return status, (time.perf_counter() - start) * 1000


if __name__ == "__main__":
    typer.run(main)
