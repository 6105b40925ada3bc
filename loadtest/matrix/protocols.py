"""Rows in each of the service's other HTTP forms, and the scores in its replies."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import httpx
import numpy as np

from loadtest.grpc_requests import tensors_of
from loadtest.peers.encodings import HEADER_LENGTH, JsonRows, Request, binary_request, compact
from rawserve.signature.features import Feature


def score_of(prediction: Any) -> Any:
    """A classifier's is its last class's probability."""
    while isinstance(prediction, dict | list):
        *_, prediction = prediction.values() if isinstance(prediction, dict) else prediction
    return prediction


class BareRows(JsonRows):
    def encode(self, request: Request) -> tuple[dict[str, str], bytes]:
        return super().encode(request)[0], compact(request["instances"])


class JsonColumns(JsonRows):
    def encode(self, request: Request) -> tuple[dict[str, str], bytes]:
        rows = request["instances"]
        return super().encode({"inputs": {name: [row[name] for row in rows] for name in rows[0]}})

    def decode(self, reply: httpx.Response) -> list[Any]:
        outputs = reply.json()["outputs"]
        return list([*outputs.values()][-1] if isinstance(outputs, dict) else outputs)


class JsonLines(JsonRows):
    def encode(self, request: Request) -> tuple[dict[str, str], bytes]:
        return {"Content-Type": "application/jsonlines"}, b"\n".join(map(compact, request["instances"]))

    def decode(self, reply: httpx.Response) -> list[Any]:
        return [json.loads(line)["predictions"][0] for line in reply.content.splitlines()]


@dataclass
class JsonTensors(JsonRows):
    features: Sequence[Feature]

    def encode(self, request: Request) -> tuple[dict[str, str], bytes]:
        tensors = tensors_of(self.features, request["instances"])
        return super().encode({"inputs": [info | {"data": data} for info, data, _ in tensors]})

    def decode(self, reply: httpx.Response) -> list[Any]:
        last = reply.json()["outputs"][-1]
        return list(np.reshape(last["data"], last["shape"]).tolist())


class BinaryTensors(JsonTensors):
    def encode(self, request: Request) -> tuple[dict[str, str], bytes]:
        return binary_request([(info, raw) for info, _, raw in tensors_of(self.features, request["instances"])])

    def decode(self, reply: httpx.Response) -> list[Any]:
        last = json.loads(reply.content[: int(reply.headers[HEADER_LENGTH])])["outputs"][-1]
        return unpacked(reply.content[-last["parameters"]["binary_data_size"] :], last["datatype"], last["shape"])


def unpacked(raw: bytes, datatype: str, shape: Sequence[int]) -> list[Any]:
    return list(np.frombuffer(raw, {"FP32": "<f4", "FP64": "<f8"}[datatype]).reshape(shape).tolist())
