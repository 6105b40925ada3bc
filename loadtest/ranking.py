"""What `rawmodel compile` gains and costs. Each server has one core, and is compared within one run."""

import json
import os
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from statistics import median
from typing import Annotated, Any

import numpy as np
import typer

import rawmodel as rm
from loadtest import ranking_models, workload
from loadtest.peers.lineup import PEERS_PYTHON, SHAPES
from loadtest.processes import SERVE, Running, require_wrk, running, unwind_on_sigterm
from loadtest.workload import CONTEXT, ITEM_KEY, TOP_K

MOSEC = ["-m", "loadtest.peers.tuned_mosec", "--batch=1", "--port={port}", "--timeout=30000", "--log-level=error"]
Request = dict[str, Any]


@dataclass(frozen=True)
class Bench:
    folder: Path
    rounds: int
    seconds: int

    def compiled(self, model: Path, **options: Any) -> Path:
        rm.compile(model, out := self.folder / f"{model.stem}-{'-'.join(options)}.onnx", **options)
        return out

    def rates(self, connections: int, *sides: tuple[Running, Sequence[Request]]) -> list[float]:
        """Each server's requests a second, as medians of interleaved rounds."""
        drives = [
            partial(server.drive, server.encoding.write(self.folder / f"{at}.requests", requests))
            for at, (server, requests) in enumerate(sides)
        ]
        rounds = [[drive(connections, self.seconds) for drive in drives] for _ in range(self.rounds)]
        if any(load.refused or load.lost for loads in rounds for load in loads):
            sys.exit("error: some requests failed")
        return [median(load.rate for load in loads) for loads in zip(*rounds, strict=True)]


def rate_line(title: str, after: float, before: float) -> str:
    return f"| {title} | {after:,.0f} against {before:,.1f} requests a second: {after / before:.2f} times |"


def _agree(*sides: tuple[Running, Sequence[Request]]) -> None:
    first, *others = (
        server.predict(requests[0]["instances"], **{at: x for at, x in requests[0].items() if at != "instances"})
        for server, requests in sides
    )
    for other in others:
        np.testing.assert_allclose(other, first, atol=1e-5)


def history(bench: Bench) -> Iterator[str]:
    requests = ranking_models.make_requests(20)
    for layer in ("transformer", "GRU"):
        model = ranking_models.export(bench.folder / f"{layer}.onnx", layer)
        compiled = bench.compiled(model, context=["history"])
        with running(SERVE, compiled, {"item": 1}) as after, running(SERVE, model, {"item": 1}) as before:
            _agree(*(sides := [(after, requests), (before, requests)]))
            new, old = bench.rates(2, *sides)
        yield rate_line(f"A {layer} over the history", new, old)


def shortlist(bench: Bench) -> Iterator[str]:
    model, items = workload.model_file(), workload.make_items(workload.SIZES[ITEM_KEY])
    compiled = bench.compiled(model, context=CONTEXT, catalogue=items, key=ITEM_KEY)
    random, whole, by_key = np.random.default_rng(0), list[Request](), list[Request]()
    for request in workload.make_shortlists(20):
        chosen = [items[at] for at in random.choice(len(items), workload.CANDIDATES, replace=False)]
        whole.append(request | {"instances": chosen})
        by_key.append(request | {"instances": [{ITEM_KEY: item[ITEM_KEY]} for item in chosen]})
    row = items[0] | whole[0]["context"]
    (stored := bench.folder / "items.json").write_text(json.dumps({"instances": [row, *items[1:]]}))
    mosec = [*MOSEC, f"--items={stored}", f"--key={ITEM_KEY}"]
    with ExitStack() as stack:
        after = stack.enter_context(running(SERVE, compiled, by_key[0]["instances"][0]))
        before = stack.enter_context(running(SERVE, model, row))
        peer = running(mosec, workload.plain_file(model), row, "/inference", PEERS_PYTHON, gently=True)
        _agree(*(sides := [(after, by_key), (before, whole), (stack.enter_context(peer), by_key)]))
        new, old, theirs = bench.rates(SHAPES["shortlist"][1], *sides)
    yield rate_line(f"The shortlist as ids, with {len(items):,} items", new, old)
    yield rate_line("The same, against Mosec with a dict of the items", new, theirs)


