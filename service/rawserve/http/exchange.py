"""One HTTP request, from its headers to its reply. A prediction needs no web framework, task or future."""

from functools import partial
from time import monotonic
from typing import Protocol

from rawserve._core import LARGE_BYTES
from rawserve.http.compression import decompress, decompress_if_small
from rawserve.http.head import Head
from rawserve.http.replies import error_reply
from rawserve.serving.admission import Admission, Decoded
from rawserve.serving.jobs import Body, Decoder, Headers, Job
from rawserve.serving.registry import Served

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

    Until that turn, `keep` takes the body. The client gets one reply, unless it leaves first.
    """

    __slots__ = (
        "_client", "_length", "_served", "_upload", "answered", "complete", "head", "keep_alive", "refusal", "started",
    )  # fmt: skip

    def __init__(self, client: Client, head: Head, length: bytes, began: float) -> None:
        self.head = head
        self.began = began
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

    def turn_away(self, refusal: Exception | None) -> None:
        """The connection closes after this reply, which is not counted among the predictions."""
        self.refusal, self.keep_alive, self.head.route = refusal, False, None

    def keep(self, piece: bytes) -> None:
        """Only a prediction has a use for a body."""
        if piece and self.head.route is not None and self.refusal is None:
            self._upload = self._upload or bytearray()
            self._upload += piece
            self._client.admission.upload_bytes += len(piece)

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
        """What the headers alone show to be hopeless is refused before the rest of its body comes."""
        route, admission = self.head.route, self._client.admission
        is_first, self.started = not self.started, True
        if self.refusal is not None:
            self.refuse(self.refusal)
        elif route is None:
            if is_first:
                self._client.ask_app(self)
        else:
            if is_first:
                admission.admit(route, int(self._length.strip().lstrip(b"0") or 0))
                if self.wants_continue:
                    self._client.send_continue()
                self._upload = self._upload or bytearray()
            held = len(self._upload or b"")
            admission.admit(route, held + len(piece), held)
            self.keep(piece)

    def _decode_large(self, decoder: Decoder, body: bytes) -> Decoded:
        head = self.head
        return decoder.decode(decompress(body, head.encoding, self._client.admission.max_body_bytes), head.headers)

    def _drop_upload(self) -> None:
        if self._upload:
            self._client.admission.upload_bytes -= len(self._upload)
            self._upload.clear()

    def _end(self, status: int) -> None:
        """Without a prediction."""
        self.finished = True
        self._drop_upload()
        if self.head.route is None or not self.started:
            return
        if self._served is None:
            metrics = self._client.admission.registry.metrics_of(self.head.route)
        else:
            self._served.batcher.cancel(self)
            metrics = self._served.metrics
        metrics.record_refusal(status, monotonic() - self.began)
