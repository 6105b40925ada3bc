"""The FastAPI app: prediction routes, health, metrics and docs."""

from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.openapi.utils import get_openapi
from fastapi.responses import PlainTextResponse
from fastapi_offline import FastAPIOffline
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4
from starlette.exceptions import HTTPException
from starlette.routing import Route

from rawserve import __version__
from rawserve.api import native
from rawserve.api.endpoint import PredictEndpoint
from rawserve.api.exchange import Gate
from rawserve.api.openapi import prediction_paths
from rawserve.api.replies import Reply, error_reply, json_reply
from rawserve.artifact.description import describe
from rawserve.serving.errors import UnavailableError, UnknownModelError
from rawserve.signature.errors import show


def respond(reply: Reply) -> Response:
    return Response(reply.body, reply.status, {name.decode(): value.decode() for name, value in reply.headers})


def create_app(gate: Gate) -> FastAPI:
    registry = gate.registry
    # This subclass serves the docs page's scripts itself, so that the page works with no internet.
    app: FastAPI = FastAPIOffline(
        title="rawserve", redoc_url=None, redirect_slashes=False, swagger_ui_parameters={"validatorUrl": None}
    )
    predict = PredictEndpoint(gate, native.read_call)
    app.router.routes[:0] = [Route(path, predict, methods=["POST"]) for path in ("/predict", "/models/{name}/predict")]

    @app.get("/healthz", tags=["operate"], summary="Whether the process is alive")
    async def healthz() -> Response:
        return respond(json_reply({"status": "alive"}))

    @app.get("/readyz", tags=["operate"], summary="Whether the models are loaded and warm")
    async def readyz() -> Response:
        if not registry.started:
            raise UnavailableError("not ready: the models are loading")
        return respond(json_reply({"status": "ready"}))

    @app.get("/models", tags=["operate"], summary="Each model's version, provider and signature")
    async def models() -> Response:
        described = [
            {"name": one.name, "version": one.version, **describe(one.model)} for one in registry.served.values()
        ]
        return respond(json_reply({"models": described}))

    @app.get("/metrics", tags=["operate"], summary="Prometheus metrics", response_class=PlainTextResponse)
    async def metrics() -> Response:
        return Response(registry.metrics.scrape(), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    @app.exception_handler(UnavailableError)
    @app.exception_handler(UnknownModelError)
    async def refuse(request: Request, error: Exception) -> Response:
        return respond(error_reply(error))

    @app.exception_handler(HTTPException)
    async def no_route(request: Request, error: HTTPException) -> Response:
        message = f"{error.detail.lower()}: {request.method} {show(request.scope['path'])}; /docs lists the routes"
        response = respond(json_reply({"error": message}, error.status_code))
        response.headers.update(error.headers or {})
        return response

    def openapi() -> dict[str, Any]:
        schema = get_openapi(title="rawserve", version=__version__, routes=app.routes)
        return {**schema, "paths": {**prediction_paths(registry), **schema["paths"]}}

    app.openapi = openapi  # type: ignore[method-assign]
    return app
