"""What lets a request in, from its headers to its place in a queue."""

import random
from collections.abc import Callable
from time import monotonic

from rawserve._core import LARGE_BYTES, Columns
from rawserve.serving.budget import SMALL_BYTES, Budget, Claim
from rawserve.serving.errors import UnavailableError
from rawserve.serving.jobs import Job, ReplyForm
from rawserve.serving.keys import ApiKeys
from rawserve.serving.offload import DECODING
from rawserve.serving.registry import Destination, Registry
from rawserve.serving.served import Route, Served
from rawserve.signature.limits import over_limit

Decoded = tuple[Columns, ReplyForm, int]
"""With the size of the body that they were read from."""


class Admission:
    """What every request of a process must pass.

    `uploads` bounds what has arrived and is not yet decoded, and `replies` what is promised and not yet sent.
    """

    def __init__(
        self,
        registry: Registry,
        keys: ApiKeys,
        *,
        max_body_bytes: int,
        max_upload_bytes: int,
        max_reply_bytes: int,
        timeout_s: float,
    ) -> None:
        self.registry = registry
        self.keys = keys
        self.max_body_bytes = max_body_bytes
        self.timeout_s = timeout_s
        self.uploads = Budget(max_upload_bytes, "too many bodies are arriving (--max-upload-bytes)")
        self.replies = Budget(max_reply_bytes, "too many large replies are on their way (--max-reply-bytes)")

    def admit(self, job: Job, route: Route, size: int) -> Destination:
        """Where a request goes, unless it must be refused now. `size` is what its body announces, or has brought."""
        found = self.registry.routes.get(route)
        if found is None or size > self.max_body_bytes:
            self.registry.resolve(route.name)  # A 404 comes before a 413, and that before "not loaded yet".
            if size > self.max_body_bytes:
                raise self.body_too_large(size)
            found = self.registry.follow(route)
        destinations, split = found
        destination = destinations[0] if split is None else destinations[split.pick(job.routing_key)]
        served = destination[0]
        job.metrics = served.metrics
        served.batcher.check_room()
        return destination

    def admit_early(self, job: Job, route: Route, size: int) -> str:
        """As `admit`, for a request that will ask again, and must then be sent the same way. Returns its model."""
        job.routing_key = job.routing_key or random.randbytes(8)
        return self.admit(job, route, size)[0].name

    def count_refusal(self, job: Job, route: Route | None, status: int) -> None:
        metrics = job.metrics or self.registry.metrics.of((route and self.registry.name_of(route)) or "")
        metrics.record_refusal(status, monotonic() - job.began)

    def body_too_large(self, size: int) -> Exception:
        return over_limit(f"the body has at least {size} bytes", self.max_body_bytes, "max_body_bytes")

    def submit(self, job: Job, served: Served, columns: Columns, form: ReplyForm) -> None:
        """Queues a job, if there will be room for its reply. The transport gives that room back."""
        job.columns, job.form, job.rows = columns, form, len(columns)
        if job.rows > served.reply_size.small_rows or form.echoed_bytes:
            self._promise_reply(job, served)
        served.batcher.submit(job)

    def submit_large(self, job: Job, served: Served, decode: Callable[[], Decoded], body_bytes: int) -> None:
        """Decodes a job that has its `deadline` on a thread. It stays with this version, even if another takes over."""
        room = Claim(self.uploads, served.name)
        room.ask(max(body_bytes, LARGE_BYTES))  # A small one outlives its connection too, so it must count.

        def work() -> Decoded:
            if job.finished:
                raise UnavailableError("it has expired, or its client has left")
            served.batcher.check_room()
            return decode()

        def on_done(decoded: Decoded | Exception) -> None:
            room.set(0)
            served.batcher.unwatch(job)
            if job.finished:
                return
            if isinstance(decoded, Exception):
                job.refuse(decoded)
                return
            try:
                served.batcher.check_room()
                columns, form, job.body_bytes = decoded
                self.submit(job, served, columns, form)
            except Exception as error:
                job.refuse(error)

        served.batcher.watch(job)
        DECODING.run(served.name, work, on_done)

    def _promise_reply(self, job: Job, served: Served) -> None:
        if (size := served.reply_size.of(job.columns, job.form)) > SMALL_BYTES:
            if size > self.replies.limit:
                found = f"the reply to {job.rows} row(s) would have about {size} bytes"
                raise over_limit(found, self.replies.limit, "max_reply_bytes")
            job.reply_room = Claim(self.replies, served.name)
            job.reply_room.ask(size)
