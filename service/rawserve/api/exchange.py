"""The path of one prediction request. It needs no web framework, task or future."""

from collections.abc import Callable
from dataclasses import dataclass
from time import monotonic

from rawserve.api.compression import decompress
from rawserve.api.keys import Keys
from rawserve.api.protocol import Call, Protocol, RequestHeaders
from rawserve.api.replies import Reply, error_reply
from rawserve.artifact.predictions import Arrays, no_rows
from rawserve.serving.errors import UnavailableError
from rawserve.serving.jobs import Job
from rawserve.serving.registry import Registry, Served
from rawserve.signature.limits import over_limit

CLIENT_LEFT = 499


@dataclass(slots=True)
class Gate:
    """What every exchange of a process shares. `upload_bytes` are held for bodies that are not yet whole."""

    registry: Registry
    keys: Keys
    max_body_bytes: int
    max_upload_bytes: int
    timeout_ms: float
    upload_bytes: int = 0


class Exchange:
    """Call `admit` with the headers, `add` with each piece of the body, then `submit`.

    `respond` is called exactly once, from any of them or later, unless the client leaves first. After that, the
    remaining steps do nothing.
    """

    __slots__ = (
        "_body", "_call", "_decode_s", "_gate", "_headers", "_job", "_name", "_protocol", "_respond", "_served",
        "_started", "_version", "done",
    )  # fmt: skip
    _call: Call
    _served: Served

    def __init__(
        self, gate: Gate, protocol: Protocol, headers: RequestHeaders, respond: Callable[[Reply], None]
    ) -> None:
        self._gate = gate
        self._protocol = protocol
        self._headers = headers
        self._respond = respond
        self._body = bytearray()
        self._started = monotonic()
        self._name = ""
        self._job: Job | None = None
        self.done = False

    def admit(self, name: str | None = None, version: str | None = None) -> None:
        """Refuse what the headers alone show to be hopeless."""
        self._version = version
        try:
            try:
                self._name = self._gate.registry.resolve(name)
            finally:  # A 401 wins over a 404, which lists the models.
                self._gate.keys.check(self._headers.get(b"authorization", b""))
            self._check_size(int(self._headers.get(b"content-length", 0)))
            self._find()
        except Exception as error:
            self.fail(error)

    def add(self, piece: bytes) -> None:
        if self.done:
            return
        try:
            self._check_size(len(self._body) + len(piece))
            if self._gate.upload_bytes - len(self._body) > self._gate.max_upload_bytes:
                raise UnavailableError("overloaded: too many bodies are arriving (--max-upload-bytes); retry later")
        except Exception as error:
            self.fail(error)
        else:
            self._body += piece
            self._gate.upload_bytes += len(piece)

    def submit(self) -> None:
        if self.done:
            return
        started = monotonic()
        body = bytes(self._body)
        self._drop_body()
        try:
            # Again, because the version and the queue may have changed while the body arrived.
            self._served = served = self._find()
            if encoding := self._headers.get(b"content-encoding"):
                body = decompress(body, encoding, self._gate.max_body_bytes)
            self._call = call = self._protocol(served, body, self._headers)
            signature, most = served.model.signature, served.decoder.reader.limits.max_request_values
            cost = signature.cost(call.rows)
            if cost.values > most:
                found = f"the request has {cost.values} values, counting the context once for each row"
                raise over_limit(found, most, "max_request_values")
        except Exception as error:
            self.fail(error)
            return
        self._job = job = Job(call.rows, signature, cost, started + self._gate.timeout_ms / 1000, self._answer)
        job.queued_at = monotonic()
        self._decode_s = job.queued_at - started
        if call.rows:
            served.batcher.submit(job)
        else:
            self._answer(job, no_rows(served.model.manifest.outputs))

    def abandon(self) -> None:
        """The client left, so its rows need not run."""
        if not self.done:
            if self._job is not None:
                self._served.batcher.cancel(self._job)
            self._close(CLIENT_LEFT)

    def fail(self, error: Exception) -> None:
        if not self.done:
            reply = error_reply(error)
            self._close(reply.status)
            self._respond(reply)

    def _find(self) -> Served:
        served = self._gate.registry.find(self._name, self._version)
        served.batcher.check_room()
        return served

    def _check_size(self, size: int) -> None:
        if size > self._gate.max_body_bytes:
            raise over_limit(f"the body has at least {size} bytes", self._gate.max_body_bytes, "max_body_bytes")

    def _drop_body(self) -> None:
        self._gate.upload_bytes -= len(self._body)
        self._body.clear()

    def _answer(self, job: Job, answer: Arrays | Exception) -> None:
        if isinstance(answer, Exception):
            self.fail(answer)
            return
        started = monotonic()
        try:
            reply = self._call.encode(self._served, answer)
        except Exception as error:
            self.fail(error)
            return
        queue_s = started - job.queued_at - job.collate_s - job.infer_s
        self._close(reply.status, (self._decode_s, queue_s, job.collate_s, job.infer_s, monotonic() - started))
        self._respond(reply)

    def _close(self, status: int, stages_s: tuple[float, ...] = ()) -> None:
        self.done = True
        self._job = None
        self._drop_body()
        self._gate.registry.metrics.of(self._name).record_request(status, monotonic() - self._started, stages_s)
