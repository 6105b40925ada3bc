"""One HTTP request, from its headers to its reply. A prediction needs no web framework, task or future."""

from functools import partial
from time import monotonic
from typing import Protocol

from rawserve._core import LARGE_BYTES
from rawserve.http.compression import decompress, decompress_if_small
from rawserve.http.replies import error_reply
from rawserve.http.routes import find_predict_route
from rawserve.serving.admission import Admission, Decoded
from rawserve.serving.jobs import Body, Decoder, Headers, Job, RequestHeaders
from rawserve.serving.registry import Route, Served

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
        "_client", "_route", "_served", "_upload", "answered", "body", "complete", "headers", "keep_alive",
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
        self._route: Route | None = None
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
                elif (keys := self._client.admission.keys).required:  # Before a 404, which lists the models.
                    keys.check(self.headers.get(b"authorization", b""))
            if self._route is None:
                return
            if self.complete:
                self._submit(self._route, body)
            else:
                self._hold(self._route, body)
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

    def _hold(self, route: Route, piece: bytes) -> None:
        """Keep a part of the body. What the headers alone show to be hopeless is refused before the rest comes."""
        admission = self._client.admission
        if self._upload is None:
            admission.admit(route, int(self.headers.get(b"content-length", 0)))
            if self.wants_continue:
                self._client.send_continue()
            self._upload = bytearray()
        admission.admit(route, len(self._upload) + len(piece), len(self._upload))
        self._upload += piece
        admission.upload_bytes += len(piece)

    def _submit(self, route: Route, body: bytes) -> None:
        admission, headers = self._client.admission, self.headers
        self.received = now = monotonic()
        self.deadline = now + admission.timeout_s
        if self._upload:
            body = b"".join((self._upload, body))
            self._drop_upload()
        size = len(body)
        served, decoder = admission.admit(route, size)
        self._served = served
        plain = body if size < LARGE_BYTES else None
        if plain is not None and b"content-encoding" in headers:
            plain = decompress_if_small(body, headers[b"content-encoding"], admission.max_body_bytes)
        if plain is None:
            admission.submit_large(self, served, partial(self._decode_large, decoder, body), size)
        else:
            self.columns, self.form = decoder.decode(plain, headers)
            served.batcher.submit(self)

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
        if self._route is None:
            return
        self._drop_upload()
        if self._served is None:
            metrics = self._client.admission.registry.metrics_of(self._route)
        else:
            self._served.batcher.cancel(self)
            metrics = self._served.metrics
        metrics.record_refusal(status, monotonic() - self.began)
