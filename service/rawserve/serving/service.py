"""The models of one process, and the one way into their queues."""

import asyncio
import random
from collections.abc import AsyncIterator, Callable, Coroutine, Sequence
from contextlib import asynccontextmanager
from contextvars import ContextVar
from functools import partial
from time import monotonic
from typing import Any, NamedTuple

import numpy as np

from rawserve._core import LARGE_BYTES, Columns, release_free_memory
from rawserve.artifact.devices import choose_device
from rawserve.artifact.python_rows import Row, Rows, request_json
from rawserve.artifact.retrieval import Query
from rawserve.artifact.shared_memory import SharedMemory
from rawserve.serving.admission.budget import SMALL_BYTES, Budget, Reservation, check_body_size
from rawserve.serving.admission.compression import CONTENT_ENCODING, decompress, decompress_if_small
from rawserve.serving.admission.keys import ApiKeys, read_keys
from rawserve.serving.admission.reply_size import JSON_VALUE_BYTES
from rawserve.serving.background import BackgroundPolls, FileWatcher
from rawserve.serving.batching.offload import DECODING
from rawserve.serving.batching.queue import CatalogueScan
from rawserve.serving.errors import UnavailableError, status_of
from rawserve.serving.jobs import REQUEST_ID, ROUTING_KEY, Answer, AwaitedJob, Job, ResponseEncoder, Route, SentRequest
from rawserve.serving.memory import sparing_the_collector
from rawserve.serving.metrics.collector import Metrics
from rawserve.serving.metrics.store import CellStore
from rawserve.serving.observers.log_files import prepare_folder
from rawserve.serving.observers.prediction_log import PredictionLog
from rawserve.serving.python_calls import PythonDecoder, RetrievalDecoder, with_keys
from rawserve.serving.repository.journal import Journal
from rawserve.serving.repository.registry import Destination, Registry
from rawserve.serving.repository.reloading import Reloader
from rawserve.serving.versions import ModelVersion
from rawserve.settings import Settings
from rawserve.signature.errors import LimitError
from rawserve.signature.limits import over_limit

CURRENT_REQUEST_ID: ContextVar[bytes] = ContextVar("request_id", default=b"")
"""That of the HTTP request which a user's route is answering, for the prediction log."""
TICK_S = 0.1
_RELEASE_MEMORY_S, _LAST_LINES_S = 2, 3

_Decoded = tuple[Columns, ResponseEncoder, int, SentRequest | None]


class Worker(NamedTuple):
    """One of several processes, and what it shares with the others."""

    number: int
    store: CellStore
    journal: Journal
    memory: SharedMemory | None


