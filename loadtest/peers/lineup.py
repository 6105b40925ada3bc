"""Every server in the comparison. One whose best settings differ by shape has an entry for each."""

import sys
from dataclasses import dataclass, field
from pathlib import Path

from loadtest.peers.encodings import JsonRows, TritonRows, TritonTensors
from loadtest.peers.scoring import Scorer

# Rows a request, and connections.
SHAPES = {"crowd": (1, 64), "alone": (1, 1), "ranking": (100, 8)}
PEERS_PYTHON = ".venv-peers/bin/python"


@dataclass(frozen=True)
class Entry:
    server: str
    variant: str
    arguments: list[str]
    path: str = "/predict"
    shapes: tuple[str, ...] = tuple(SHAPES)
    encoding: JsonRows = field(default_factory=JsonRows)
    python: str = PEERS_PYTHON

    @property
    def name(self) -> str:
        return f"{self.server}, {self.variant}" if self.variant else self.server

    @property
    def is_peer(self) -> bool:
        return self.python == PEERS_PYTHON


def lineup(model: Path, plain: Path, scorer: Scorer, device: str) -> list[Entry]:
    def rawserve(server: str, file: Path) -> Entry:
        serve = ["-m", "rawserve", "serve", str(file), "--port={port}", "--threads=1", f"--device={device}"]
        return Entry(server, "", serve, python=sys.executable)

    def mosec(batch: int, *shapes: str) -> Entry:
        flags = [f"--batch={batch}", "--port={port}", "--timeout=30000", "--log-level=error"]
        variant = f"batches of {batch}" if batch > 1 else "no batching"
        return Entry("Mosec", variant, ["-m", "loadtest.peers.tuned_mosec", *flags], "/inference", shapes)

    def triton(name: str, variant: str, encoding: JsonRows, *shapes: str) -> Entry:
        arguments = ["-m", "loadtest.peers.tuned_triton", name, "--http-port={port}", "--http-thread-count=1"]
        return Entry("Triton", variant, arguments, f"/v2/models/{name}/infer", shapes, encoding)

    return [
        rawserve("rawserve", model),
        rawserve("rawserve-plain", plain),
        Entry("FastAPI", "", ["-m", "loadtest.peers.plain_fastapi", "{port}"]),
        mosec(64, "crowd"),
        mosec(4, "ranking"),
        mosec(1, "alone", "ranking"),
        triton("rows", "JSON rows", TritonRows(), *SHAPES),
        triton("tensors", "binary tensors", TritonTensors(scorer), "ranking"),
    ]
