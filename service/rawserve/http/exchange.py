"""One HTTP request, from its headers to its reply. A prediction needs no web framework, task or future."""

import asyncio
from functools import partial
from typing import Protocol

from rawserve._core import LARGE_BYTES
from rawserve.http.compression import decompress, decompress_if_small
from rawserve.http.context import HttpContext
from rawserve.http.head import Head
from rawserve.http.replies import Reply, error_reply
from rawserve.protocols.native import check_query
from rawserve.serving.admission import Decoded
from rawserve.serving.budget import SMALL_BYTES, Claim
from rawserve.serving.errors import UnavailableError
from rawserve.serving.jobs import Body, Headers, Job, SentRequest
from rawserve.serving.registry import Destination
from rawserve.serving.served import Served
from rawserve.serving.statuses import CLIENT_LEFT


class Client(Protocol):
    """The connection that an exchange came on."""

    context: HttpContext

    def respond(self, exchange: "Exchange", reply: Reply) -> None: ...
    def send(self, exchange: "Exchange", status: int, headers: Headers, body: Body, length: int) -> None: ...
    def send_continue(self) -> None: ...


class Exchange(Job):
    """One request on a connection, and its reply.

    The connection calls `finish` with the body's last piece. If that is not its first, `open` and `add` come before.

    The client gets one reply, unless it leaves first. A refusal may come before the request is `complete`.
    """

    __slots__ = ("_client", "_served", "_task", "_upload", "answered", "complete", "head", "keep_alive")

    def __init__(self, client: Client, head: Head, began: float) -> None:
        self.head = head
        self.began = began
        self.keep_alive = head.keep_alive
        self.complete = self.answered = self.finished = False
        self.body_bytes, self.routing_key = 0, head.routing_key
        self.reply_room = self.metrics = self.sent = None
        self._client = client
        self._served: Served | None = None
        self._task: asyncio.Task[None] | None = None
        self._upload: tuple[bytearray, Claim] | None = None

    @property
    def awaits_continue(self) -> bool:
        return self._upload is None and self.head.expects_continue

    def open(self, length: int) -> None:
        """What the head alone shows to be hopeless is refused before the rest comes. `length` is 0 if unknown."""
        self.body_bytes, admission = length, self._client.context.admission
        try:
            if self.head.route is None:
                self._ask_app()
                return
            name = admission.admit_early(self, self.head.route, length)
            admission.uploads.check(name, length)
            if self.awaits_continue:
                self._client.send_continue()
            self._upload = bytearray(), Claim(admission.uploads, name)
        except Exception as error:
            self.refuse(error)

    def add(self, piece: bytes) -> None:
        """A body that has begun is read to its end even if the queue fills, since that may have room again by then."""
        if self._upload is None:
            return
        (body, room), admission = self._upload, self._client.context.admission
        try:
            if (size := len(body) + len(piece)) > admission.max_body_bytes:
                raise admission.body_too_large(size)
            room.ask(size)
            body += piece
        except Exception as error:
            self.refuse(error)

    def finish(self, body: bytes, now: float) -> None:
        self.complete, head, admission = True, self.head, self._client.context.admission
        if self.answered:
            return
        try:
            if head.route is None:
                self._ask_app()
                return
            self.received, self.deadline = now, now + admission.timeout_s
            if self._upload is not None:
                body = b"".join((self._upload[0], body)) if self._upload[0] else body
                self._drop_upload()
            self.body_bytes = size = len(body)
            served, decoder, observers = destination = admission.admit(self, head.route, size)
            self._served = served
            if head.query:
                check_query(head.query)
            if size >= LARGE_BYTES or head.encoding:
                most = admission.max_body_bytes
                plain = decompress_if_small(body, head.encoding, most) if size < LARGE_BYTES else None
                if plain is None:
                    admission.submit_large(self, served, partial(self._decode_large, destination, body), size)
                    return
                body, self.body_bytes = plain, len(plain)
            columns, form = decoder.decode(body, head.headers)
            if observers:
                self.sent = SentRequest(body, head.headers, observers)
            admission.submit(self, served, columns, form)
        except Exception as error:
            self.refuse(error)

    def finish_in_turn(self, body: bytes, now: float) -> None:
        """For a whole request that comes when the loop's turn is used up. A refusal costs no more than waiting does."""
        self.complete, self.body_bytes, context = True, len(body), self._client.context
        try:
            lane = context.admission.admit_early(self, self.head.route, len(body)) if self.head.route else None
            if lane is None or context.turns.allows(lane):
                self.finish(body, now)
                return
            if len(body) > SMALL_BYTES:
                self._upload = bytearray(), Claim(context.admission.uploads, lane)
                self._upload[1].ask(len(body))
            context.turns.wait(lane, partial(self.finish, body, now))
        except Exception as error:
            self.refuse(error)

    def answer(self, body: Body) -> None:
        if not self.answered:
            self._client.send(self, 200, self.form.headers, body, len(body))

    def refuse(self, error: Exception) -> None:
        if not self.answered:
            reply = error_reply(error)
            self._end(reply.status)
            self._client.respond(self, reply)

    def abandon(self) -> None:
        """The client left, so its rows need not run."""
        self.answered = True
        if not self.finished:
            self._end(None if self.head.route is None else CLIENT_LEFT)

    def _ask_app(self) -> None:
        self._task = self._task or self._client.context.ask_app(self.head, self._pass_on)

    def _pass_on(self, reply: Reply) -> None:
        context, self._task = self._client.context, None
        self.reply_room = Claim(context.admission.replies, context.lane_of(self.head.url))
        try:
            self.reply_room.ask(len(reply.body))
        except UnavailableError as error:
            self.refuse(error)
            return
        self._count(reply.status if 400 <= reply.status < 500 else None)  # A probe's 503 is its answer.
        self._client.respond(self, reply)

    def _decode_large(self, destination: Destination, body: bytes) -> Decoded:
        _, decoder, observers = destination
        plain = decompress(body, self.head.encoding, self._client.context.admission.max_body_bytes)
        self.sent = SentRequest(plain, self.head.headers, observers) if observers else None
        return *decoder.decode(plain, self.head.headers), len(plain)

    def _drop_upload(self) -> None:
        if self._upload is not None:
            self._upload[1].set(0)
            self._upload = None

    def _end(self, status: int | None) -> None:
        """Without an answer. All that it holds is given back."""
        self._drop_upload()
        if self.reply_room is not None:
            self.reply_room.set(0)
        if self._task is not None:
            self._task.cancel()
        if self._served is not None:
            self._served.batcher.cancel(self)
        self._count(status)

    def _count(self, status: int | None) -> None:
        self.finished = True
        if status is not None:
            self._client.context.admission.count_refusal(self, self.head.route, status)
