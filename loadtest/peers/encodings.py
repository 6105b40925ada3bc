"""How rows travel to a server, and how its scores come back."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from random import choice, randbytes, randrange
from typing import Any

import httpx
import numpy as np

from loadtest.peers.scoring import Scorer
from rawserve.protocols.tensors import pack

Request = dict[str, Any]
"""The rows under `instances`, and perhaps a `context` and `parameters`."""
HEADER_LENGTH = "Inference-Header-Content-Length"
_DATATYPES = {"O": "BYTES", "i": "INT64", "f": "FP32"}


def compact(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()


def proxy_headers() -> dict[str, str]:
    """As `post.lua` adds."""
    return {
        "x-request-id": randbytes(16).hex(),
        "traceparent": f"00-{randbytes(16).hex()}-{randbytes(8).hex()}-01",
        "x-forwarded-for": f"198.18.{randrange(256)}.{randrange(1, 255)}",
        "user-agent": choice(["python-httpx/0.28.1", "okhttp/4.12.0", "Go-http-client/1.1"]),
    }


class JsonRows:
    def encode(self, request: Request) -> tuple[dict[str, str], bytes]:
        """A request's headers and body."""
        return {"Content-Type": "application/json"}, compact(request)

    def decode(self, reply: httpx.Response) -> list[Any]:
        return list(reply.json()["predictions"])

    def write(self, path: Path, requests: Sequence[Request]) -> Path:
        """Write the requests as `post.lua` reads them."""
        with path.open("wb") as file:
            for headers, body in map(self.encode, requests):
                fields = "".join(f" {name}={value}" for name, value in headers.items())
                file.write(f"{len(body)}{fields}\n".encode() + body)
        return path


class TritonRows(JsonRows):
    """The same JSON as a raw binary request, which spares Triton a header to parse."""

    def encode(self, request: Request) -> tuple[dict[str, str], bytes]:
        return {HEADER_LENGTH: "0"}, super().encode(request)[1]

    def decode(self, reply: httpx.Response) -> list[Any]:
        return list(np.frombuffer(reply.content, "<f4", offset=int(reply.headers[HEADER_LENGTH])))


@dataclass
class TritonTensors(TritonRows):
    """The graph's inputs as binary tensors. The client collates them, and its time is not counted."""

    scorer: Scorer

    def encode(self, request: Request) -> tuple[dict[str, str], bytes]:
        tensors = []
        for name, array in self.scorer.collate(request["instances"]).items():
            info = {"name": name, "shape": array.shape, "datatype": _DATATYPES[array.dtype.kind]}
            tensors.append((info, pack(array)))
        return binary_request(tensors)


def binary_request(tensors: Sequence[tuple[dict[str, Any], bytes]]) -> tuple[dict[str, str], bytes]:
    """Of the Open Inference Protocol, from each tensor's description and bytes."""
    inputs = [info | {"parameters": {"binary_data_size": len(raw)}} for info, raw in tensors]
    header = compact({"inputs": inputs, "parameters": {"binary_data_output": True}})
    return {HEADER_LENGTH: str(len(header))}, header + b"".join(raw for _, raw in tensors)
