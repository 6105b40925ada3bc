"""The few requests around a run: which model serves, whether it takes the rows, and what the server measured."""

import re
import ssl
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from typing import Any
from urllib.parse import quote, unquote, urlsplit

import msgspec
from prometheus_client.parser import text_string_to_metric_families

from rawserve.bench.errors import BenchError
from rawserve.signature.batch import AnyFeature

TIMEOUT_S = 30
_ROUTE = re.compile(r"(?:(?:/v1)?/models/(?P<name>[^/]+)(?:/versions/[^/]+)?[/:]|/)predict$")
_ADVICE = {401: "; give the key in RAWSERVE_API_KEY or --api-key-file"}

Totals = dict[tuple[str, str], float]
"""A model's histogram sums and counts, by sample name and stage."""


class ServedModel(msgspec.Struct):
    """One entry of `GET /models`. A file with no manifest has no `format`."""

    name: str
    version: str
    provider: str
    format: int | None
    features: tuple[AnyFeature, ...]
    example: dict[str, list[dict[str, Any]]]


class _Listing(msgspec.Struct):
    models: list[ServedModel]


class Service:
    """A running server, as seen from outside.

    `http.client` uses no proxy and follows no redirect, so the key goes only where the load goes.
    """

    def __init__(self, url: str, key: str | None) -> None:
        try:
            parts = urlsplit(url)
            self._port = parts.port or (443 if parts.scheme == "https" else 80)
        except ValueError as error:
            raise BenchError(f"{url} is not an address: {error}") from None
        if parts.username is not None:
            raise BenchError(f"the URL cannot hold a user or password{_ADVICE[401]}")
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise BenchError(f"{url} is not an address such as http://127.0.0.1:8000")
        self._host, self._origin, self._key = parts.hostname, f"{parts.scheme}://{parts.netloc}", key
        self._connection = HTTPSConnection if parts.scheme == "https" else HTTPConnection
        path = quote(parts.path.rstrip("/"), safe="/:%")
        route = _ROUTE.search(path)
        self._root = path[: route.start()] if route else path
        self._route = route[0] if route else "/predict"
        self._named = unquote(route["name"]) if route and route["name"] else None

    @property
    def predict_url(self) -> str:
        return self._origin + self._root + self._route

    def choose(self, name: str | None) -> ServedModel:
        """Find the model, and point `predict_url` at it."""
        if name and self._named and name != self._named:
            raise BenchError(f"the URL names the model {self._named}, but --model names {name}; give only one")
        if name and not self._named:
            self._route = f"/models/{quote(name, safe='')}/predict"
        try:
            models = {one.name: one for one in msgspec.json.decode(self._ask("/models"), type=_Listing).models}
        except msgspec.DecodeError as error:
            raise BenchError(f"{self._origin}{self._root}/models is not this rawserve's model list: {error}") from None
        if not models:
            raise BenchError(f"{self._origin} has loaded no model yet; wait for /readyz")
        name = name or self._named or (next(iter(models)) if len(models) == 1 else self._default())
        if name is None or name not in models:
            cause = f"no model named {name}" if name else "several models"
            raise BenchError(f"{self._origin} serves {cause}; give --model one of: {', '.join(sorted(models))}")
        return models[name]

    def trial(self, body: bytes) -> None:
        self._ask(self._route, body)

    def totals(self, model: str) -> Totals | None:
        """None where /metrics cannot be read, as behind a gateway that hides it."""
        with suppress(BenchError, ValueError):
            return {
                (sample.name, sample.labels.get("stage", "")): sample.value
                for family in text_string_to_metric_families(self._ask("/metrics").decode())
                for sample in family.samples
                if sample.labels.get("model") == model and sample.name.endswith(("_sum", "_count"))
            }
        return None

    def _default(self) -> str | None:
        """The listing does not mark `--default-model`, but the reply to no rows names it."""
        with suppress(BenchError, msgspec.DecodeError):
            return msgspec.json.decode(self._ask(self._route, b"[]"), type=dict[str, Any]).get("model")
        return None

    def _ask(self, route: str, body: bytes | None = None) -> bytes:
        url = self._origin + self._root + route
        headers = {"content-type": b"application/json"}
        if self._key:
            headers["authorization"] = f"Bearer {self._key}".encode()
        try:
            with closing(self._connection(self._host, self._port, timeout=TIMEOUT_S)) as connection:
                # A server may refuse a body and close before it has all been sent; its reply still says why.
                with suppress(BrokenPipeError, ConnectionResetError):
                    connection.request("GET" if body is None else "POST", self._root + route, body, headers)
                if connection.sock is None:
                    raise ConnectionResetError("the connection was closed")
                reply = connection.getresponse()
                content = reply.read()
        except ssl.SSLCertVerificationError as error:
            raise BenchError(f"{url}: {error.verify_message}; SSL_CERT_FILE can name a certificate to trust") from None
        except (OSError, HTTPException, UnicodeError) as error:
            cause = " ".join(str(getattr(error, "strerror", None) or error).split())
            raise BenchError(f"no answer from {url}: {cause}; check the scheme, host and port") from None
        if reply.status == 200:
            return content
        cause = reply.reason
        with suppress(msgspec.DecodeError):
            cause = " ".join(msgspec.json.decode(content, type=dict[str, str]).get("error", cause).split())
        if body is not None:
            raise BenchError(f"the trial request to {url} got {reply.status}: {cause}")
        advice = _ADVICE.get(reply.status, "; give the server's root or a route that ends in predict")
        raise BenchError(f"{url} answered {reply.status}: {cause}{advice}")
