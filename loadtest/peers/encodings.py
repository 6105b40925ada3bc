"""How rows travel to a server, and how its scores come back."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx
import numpy as np

from loadtest.peers.scoring import Scorer

Request = dict[str, Any]
"""The rows under `instances`, and perhaps a `context` and `parameters`."""
_HEADER_LENGTH = "Inference-Header-Content-Length"


class JsonRows:
    def encode(self, request: Request) -> tuple[dict[str, str], bytes]:
        """A request's headers and body."""
        return {"Content-Type": "application/json"}, json.dumps(request, separators=(",", ":")).encode()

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
        return {_HEADER_LENGTH: "0"}, super().encode(request)[1]

    def decode(self, reply: httpx.Response) -> list[Any]:
        return list(np.frombuffer(reply.content, "<f4", offset=int(reply.headers[_HEADER_LENGTH])))


@dataclass
class TritonTensors(TritonRows):
    """The graph's inputs as binary tensors. The client collates them, and its time is not counted."""

    scorer: Scorer

    def encode(self, request: Request) -> tuple[dict[str, str], bytes]:
        inputs, parts = [], []
        for name, array in self.scorer.collate(request["instances"]).items():
            if array.dtype == object:
                parts.append(b"".join(len(text).to_bytes(4, "little") + text for text in map(str.encode, array)))
            else:
                parts.append(array.tobytes())
            datatype = {"O": "BYTES", "i": "INT64", "f": "FP32"}[array.dtype.kind]
            size = {"binary_data_size": len(parts[-1])}
            inputs.append({"name": name, "shape": array.shape, "datatype": datatype, "parameters": size})
        header = json.dumps({"inputs": inputs, "parameters": {"binary_data_output": True}}).encode()
        return {_HEADER_LENGTH: str(len(header))}, header + b"".join(parts)
