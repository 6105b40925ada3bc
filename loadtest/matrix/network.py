"""One model through every way in over the network, beside its own library behind FastAPI."""

import subprocess
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import grpc
import numpy as np

from loadtest.grpc_requests import INFER, OPTIONS, Response, encode_rows
from loadtest.matrix import protocols
from loadtest.matrix.cases import Case
from loadtest.matrix.clients import over_grpc, over_http
from loadtest.matrix.timing import Rounds
from loadtest.peers.encodings import JsonRows
from loadtest.peers.libraries import Rows
from loadtest.peers.lineup import STOCK_UVICORN
from loadtest.processes import SERVE, Running, free_port, running
from rawserve.signature.features import Feature

_LIBRARY_APP = ["-m", "uvicorn", "loadtest.peers.library_app:app", "--port={port}", "--no-access-log"]


def check_scores(case: Case, rows: Rows, predictions: Sequence[Any], way: str) -> None:
    found = list(map(protocols.score_of, predictions))
    np.testing.assert_allclose(found, case.library(rows), rtol=0, atol=1e-4, err_msg=f"{way} gives other scores")


def measure(
    case: Case, model: Path, pickled: Path, features: Sequence[Feature], rounds: Rounds
) -> Iterator[dict[str, str]]:
    address = f"127.0.0.1:{(port := free_port())}"
    with ExitStack() as stack:
        ours = stack.enter_context(running([*SERVE, f"--grpc-port={port}"], model, row := case.rows[0]))
        secure = running(
            [*SERVE, f"--tls-cert-file={(pem := _certificate(model.parent))}"], model, row, certificate=pem
        )
        servers = _forms(ours, model.stem, features) | {
            "TLS": stack.enter_context(secure),
            "ASGI app": stack.enter_context(running(STOCK_UVICORN, model, row)),
            "Own library": stack.enter_context(running(_LIBRARY_APP, pickled, row)),
        }
        sample = case.rows[:100]
        check_scores(case, sample, _ask_grpc(address, encode_rows(features, sample)), "gRPC")
        for name, server in servers.items():
            check_scores(case, sample, server.predict(sample), name)
        for size, batches in case.requests().items():
            requests = [{"instances": rows} for rows in batches]
            rates = {name: over_http(each, requests, model.with_name(name)) for name, each in servers.items()}
            rates["gRPC"] = over_grpc(address, [encode_rows(features, rows) for rows in batches], size)
            rates["Own library"] = rates.pop("Own library")
            yield {"Rows": f"{size:,}", **rounds.compare(rates)}


def _forms(server: Running, name: str, features: Sequence[Feature]) -> dict[str, Running]:
    forms: dict[str, tuple[str, JsonRows]] = {
        "JSON rows": ("/predict", JsonRows()),
        "Bare rows": ("/predict", protocols.BareRows()),
        "Columns": ("/predict", protocols.JsonColumns()),
        "JSON Lines": ("/invocations", protocols.JsonLines()),
        "v2 JSON": (f"/v2/models/{name}/infer", protocols.JsonTensors(features)),
        "v2 binary": (f"/v2/models/{name}/infer", protocols.BinaryTensors(features)),
    }
    return {
        title: replace(server, url=server.url.replace("/predict", path), encoding=encoding)
        for title, (path, encoding) in forms.items()
    }


def _certificate(folder: Path) -> Path:
    """One file, with its key."""
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout - -subj /CN=localhost"
    made = subprocess.run([*command.split(), "-addext", "subjectAltName=IP:127.0.0.1"], capture_output=True, check=True)
    (path := folder / "server.pem").write_bytes(made.stdout)
    return path


def _ask_grpc(address: str, message: bytes) -> list[Any]:
    with grpc.insecure_channel(address, OPTIONS) as channel:
        reply = Response.FromString(channel.unary_unary(INFER)(message, wait_for_ready=True, timeout=30))
    return protocols.unpacked(reply.raw_output_contents[-1], reply.outputs[-1].datatype, reply.outputs[-1].shape)
