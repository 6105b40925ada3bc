"""The prediction routes, as ASGI endpoints."""

import asyncio
from collections.abc import Callable, Sequence
from time import monotonic

from fastapi import Request, Response, params
from fastapi.routing import APIRoute
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from rawserve.api.guard import BEGAN, UPLOAD
from rawserve.api.paths import CONTENT_LENGTH, PREDICTION_PATHS, read_headers
from rawserve.api.replies import Reply, error_reply
from rawserve.protocols.native import check_query
from rawserve.serving.errors import CLIENT_LEFT, ServiceError, log_if_unexpected
from rawserve.serving.jobs import AwaitedJob, Decoder, Job, Route
from rawserve.serving.service import Service
from rawserve.serving.versions import ModelVersion

_UNWATCHED_S = 0.05
"""Seeing a client leave takes a task, which only a request that has waited this long is worth."""


class _ClientLeftError(ServiceError):
    status = CLIENT_LEFT


def submit_request(service: Service, job: Job, query: bytes, body: bytes, now: float) -> None:
    """All that happens to a prediction over HTTP once it is whole, whether or not it came through the app."""
    if query:
        check_query(query)
    service.submit(job, body, now)


def prediction_routes(service: Service, dependencies: Sequence[params.Depends], app: object) -> list[APIRoute]:
    """`app` holds the overrides of the dependencies."""
    routes = []
    for path, protocol in PREDICTION_PATHS.items():
        endpoint = _Endpoint(service, protocol)
        route = APIRoute(
            path,
            endpoint.predict,
            methods=["POST"],
            dependencies=dependencies,
            dependency_overrides_provider=app,
            include_in_schema=False,  # `openapi.py` describes them, for each model.
        )
        if not dependencies:  # FastAPI's handler then has nothing to do, and would take a third of a request's time.
            route.app = endpoint
        routes.append(route)
    return routes


class _Endpoint:
    """One protocol's endpoint. It is an ASGI app, and `predict` does the same for a route that has dependencies."""

    def __init__(self, service: Service, protocol: Callable[[ModelVersion], Decoder]) -> None:
        self._service, self._protocol = service, protocol

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        pieces = []
        while (message := await receive())["type"] == "http.request":
            pieces.append(message.get("body", b""))
            if not message.get("more_body"):
                del message
                status, headers, body = await self._reply(scope, receive, pieces)
                length = CONTENT_LENGTH, b"%d" % len(body)
                await send({"type": "http.response.start", "status": status, "headers": [*headers, length]})
                await send({"type": "http.response.body", "body": bytes(body)})
                return

    async def predict(self, request: Request, shared: Response) -> Response:
        try:
            pieces = [piece async for piece in request.stream()]  # A dependency may have read it.
        except ClientDisconnect:
            return Response(status_code=CLIENT_LEFT)
        response = (await self._reply(request.scope, request.receive, pieces)).as_response()
        response.raw_headers += shared.raw_headers  # Those that the dependencies have set.
        return response

    async def _reply(self, scope: Scope, receive: Receive, pieces: list[bytes]) -> Reply:
        """Empties `pieces`, so that a request in the queue does not hold its body."""
        names, now = scope["path_params"], monotonic()
        route = Route(self._protocol, names.get("name"), names.get("version"))
        job = AwaitedJob(route, read_headers(scope["headers"]), scope.get(BEGAN, now))
        if upload := scope.get(UPLOAD):
            upload.release()
        watchers: list[asyncio.Task[None]] = []
        loop = asyncio.get_running_loop()
        timer = loop.call_later(_UNWATCHED_S, lambda: watchers.append(loop.create_task(watch_client(receive, job))))
        try:
            with self._service.counting_failure(job):
                submit_request(self._service, job, scope["query_string"], b"".join(pieces), now)
                pieces.clear()
                body = await job.result()
            return Reply(200, job.encoder.headers, body)
        except Exception as error:
            log_if_unexpected(error)
            return error_reply(error)
        finally:
            job.release()
            timer.cancel()
            for watcher in watchers:
                watcher.cancel()


async def watch_client(receive: Receive, job: AwaitedJob) -> None:
    if (await receive())["type"] == "http.disconnect":
        job.refuse(_ClientLeftError("the client has left"))