def one_row(bench: Bench) -> Iterator[str]:
    model, rows = workload.model_file(), workload.make_rows(2000)
    compiled, requests = bench.compiled(model, context=CONTEXT), [{"instances": [row]} for row in rows]
    with running(SERVE, compiled, rows[0]) as after, running(SERVE, model, rows[0]) as before:
        _agree(*(sides := [(after, requests), (before, requests)]))
        found = {shape: bench.rates(SHAPES[shape][1], *sides) for shape in ("crowd", "alone")}
    for shape, (new, old) in found.items():
        yield rate_line(f"One-row requests with `--context`: {shape}", new, old)


def retrieval(bench: Bench) -> Iterator[str]:
    model, items = ranking_models.export(bench.folder / "towers.onnx", None), ranking_models.catalogue()
    compiled = bench.compiled(model, context=["history"], catalogue=items, key="item")
    requests = [{"context": each["context"], "top_k": TOP_K} for each in ranking_models.make_requests(20)]
    with running(SERVE, compiled, items[0]) as server:
        (rate,) = bench.rates(1, (replace(server, url=server.url.replace("/predict", "/retrieve")), requests))
    table = np.random.default_rng(0).standard_normal((len(items), ranking_models.TOWER_WIDTH), np.float32)
    bare = median(timeit.repeat(lambda: np.argpartition(table @ table[0], -TOP_K)[-TOP_K:], number=1, repeat=300))
    result = f"{1e3 / rate:.1f} ms against {bare * 1e3:.1f} ms: {1 / rate / bare:.1f} times as long"
    yield f"| The best {TOP_K} of {len(items):,} items, against NumPy | {result} |"


def million(bench: Bench) -> Iterator[str]:
    with (items := bench.folder / "items.jsonl").open("w") as file:
        file.writelines(json.dumps(item) + "\n" for item in workload.make_items(1_000_000))
    flags = [f"--context={','.join(CONTEXT)}", f"--catalogue={items}", f"--key={ITEM_KEY}"]
    out, began = bench.folder / "million.onnx", time.monotonic()
    # A child's peak counts this process's size at the fork, so a small one in between measures it.
    measure = "import resource as r, subprocess, sys; subprocess.check_call(sys.argv[1:]); print(r.getrusage(-1)[2])"
    command = [sys.executable, "-m", "rawmodel", "compile", str(workload.model_file()), *flags, f"--out={out}"]
    kilobytes = int(subprocess.check_output([sys.executable, "-c", measure, *command]).split()[-1])
    result = f"{time.monotonic() - began:.0f} s and {kilobytes * 1024 / 1e9:.1f} GB"
    yield f"| Compiling a million items | {result}, for a file of {out.stat().st_size / 1e9:.1f} GB |"


def command_for(*known: Callable[[Bench], Iterator[str]]) -> Callable[..., None]:
    """One that prints a table of these measures."""
    by_name = {each.__name__: each for each in known}

    def main(
        measures: Annotated[list[str] | None, typer.Argument(help=f"Some of {', '.join(by_name)}.")] = None,
        rounds: Annotated[int, typer.Option(min=1)] = 5,
        seconds: Annotated[int, typer.Option(min=1)] = 1,
    ) -> None:
        require_wrk()
        if unknown := set(measures or ()) - by_name.keys():
            sys.exit(f"error: the measures are {', '.join(by_name)}, not {', '.join(sorted(unknown))}")
        if os.environ.get("OMP_NUM_THREADS") != "1":
            sys.exit("error: set OMP_NUM_THREADS=1, so that NumPy has one core too")
        unwind_on_sigterm()
        print("| Measure | Result |\n|---|---|")
        for name in measures or by_name:
            with tempfile.TemporaryDirectory() as scratch:
                for line in by_name[name](Bench(Path(scratch), rounds, seconds)):
                    print(line, flush=True)

    return main


if __name__ == "__main__":
    typer.run(command_for(history, shortlist, one_row, retrieval, million))
