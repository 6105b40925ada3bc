"""The soak's gRPC client. It goes straight to the server, and its replies are judged as the others' are."""

import json
import time
from random import Random
from threading import Event
from typing import Any

import grpc
import numpy as np

from loadtest.grpc_requests import INFER, OPTIONS, Response, encode_rows
from loadtest.soak.model import FEATURES
from loadtest.soak.releases import PATIENCE_S, Releases
from loadtest.soak.traffic import BAD, BATCH_ROWS, BEAT_S, Ledger, made_up_rows

KINDS = ["gRPC"] * 12 + ["gRPC, larger than a batch", "gRPC, cancelled", "fails in the graph"]
_STATUSES = {"INVALID_ARGUMENT": 400, "INTERNAL": 500}
_TYPES = {"INT64": "<i8", "FP32": "<f4"}


class GrpcClient:
    """Connects anew for each round of its kinds, so that it meets both workers.

    It also does after a lost call. A channel that lost its worker while connecting sends nothing for a second.
    """

    def __init__(self, address: str, releases: Releases, random: Random) -> None:
        self.ledger = Ledger(releases)
        self._address, self._releases, self._random = address, releases, random

    def run(self, stop: Event) -> None:
        while not (stop.is_set() and self.ledger.sent):
            with grpc.insecure_channel(self._address, OPTIONS) as channel:
                for kind in self._random.sample(KINDS, len(KINDS)):
                    time.sleep(BEAT_S)
                    lost_before = len(self.ledger.lost)
                    self._send(channel.unary_unary(INFER), kind)
                    if len(self.ledger.lost) > lost_before:
                        break

    def _send(self, infer: Any, kind: str) -> None:
        sizes = (BATCH_ROWS + 1, 5 * BATCH_ROWS) if "larger" in kind else (1, 20)
        rows = [row | {"country": row.get("country") or "FR"} for row in made_up_rows(self._random, *sizes)]
        if kind in BAD:
            self._random.choice(rows).update(self._random.choice(BAD[kind][1]))
        settled, started = self._releases.settled, time.monotonic()
        call = infer.future(encode_rows(FEATURES, rows), timeout=PATIENCE_S)
        if "cancelled" in kind:
            self.ledger.sent[kind] += 1
            time.sleep(self._random.choice([0, 0.001, 0.004]))
            call.cancel()
        elif kind in BAD:
            self.ledger.judge_bad(kind, *_as_http(call), started)
        else:
            self.ledger.judge_good(kind, rows, *_as_http(call), settled, started)


def _as_http(call: Any) -> tuple[int, bytes]:
    """A lost connection is UNAVAILABLE too, so only the server's own words make a 503."""
    try:
        reply = Response.FromString(call.result())
    except grpc.RpcError as error:
        status = 503 if error.details().endswith("retry later") else _STATUSES.get(error.code().name, 0)
        return status, json.dumps({"error": error.details()}).encode()
    pairs = zip(reply.outputs, reply.raw_output_contents, strict=True)
    columns = {output.name: np.frombuffer(raw, _TYPES[output.datatype]).tolist() for output, raw in pairs}
    return 200, json.dumps({"predictions": columns, "version": reply.model_version}).encode()