class Service:
    """The models that an app serves, with their queues, rollouts and metrics. `answer` and `retrieve` are public.

    `create_app` makes one, as `app.state.service`, and the app's lifespan runs it.

    Examples:
        >>> import rawserve
        >>> from fastapi.testclient import TestClient
        >>> app = rawserve.create_app("models/demo/demo.onnx", device="cpu")
        >>> @app.get("/clicks")
        ... async def clicks(price: float) -> float:
        ...     reply = await app.state.service.answer({"price": price}, {"country": "DE"})
        ...     return round(reply["predictions"][0], 3)
        >>> with TestClient(app) as client:
        ...     client.get("/clicks?price=5").json()
        0.792
    """

    def __init__(self, settings: Settings, worker: Worker | None = None) -> None:
        """Checks the settings, the device and the path, so that a mistake shows before any port opens."""
        self.settings = settings
        self.metrics = Metrics(worker.store if worker else CellStore())
        self.registry = Registry(settings, self.metrics)
        self.polls = BackgroundPolls(self.metrics.worker, settings.poll_s, settings.stuck_s)
        # `uploads` bounds what has arrived and is not yet decoded, and `replies` what is promised and not yet sent.
        self.uploads = Budget(settings.max_upload_bytes, "too many bodies are arriving (--max-upload-bytes)")
        self.replies = Budget(settings.max_reply_bytes, "too many large replies are on their way (--max-reply-bytes)")
        self.max_body_bytes, self._timeout_s = settings.max_body_bytes, settings.timeout_ms / 1000
        if settings.prediction_log is not None:
            prepare_folder(settings.prediction_log)
        device = choose_device(
            settings.device, worker.number if worker else 0, settings.embeddings, settings.cpu_fallback
        )
        self._make_reloader = partial(
            Reloader, self.registry, device, worker and worker.journal, worker and worker.memory
        )
        self._make_reloader()
        self._key_file = FileWatcher("keys", [settings.api_key_file], partial(read_keys, settings, is_renewal=True))
        self.keys = ApiKeys(read_keys(settings))
        self._loop: asyncio.AbstractEventLoop | None = None

    async def answer(
        self,
        rows: Rows,
        context: Row | None = None,
        *,
        model: str | None = None,
        routing_key: str | int | None = None,
        **parameters: Any,
    ) -> dict[str, Any]:
        """Score, rank or explain rows, in the same batches, rollout, metrics and prediction log as `POST /predict`.

        Args:
            rows: As for `Model.answer`, within the service's limits on a request.
            context: Features that all the rows share.
            model: A model's name. With none, the model behind `/predict`.
            routing_key: As the `X-Routing-Key` header: calls with one key go to one version of a rollout.
            **parameters: `top_k`, `rank_by`, `keep` and `explain`, as for `Model.answer`.

        Returns:
            The dict that `Model.answer` returns, with the `model` and `version` that answered.

        Raises:
            InputError: If a row, the context or a parameter holds something that the model cannot take.
            ModelError: If the model fails on these rows, or gives NaN or infinity.
            ServiceError: If there is no such model, or the service is overloaded, not ready or too late. Its
                `status` is 404, 503 or 504.
        """
        route = Route(PythonDecoder, model, None)
        return await self._on_own_loop(self._answer(route, _as_bytes(routing_key), rows, context, parameters))

    async def retrieve(
        self,
        context: Row | None = None,
        *,
        top_k: int,
        exclude: Sequence[Any] = (),
        rank_by: str | None = None,
        model: str | None = None,
        routing_key: str | int | None = None,
    ) -> dict[str, Any]:
        """Find the best items of a model's catalogue, as `POST /retrieve` does.

        Its batches take turns with other requests. The arguments, the result and the errors are those of
        `Model.retrieve` and of `answer`.
        """
        query = Query(context, top_k, exclude, rank_by)
        return await self._on_own_loop(self._retrieve(Route(RetrievalDecoder, model, None), routing_key, query))

    async def search(self, job: AwaitedJob, query: Query, encode: Callable[[dict[str, Any]], Answer]) -> Answer:
        """Admits and runs a retrieval, and has `encode` make its answer on a thread. The caller counts a failure."""
        job.receive(monotonic(), self._timeout_s)
        served, _, observers = self._route(job, 0)
        served.batcher.check_room_to_scan()
        model, most = served.model, self.settings.max_retrieve_items
        if (catalogue := model.manifest.catalogue) and catalogue.items > most:
            raise LimitError(
                f"the catalogue has {catalogue.items} items, and at most {most} are searched "
                "(--max-retrieve-items); find candidates with an approximate index, and rank those"
            )
        retrieval = model.start_retrieval(served.reader, query, self.registry.batching[model.device.provider].batch)
        context = request_json(model.signature, [], query.context, None) if observers else b""
        names = {"model": served.name, "version": served.version}
        scan = CatalogueScan(job, retrieval, lambda items, arrays: encode(retrieval.reply(items, arrays) | names))
        if (rows := min(retrieval.top_k, catalogue.items if catalogue else 0)) > served.reply_size.small_rows:
            self._reserve_reply(job, served, retrieval.columns.take(np.zeros(rows, np.int64)), JSON_VALUE_BYTES, 0)
        served.batcher.submit(job, scan)
        try:
            answer = await job.result()
        finally:
            job.release()
        if observers and catalogue and scan.items:
            sent = SentRequest(with_keys(context, catalogue.key, scan.items), job.headers, observers)
            for observe in observers:
                observe(job, sent, scan.arrays, 0, len(scan.items))
        return answer

    def counting_failure(self, job: AwaitedJob) -> "_FailureCounter":
        """A context in which an error, or a cancellation, abandons the job before it passes on."""
        return _FailureCounter(self, job)

    def admit(self, job: Job, size: int) -> str:
        """Refuses a job that `submit` would refuse for its size or a full queue. Returns its model's name.

        The job gets a routing key if it has none, so that `submit` picks the same version.
        """
        job.routing_key = job.routing_key or random.randbytes(8)
        return self._route(job, size)[0].name

    def submit(self, job: Job, body: bytes, now: float) -> None:
        """Admits, decodes and queues a request that is whole. If this raises, the caller must `abandon` the job."""
        job.receive(now, self._timeout_s)
        served, decoder, observers = destination = self._route(job, size := len(body))
        if size >= LARGE_BYTES or CONTENT_ENCODING in job.headers:
            encoding = job.headers.get(CONTENT_ENCODING, b"")
            plain = decompress_if_small(body, encoding, self.max_body_bytes) if size < LARGE_BYTES else None
            if plain is None:
                self._submit_large(job, served, partial(self._decode_large, job, destination, body, encoding), size)
                return
            body = plain
        columns, encoder = decoder.decode(body, job.headers)
        sent = SentRequest(body, job.headers, observers) if observers else None
        self._queue(job, served, columns, encoder, len(body), sent)

    def abandon(self, job: Job, status: int) -> None:
        """Ends a job that will get no answer, and counts it under this status."""
        job.cancel()
        if job.version is None:
            self.count_refusal(job.route, status, job.began)
        else:
            job.version.count_refusal(status, monotonic() - job.began)

    def count_refusal(self, route: Route | None, status: int, began: float) -> None:
        """For a request that was given to no version."""
        name = route and self.registry.name_of(route)
        self.metrics.of(name or "").record_refusal(status, monotonic() - began)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """The app's lifespan. It leaves alone a service that `rawserve serve` has started on this loop."""
        if self._loop is asyncio.get_running_loop():
            yield
            return
        await self.start()
        try:
            with sparing_the_collector():
                yield
            self.registry.drain()
            until = monotonic() + self._timeout_s
            while self.registry.is_busy and monotonic() < until:
                await asyncio.sleep(TICK_S / 10)
        finally:
            self.close()
            await asyncio.sleep(0)  # The batchers then stop their threads.

    async def start(self) -> None:
        """Loads the models, and from then on watches their files and the keys."""
        if self._loop is not None:
            raise RuntimeError("this app is already running on another event loop; call create_app once for each")
        reloader, folder = self._make_reloader(), self.settings.prediction_log
        self._loop = asyncio.get_running_loop()
        self._prediction_log = None if folder is None else PredictionLog(folder, self.settings)
        self.registry.open(self._prediction_log)
        self._ticks = asyncio.create_task(self._tick())
        try:
            await reloader.start()
        except BaseException:
            self.close()
            raise
        self.polls.repeat("models", reloader.poll)
        if self._key_file.files:
            self.polls.repeat("keys", partial(self._key_file.poll, self.keys.replace))

    def close(self) -> None:
        """Unloads the models and finishes the prediction log. It may then be started again."""
        if self._loop is not None:
            self._loop = None
            self._ticks.cancel()
            self.polls.stop()
            self.registry.close()
            if self._prediction_log is not None:
                self._prediction_log.close(_LAST_LINES_S)

    async def _tick(self) -> None:
        release_at = 0.0
        while True:
            before = monotonic()
            await asyncio.sleep(TICK_S)
            now = monotonic()
            with self.polls.reporting("loop"):
                self.metrics.worker.record_tick(max(now - before - TICK_S, 0), self.uploads.total, self.replies.total)
                self.registry.tick(now)
                if now >= release_at:
                    release_at = now + _RELEASE_MEMORY_S
                    release_free_memory()

    def _route(self, job: Job, size: int) -> Destination:
        """Picks a job's version, unless it must be refused now. `size` is what its body announces, or has brought."""
        route = job.route
        assert route is not None
        found = self.registry.routes.get(route)
        if found is None or size > self.max_body_bytes:
            self.registry.resolve(route.name)  # A 404 comes before a 413, and that before "not loaded yet".
            check_body_size(size, self.max_body_bytes)
            found = self.registry.follow(route)
        destinations, split = found
        destination = destinations[0] if split is None else destinations[split.pick(job.routing_key)]
        job.version = served = destination[0]
        served.batcher.check_room()
        return destination

    async def _on_own_loop(self, call: Coroutine[Any, Any, dict[str, Any]]) -> dict[str, Any]:
        """The queues belong to one thread, and a route that is not async runs on another."""
        if self._loop is None or self._loop is asyncio.get_running_loop():
            return await call
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(call, self._loop))

    def _python_job(self, route: Route, routing_key: bytes | None) -> AwaitedJob:
        headers = {REQUEST_ID: CURRENT_REQUEST_ID.get(), **({ROUTING_KEY: routing_key} if routing_key else {})}
        job = AwaitedJob(route, headers, monotonic())
        job.receive(job.began, self._timeout_s)
        return job

    async def _answer(
        self, route: Route, routing_key: bytes | None, rows: Rows, context: Row | None, parameters: dict[str, Any]
    ) -> dict[str, Any]:
        job = self._python_job(route, routing_key)
        with self.counting_failure(job):
            served, decoder, observers = self._route(job, 0)
            assert isinstance(decoder, PythonDecoder)
            columns, encoder, body = decoder.read(rows, context, parameters, as_json=bool(observers))
            sent = SentRequest(body, job.headers, observers) if observers else None
            self._queue(job, served, columns, encoder, len(body), sent)
            try:
                reply: dict[str, Any] = await job.result()
            finally:
                job.release()
        return reply

    async def _retrieve(self, route: Route, routing_key: str | int | None, query: Query) -> dict[str, Any]:
        with self.counting_failure(job := self._python_job(route, _as_bytes(routing_key))):
            reply: dict[str, Any] = await self.search(job, query, dict)
        return reply

    def _decode_large(self, job: Job, destination: Destination, body: bytes, encoding: bytes) -> _Decoded:
        served, decoder, observers = destination
        if job.finished:
            raise UnavailableError("it has expired, or its client has left")
        served.batcher.check_room()
        plain = decompress(body, encoding, self.max_body_bytes)
        sent = SentRequest(plain, job.headers, observers) if observers else None
        return *decoder.decode(plain, job.headers), len(plain), sent

    def _submit_large(self, job: Job, served: ModelVersion, decode: Callable[[], _Decoded], body_bytes: int) -> None:
        """Decodes on a thread. The job stays with this version, even if another takes over meanwhile."""
        upload = Reservation(self.uploads, served.name)
        upload.acquire(max(body_bytes, LARGE_BYTES))  # A small one outlives its connection too, so it must count.

        def on_done(decoded: _Decoded | Exception) -> None:
            upload.release()
            served.batcher.unwatch(job)
            if job.finished:
                return
            if isinstance(decoded, Exception):
                job.refuse(decoded)
                return
            try:
                served.batcher.check_room()
                self._queue(job, served, *decoded)
            except Exception as error:
                job.refuse(error)

        served.batcher.watch(job)
        DECODING.run(served.name, decode, on_done)

    def _queue(
        self,
        job: Job,
        served: ModelVersion,
        columns: Columns,
        encoder: ResponseEncoder,
        body_bytes: int,
        sent: SentRequest | None,
    ) -> None:
        """Reserves room for a large reply first, and raises if there is none."""
        job.load(columns, encoder, body_bytes, sent)
        if job.rows > served.reply_size.small_rows or encoder.echoed_bytes:
            self._reserve_reply(job, served, columns, encoder.value_bytes, encoder.echoed_bytes)
        served.batcher.submit(job)

    def _reserve_reply(self, job: Job, served: ModelVersion, columns: Columns, value_bytes: int, echoed: int) -> None:
        size = served.reply_size.of(columns, value_bytes, echoed)
        if size > max(self.replies.limit, SMALL_BYTES):
            found = f"the reply to {len(columns)} row(s) would have about {size} bytes"
            raise over_limit(found, self.replies.limit, "max_reply_bytes")
        job.reserve(Reservation(self.replies, served.name), size)


def _as_bytes(routing_key: str | int | None) -> bytes | None:
    return None if routing_key is None else str(routing_key).encode(errors="backslashreplace")


class _FailureCounter:
    __slots__ = ("_job", "_service")

    def __init__(self, service: Service, job: AwaitedJob) -> None:
        self._service, self._job = service, job

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is not None and not self._job.is_answered:
            status = status_of(error) if isinstance(error, Exception) else self._job.status_if_cancelled()
            self._service.abandon(self._job, status)
