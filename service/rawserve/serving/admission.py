"""What lets a request in, from its headers to its place in a queue."""

from collections.abc import Callable
from dataclasses import dataclass

from rawserve._core import Columns
from rawserve.serving.errors import UnavailableError
from rawserve.serving.jobs import Decoder, Job, ReplyForm
from rawserve.serving.keys import Keys
from rawserve.serving.offload import DECODING, offload
from rawserve.serving.registry import Registry, Route, Served
from rawserve.signature.limits import over_limit

Decoded = tuple[Columns, ReplyForm]


@dataclass(slots=True)
class Admission:
    """What every request of a process must pass. `upload_bytes` are held for bodies that are not yet decoded."""

    registry: Registry
    keys: Keys
    max_body_bytes: int
    max_upload_bytes: int
    timeout_s: float
    upload_bytes: int = 0

    def admit(self, route: Route, size: int, own_upload_bytes: int = 0) -> tuple[Served, Decoder]:
        """Where a request goes, unless it must be refused now.

        `size` is what its body announces, or has brought so far. Its `own_upload_bytes` do not count against it.
        """
        found = self.registry.routes.get(route)
        if found is None:
            self.registry.resolve(route.name)  # A 404 comes before a 413, and that before "not loaded yet".
        if size > self.max_body_bytes:
            raise over_limit(f"the body has at least {size} bytes", self.max_body_bytes, "max_body_bytes")
        if self.upload_bytes - own_upload_bytes > self.max_upload_bytes:
            raise UnavailableError("overloaded: too many bodies are arriving (--max-upload-bytes); retry later")
        found = found or self.registry.follow(route)
        if not own_upload_bytes:  # A body that has begun is read to its end, when the queue may have room again.
            found[0].batcher.check_room()
        return found

    def submit_large(self, job: Job, served: Served, decode: Callable[[], Decoded], body_bytes: int) -> None:
        """Decodes a job that has its `deadline` on a thread. It stays with this version, even if another takes over."""

        def work() -> Decoded:
            if job.finished:
                raise UnavailableError("it has expired, or its client has left")
            served.batcher.check_room()
            return decode()

        def on_done(decoded: Decoded | Exception) -> None:
            self.upload_bytes -= body_bytes
            served.batcher.unwatch(job)
            if job.finished:
                return
            if isinstance(decoded, Exception):
                job.refuse(decoded)
                return
            try:
                served.batcher.check_room()
            except UnavailableError as error:
                job.refuse(error)
            else:
                job.columns, job.form = decoded
                served.batcher.submit(job)

        self.upload_bytes += body_bytes
        served.batcher.watch(job)
        offload(DECODING, work, on_done)
