"""The `rawserve bench` command."""

import json
import math
import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from rawserve.bench.connection import Target
from rawserve.bench.errors import BenchError
from rawserve.bench.loops import closed_loop, open_loop
from rawserve.bench.rows import file_bodies, made_bodies
from rawserve.bench.service import Service
from rawserve.bench.summary import figures, render
from rawserve.serving.admission.keys import read_keys
from rawserve.settings import Settings
from rawserve.terminal import echo

CONNECTIONS = 16
OPEN_LOOP_CONNECTIONS = 200
_MOST = {"--rate": 1_000_000, "--connections": 10_000, "--duration": 86_400, "--rows": 100_000}


def bench(
    url: Annotated[str, typer.Argument(help="The server's root, or a predict route.")],
    rate: Annotated[float | None, typer.Option(help="Requests a second, whatever the server answers.")] = None,
    connections: Annotated[
        int | None, typer.Option(help=f"Connections, each with one request at a time.  [default: {CONNECTIONS}]")
    ] = None,
    duration: Annotated[float, typer.Option(help="Seconds.")] = 10,
    data: Annotated[Path | None, typer.Option(help="JSON Lines, or a JSON array of rows, to send.")] = None,
    rows: Annotated[int, typer.Option(help="Rows in each request.")] = 1,
    model: Annotated[str | None, typer.Option(help="Which model, where several serve.")] = None,
    api_key_file: Annotated[Path | None, typer.Option(help="A file with the key. Or set RAWSERVE_API_KEY.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the figures as JSON.")] = False,
) -> None:
    """Measure a running server's rate and latency, with made-up rows or your own."""
    if rate is not None and connections is not None:
        raise BenchError("give --rate (an open loop) or --connections (a closed one), not both")
    for (flag, most), value in zip(_MOST.items(), (rate, connections, duration, rows), strict=True):
        if value is not None and not 0 < value <= most:
            raise BenchError(f"{flag} is {value}; give more than 0 and at most {most}")
    key = _key(api_key_file)
    service = Service(url, key)
    served = service.choose(model)
    bodies = file_bodies(data, served, rows, _note) if data else made_bodies(served, rows, _note)
    service.trial(bodies[0])
    target = Target.of(service.predict_url, bodies, key)
    connections = min(OPEN_LOOP_CONNECTIONS, math.ceil(rate * duration)) if rate else connections or CONNECTIONS
    before = service.totals(served.name)
    try:
        if rate:
            report = open_loop(target, rate=rate, connections=connections, seconds=duration)
        else:
            report = closed_loop(target, connections=connections, seconds=duration)
    except OSError as error:
        raise BenchError(f"could not open {connections} connections to {url}: {str(error) or 'timed out'}") from None
    result = {
        "url": service.predict_url,
        "model": served.name,
        "version": served.version,
        "provider": served.provider,
        "rate": rate,
        "connections": connections,
        **figures(report, rows, before, service.totals(served.name)),
    }
    echo(json.dumps(result, indent=2) if as_json else "\n".join(render(result)))
    for warning in result["warnings"]:
        echo(f"warning: {warning}", sys.stderr)
    if not result["succeeded"]:
        raise BenchError("no request succeeded")


def _key(file: Path | None) -> str | None:
    """Keys are read as the server reads them, so its own file will do. The file's come last, and win."""
    keys = read_keys(Settings.model_construct(api_key=os.environ.get("RAWSERVE_API_KEY"), api_key_file=file))
    return keys[-1] if keys else None


def _note(text: str) -> None:
    echo(f"note: {text}", sys.stderr)
