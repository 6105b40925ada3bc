"""One HTTP request, from its headers to its reply. A prediction needs no web framework, task or future."""

from functools import partial
from time import monotonic
from typing import Protocol

from rawserve._core import LARGE_BYTES
from rawserve.http.compression import decompress, decompress_if_small
from rawserve.http.replies import error_reply
from rawserve.http.routes import PredictRoute, find_predict_route
from rawserve.serving.admission import Admission, Decoded
from rawserve.serving.jobs import Body, Decoder, Headers, Job, RequestHeaders
from rawserve.serving.registry import Served

CLIENT_LEFT = 499


class Client(Protocol):
    """The connection that an exchange came on. Each call is about the exchange whose turn it is."""

    admission: Admission

    def respond(self, status: int, headers: Headers, body: Body) -> None: ...
    def send_continue(self) -> None: ...
    def ask_app(self, exchange: "Exchange") -> None: ...


class Exchange(Job):
    """The connection fills this in, and calls `advance` in its turn: once, or again as more of the body arrives.

    `body` is what has arrived since the last call. The client's `respond` is called once, unless it leaves first.
    """

    __slots__ = (
        "_client", "_name", "_route", "_served", "_upload", "answered", "body", "complete", "headers", "keep_alive",
        "method", "refusal", "started", "url",
    )  # fmt: skip

    def __init__(self, client: Client, method: bytes, url: bytes, headers: RequestHeaders, began: float) -> None:
        self.method = method
        self.url = url
        self.headers = headers
        self.began = began
        self.body = b""
        self.refusal: Exception | None = None
        self.keep_alive = self.complete = self.started = self.answered = self.finished = False
        self._client = client
        self._name = ""
        self._route: PredictRoute | None = None
        self._served: Served | None = None
        self._upload: bytearray | None = None

    @property
    def path(self) -> bytes:
        return self.url.partition(b"?")[0]

    @property
    def wants_continue(self) -> bool:
        return self._upload is None and self.headers.get(b"expect", b"").lower() == b"100-continue"

    def advance(self) -> None:
        body, self.body = self.body, b""
        try:
            if not self.started:
                self.started = True
                if self.refusal is not None:
                    self.refuse(self.refusal)
                    return
                self._route = find_predict_route(self.url) if self.method == b"POST" else None
                if self._route is None:
                    self._client.ask_app(self)
                else:
                    self._authorise(self._route)
            if self._route is None:
                return
            if not self.complete:
                self._hold(self._route, body)
            else:
                self._submit(self._route, body)
        except Exception as error:
            self.refuse(error)

    def answer(self, body: Body) -> None:
        if not self.answered:
            self._client.respond(200, self.form.headers, body)

    def refuse(self, error: Exception) -> None:
        reply = error_reply(error)
        self._end(reply.status)
        self._client.respond(*reply)

    def abandon(self) -> None:
        """The client left, so its rows need not run."""
        self.answered = True
        if not self.finished:
            self._end(CLIENT_LEFT)

    def _authorise(self, route: PredictRoute) -> None:
        admission = self._client.admission
        try:
            self._name = admission.registry.resolve(route.name)
        finally:  # A 401 wins over a 404, which lists the models.
            admission.keys.check(self.headers.get(b"authorization", b""))

    def _find(self, route: PredictRoute) -> Served:
        served = self._client.admission.registry.find(self._name, route.version)
        served.batcher.check_room()
        return served

    def _hold(self, route: PredictRoute, piece: bytes) -> None:
        """Keep a part of the body. What the headers alone show to be hopeless is refused before the rest comes."""
        admission = self._client.admission
        if self._upload is None:
            admission.check_body(int(self.headers.get(b"content-length", 0)))
            self._find(route)
            if self.wants_continue:
                self._client.send_continue()
            self._upload = bytearray()
        admission.check_body(len(self._upload) + len(piece), len(self._upload))
        self._upload += piece
        admission.upload_bytes += len(piece)

    def _submit(self, route: PredictRoute, body: bytes) -> None:
        admission, headers = self._client.admission, self.headers
        self.received = monotonic()
        if self._upload:
            body = b"".join((self._upload, body))
            self._drop_upload()
        admission.check_body(len(body))
        self._served = served = self._find(route)
        decoder = served.decoder(route.protocol)
        plain = body if len(body) < LARGE_BYTES else None
        if plain is not None and b"content-encoding" in headers:
            plain = decompress_if_small(body, headers[b"content-encoding"], admission.max_body_bytes)
        if plain is None:
            admission.submit_large(self, served, partial(self._decode_large, decoder, body), len(body))
        else:
            admission.submit(self, served, decoder.decode(plain, headers))

    def _decode_large(self, decoder: Decoder, body: bytes) -> Decoded:
        encoding = self.headers.get(b"content-encoding", b"")
        return decoder.decode(decompress(body, encoding, self._client.admission.max_body_bytes), self.headers)

    def _drop_upload(self) -> None:
        if self._upload:
            self._client.admission.upload_bytes -= len(self._upload)
            self._upload.clear()

    def _end(self, status: int) -> None:
        """Without a prediction."""
        self.finished = True
        if self._route is not None:
            self._drop_upload()
            if self._served is not None:
                self._served.batcher.cancel(self)
            self._client.admission.registry.metrics.of(self._name).record_refusal(status, monotonic() - self.began)
