"""Every server in the comparison. One whose best settings differ by shape has an entry for each."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from loadtest.peers.encodings import JsonRows, TritonRows, TritonTensors
from loadtest.peers.scoring import Scorer

# Rows a request, and connections.
SHAPES = {"crowd": (1, 64), "alone": (1, 1), "ranking": (100, 8), "shortlist": (500, 4)}
PEERS_PYTHON = ".venv-peers/bin/python"
STOCK_UVICORN = ["-m", "uvicorn", "--factory", "loadtest.peers.own_app:create", "--port={port}", "--no-access-log"]


@dataclass(frozen=True)
class Files:
    """The workload's model as exported, without its manifest, and with its inputs but none of its work."""

    exported: Path
    plain: Path
    hollow: Path


@dataclass(frozen=True)
class Entry:
    server: str
    variant: str
    file: Path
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


def lineup(files: Files, scorer: Scorer, device: str, mosec_batches: Mapping[str, Sequence[int]]) -> list[Entry]:
    """`mosec_batches` holds the batch sizes to try in each shape. The report takes the fastest."""

    def rawserve(server: str, file: Path, *shapes: str, flags: Sequence[str] = ()) -> Entry:
        serve = ["-m", "rawserve", "serve", "{model}", "--port={port}", "--threads=1", f"--device={device}"]
        return Entry(server, "", file, [*serve, *flags], shapes=shapes, python=sys.executable)

    def mosec(server: str, file: Path, *shapes: str) -> Iterator[Entry]:
        for batch in sorted({batch for shape in shapes for batch in mosec_batches[shape]}):
            flags = [f"--batch={batch}", f"--device={device}", "--port={port}", "--timeout=30000", "--log-level=error"]
            variant = f"batches of {batch}" if batch > 1 else "no batching"
            suited = tuple(shape for shape in shapes if batch in mosec_batches[shape])
            yield Entry(server, variant, file, ["-m", "loadtest.peers.tuned_mosec", *flags], "/inference", suited)

    def triton(name: str, variant: str, encoding: JsonRows, *shapes: str) -> Entry:
        arguments = ["-m", "loadtest.peers.tuned_triton", name, "--http-port={port}", "--http-thread-count=1"]
        return Entry("Triton", variant, files.plain, arguments, f"/v2/models/{name}/infer", shapes, encoding)

    on_a_gpu = [rawserve("rawserve-embeddings-cpu", files.exported, *SHAPES, flags=["--embeddings=cpu"])]
    return [
        rawserve("rawserve", files.exported, *SHAPES),
        rawserve("rawserve-no-kernels", files.exported, *SHAPES, flags=["--no-kernels"]),
        *(on_a_gpu if device != "cpu" else ()),
        rawserve("rawserve-setup", files.exported, "crowd", "ranking", flags=["--setup=loadtest.peers.own_app:setup"]),
        Entry(
            "rawserve-uvicorn", "", files.exported, STOCK_UVICORN, shapes=("crowd", "ranking"), python=sys.executable
        ),
        rawserve("rawserve-plain", files.plain, "crowd", "alone", "ranking"),
        *mosec("Mosec", files.plain, *SHAPES),
        Entry("FastAPI", "", files.plain, ["-m", "loadtest.peers.plain_fastapi", "{port}"]),
        triton("rows", "JSON rows", TritonRows(), *SHAPES),
        triton("tensors", "binary tensors", TritonTensors(scorer), "ranking"),
        rawserve("rawserve-hollow", files.hollow, "crowd", "ranking"),
        *mosec("Mosec-hollow", files.hollow, "crowd", "ranking"),
    ]
