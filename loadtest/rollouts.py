"""What a split, a shadow and the prediction log cost, and gRPC against JSON, as ratios in interleaved rounds."""

import asyncio
import os
import shutil
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from itertools import cycle, product
from pathlib import Path
from statistics import median
from typing import Annotated, Any

import grpc
import typer

from loadtest.grpc_requests import INFER, OPTIONS, encode_rows
from loadtest.peers.encodings import JsonRows, Request
from loadtest.peers.lineup import SHAPES
from loadtest.processes import CLIENT_CORE, Running, free_port, running, unwind_on_sigterm
from loadtest.soak.releases import metric
from loadtest.workload import make_rows, model_file
from rawserve.artifact.manifest import stored_manifest

SERVE = ["-m", "rawserve", "serve", "{model}", "--port={port}", "--device=cpu", "--threads=1"]
_SHAPES = "crowd", "ranking"
_SETTLE_S = 0.5
"""For what a shadow or the log still has to do, which is on the next server's core."""
ALONE = "traffic = { 1 = 1 }"
# For each row of the table: its server and requests, those that it is compared with, and its target.
COMPARISONS = {
    "A 50/50 split": (("split", "plain"), ("neither", "plain"), 0.85),
    "The same, with a routing key in each request": (("split", "keyed"), ("neither", "keyed"), 0.85),
    "The prediction log, at share 0.1": (("log", "plain"), ("neither", "plain"), 0.85),
    "A shadow": (("shadow", "plain"), ("neither", "plain"), 0.9),
    "gRPC with raw tensors": (("grpc", "grpc"), ("neither", "plain"), 0.8),
}


class KeyedRows(JsonRows):
    def encode(self, request: Request) -> tuple[dict[str, str], bytes]:
        headers, body = super().encode(request)
        return headers | {"X-Routing-Key": str(request["instances"][0]["id0"])}, body


def main(rounds: Annotated[int, typer.Option(min=1)] = 15, seconds: Annotated[int, typer.Option(min=1)] = 1) -> None:
    if not shutil.which("wrk"):
        sys.exit("this needs wrk: apt-get install wrk")
    unwind_on_sigterm()
    model, rows, grpc_port = model_file(), make_rows(10_000), free_port()
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        setups = {
            "neither": (ALONE, []),
            "split": ("traffic = { 1 = 1, 2 = 1 }", []),
            "log": (ALONE, [f"--prediction-log={scratch}/scored", "--prediction-log-share=0.1"]),
            "shadow": (f"{ALONE}\nshadow = 2", []),
            "grpc": (ALONE, [f"--grpc-port={grpc_port}"]),
        }
        servers = {
            name: stack.enter_context(running([*SERVE, *flags], _folder(Path(scratch, name), model, text), rows[0]))
            for name, (text, flags) in setups.items()
        }
        measures = _measures(servers, model, rows, Path(scratch), f"127.0.0.1:{grpc_port}", seconds)
        pairs: dict[tuple[str, str], list[tuple[float, float]]] = defaultdict(list)
        for turn in range(rounds):
            print(f"Round {turn + 1} of {rounds}", file=sys.stderr)
            for shape, (title, (own, other, _)) in product(_SHAPES, COMPARISONS.items()):
                if (shape, *own) in measures:
                    # The host's speed drifts, so each is measured right after what it is compared with.
                    without = measures[shape, *other]()
                    pairs[title, shape].append((measures[shape, *own](), without))
                    time.sleep(_SETTLE_S)
        _report(pairs, servers)


def _folder(folder: Path, model: Path, rollout: str) -> Path:
    for version in "12":
        (folder / "m" / version).mkdir(parents=True)
        (folder / "m" / version / "model.onnx").symlink_to(model.resolve())
    (folder / "m/rollout.toml").write_text(rollout)
    return folder


def _measures(
    servers: dict[str, Running], model: Path, rows: list[dict[str, Any]], scratch: Path, address: str, seconds: int
) -> dict[tuple[str, str, str], Callable[[], float]]:
    """By shape, server and kind of request."""
    measures: dict[tuple[str, str, str], Callable[[], float]] = {}
    manifest = stored_manifest(model)
    assert manifest is not None
    for shape in _SHAPES:
        size, connections = SHAPES[shape]
        requests = [{"instances": rows[start : start + size]} for start in range(0, len(rows), size)]
        encodings = {"plain": JsonRows(), "keyed": KeyedRows()}
        files = {kind: each.write(scratch / f"{kind}-{shape}", requests) for kind, each in encodings.items()}
        for server, kind in dict.fromkeys(side for own, other, _ in COMPARISONS.values() for side in (other, own)):
            if kind in files:
                measures[shape, server, kind] = partial(_http_rate, servers[server], files[kind], connections, seconds)
            elif shape == "ranking":
                messages = [encode_rows(manifest.features, request["instances"]) for request in requests]
                measures[shape, server, kind] = partial(_grpc_rate, address, messages, connections, seconds)
    return measures


def _http_rate(server: Running, requests: Path, connections: int, seconds: int) -> float:
    return server.drive(requests, connections, seconds).rate


def _grpc_rate(address: str, messages: list[bytes], connections: int, seconds: int) -> float:
    async def call_until(end: float, own: list[bytes]) -> int:
        async with grpc.aio.insecure_channel(address, OPTIONS) as channel:
            infer, count, turns = channel.unary_unary(INFER), 0, cycle(own)
            while time.monotonic() < end:
                await infer(next(turns))
                count += 1
        return count

    async def drive() -> float:
        began = time.monotonic()
        counts = await asyncio.gather(
            *(call_until(began + seconds, messages[at::connections]) for at in range(connections))
        )
        return sum(counts) / (time.monotonic() - began)

    os.sched_setaffinity(0, {CLIENT_CORE})  # Before gRPC starts its threads, which inherit it.
    return asyncio.run(drive())


def _report(pairs: dict[tuple[str, str], list[tuple[float, float]]], servers: dict[str, Running]) -> None:
    print("| With | Shape | Requests a second | Without | Median ratio (range) | Target | Met |\n" + "|---" * 7 + "|")
    for (title, shape), rates in pairs.items():
        ratios, target = [own / other for own, other in rates], COMPARISONS[title][2]
        medians = " | ".join(f"{median(side):,.0f}" for side in zip(*rates, strict=True))
        spread = f"{median(ratios):.2f} ({min(ratios):.2f}-{max(ratios):.2f})"
        print(
            f"| {title} | {shape} | {medians} | {spread} | {target} | {'yes' if median(ratios) >= target else 'no'} |"
        )
    shadow, log = partial(metric, servers["shadow"].url), partial(metric, servers["log"].url)
    scored = shadow("shadow_difference_count") / shadow("batch_rows_sum")
    print(f"\nThe shadow scored {scored:.1%} of the rows, most of them in the pauses between rounds.")
    written, dropped = log("prediction_log_lines_total"), log("prediction_log_dropped_total")
    print(f"The log wrote {written / log('batch_rows_sum'):.1%} of the rows, and dropped {dropped:,.0f}.")


if __name__ == "__main__":
    typer.run(main)
