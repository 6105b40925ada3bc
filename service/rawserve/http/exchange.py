"""One HTTP request, from its headers to its reply. A prediction needs no web framework, task or future."""

from functools import partial
from time import monotonic
from typing import Protocol

from rawserve._core import LARGE_BYTES
from rawserve.http.compression import decompress, decompress_if_small
from rawserve.http.head import Head
from rawserve.http.replies import error_reply
from rawserve.serving.admission import Admission, Decoded
from rawserve.serving.errors import UnauthorisedError
from rawserve.serving.jobs import Body, Decoder, Headers, Job
from rawserve.serving.registry import Route, Served

CLIENT_LEFT = 499


class Client(Protocol):
    """The connection that an exchange came on. Each call is about the exchange whose turn it is."""

    admission: Admission

    def respond(self, status: int, headers: Headers, body: Body) -> None: ...
    def send(self, status: int, headers: Headers, body: Body, length: int) -> None: ...
    def send_continue(self) -> None: ...
    def ask_app(self, exchange: "Exchange") -> None: ...


class Exchange(Job):
    """The connection fills this in, and calls `advance` in its turn: once, or again as more of the body arrives.

    `early_body` is what arrived before its turn, and `refusal` what the connection found wrong by then. The client
    gets one reply, unless it leaves first.
    """

    __slots__ = (
        "_client", "_length", "_served", "_upload", "answered", "complete", "early_body", "head", "keep_alive",
        "refusal", "started",
    )  # fmt: skip

    def __init__(self, client: Client, head: Head, length: bytes, began: float) -> None:
        self.head = head
        self.began = began
        self.early_body = b""
        self.refusal: Exception | None = None
        self.keep_alive = True
        self.complete = self.started = self.answered = self.finished = False
        self._client = client
        self._length = length
        self._served: Served | None = None
        self._upload: bytearray | None = None

    @property
    def wants_continue(self) -> bool:
        return self._upload is None and self.head.headers.get(b"expect", b"").lower() == b"100-continue"

    def advance(self, body: bytes) -> None:
        head, admission = self.head, self._client.admission
        try:
            if not self.complete or head.route is None or self.refusal is not None:
                self._advance_without_decoding(body)
                return
            self.started = True
            self.received = now = monotonic()
            self.deadline = now + admission.timeout_s
            if self._upload:
                body = b"".join((self._upload, body))
                self._drop_upload()
            served, decoder = admission.admit(head.route, size := len(body))
            self._served = served
            plain = body if size < LARGE_BYTES else None
            if head.encoding and plain is not None:
                plain = decompress_if_small(body, head.encoding, admission.max_body_bytes)
            if plain is None:
                admission.submit_large(self, served, partial(self._decode_large, decoder, body), size)
            else:
                self.columns, self.form = decoder.decode(plain, head.headers)
                served.batcher.submit(self)
        except Exception as error:
            self.refuse(error)

    def answer(self, body: Body) -> None:
        if not self.answered:
            self._client.send(200, self.form.headers, body, len(body))

    def refuse(self, error: Exception) -> None:
        reply = error_reply(error)
        self._end(reply.status)
        self._client.respond(*reply)

    def abandon(self) -> None:
        """The client left, so its rows need not run."""
        self.answered = True
        if not self.finished:
            self._end(CLIENT_LEFT)

    def _advance_without_decoding(self, piece: bytes) -> None:
        """For a request that is refused, is no prediction, or is not yet whole."""
        is_first, self.started, self.early_body = not self.started, True, b""
        if self.refusal is not None:
            self.refuse(self.refusal)
        elif self.head.route is not None:
            self._hold(self.head.route, piece)
        elif is_first:
            self._client.ask_app(self)

    def _hold(self, route: Route, piece: bytes) -> None:
        """Keep a part of the body. What the headers alone show to be hopeless is refused before the rest comes."""
        admission = self._client.admission
        if self._upload is None:
            admission.admit(route, int(self._length.lstrip(b"0").strip() or 0))
            if self.wants_continue:
                self._client.send_continue()
            self._upload = bytearray()
        admission.admit(route, len(self._upload) + len(piece), len(self._upload))
        self._upload += piece
        admission.upload_bytes += len(piece)

    def _decode_large(self, decoder: Decoder, body: bytes) -> Decoded:
        head = self.head
        return decoder.decode(decompress(body, head.encoding, self._client.admission.max_body_bytes), head.headers)

    def _drop_upload(self) -> None:
        if self._upload:
            self._client.admission.upload_bytes -= len(self._upload)
            self._upload.clear()

    def _end(self, status: int) -> None:
        """Without a prediction. What was refused as HTTP, before it reached a route, is not counted."""
        self.finished = True
        if self.head.route is None or not self.started or not isinstance(self.refusal, UnauthorisedError | None):
            return
        self._drop_upload()
        if self._served is None:
            metrics = self._client.admission.registry.metrics_of(self.head.route)
        else:
            self._served.batcher.cancel(self)
            metrics = self._served.metrics
        metrics.record_refusal(status, monotonic() - self.began)
