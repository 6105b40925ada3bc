"""The FastAPI app: health, metrics and docs."""

from fastapi import Depends, FastAPI, Request, Response
from fastapi.openapi.utils import get_openapi
from fastapi.responses import PlainTextResponse
from fastapi_offline import FastAPIOffline
from starlette.exceptions import HTTPException
from starlette.routing import Route

from rawserve import __version__
from rawserve.artifact.description import describe
from rawserve.http import open_inference_routes, tfserving_routes
from rawserve.http.openapi import prediction_paths
from rawserve.http.replies import error_reply
from rawserve.http.route_support import as_response, json_response
from rawserve.http.routes import HEALTH_PATHS, find_predict_route
from rawserve.serving.admission import Admission
from rawserve.serving.errors import UnauthorisedError, UnavailableError, UnknownModelError
from rawserve.serving.registry import Registry
from rawserve.serving.served import Served
from rawserve.signature.errors import show

_PROMETHEUS_TEXT = "text/plain; version=0.0.4; charset=utf-8"
_BEARER = {"components": {"securitySchemes": {"key": {"type": "http", "scheme": "bearer"}}}, "security": [{"key": []}]}
_ANY_ROWS = {
    "requestBody": {"content": {"application/json": {"schema": {"type": "object"}, "example": {"instances": [{}]}}}},
    "responses": {"200": {"description": "A prediction for each row. GET /models has each model's features."}},
}


def create_app(admission: Admission) -> FastAPI:
    async def require_key(request: Request) -> None:
        if request.scope["path"] not in (*HEALTH_PATHS, "/docs"):
            admission.keys.check(_authorization(request))

    async def openapi(request: Request) -> Response:
        """A browser fetches this with no key, and is then told nothing of the models."""
        schema = get_openapi(title="rawserve", version=__version__, routes=app.routes)
        allowed = admission.keys.allow(_authorization(request))
        paths = prediction_paths(admission.registry) if allowed else {"/predict": {"post": _ANY_ROWS}}
        return json_response(
            {**schema, "paths": {**paths, **schema["paths"]}, **(_BEARER if admission.keys.required else {})}
        )

    # This serves the docs page's scripts itself, so that the page works with no internet.
    app: FastAPI = FastAPIOffline(
        title="rawserve",
        redoc_url=None,
        redirect_slashes=False,
        dependencies=[Depends(require_key)],
        swagger_ui_parameters={"validatorUrl": None},
    )
    app.router.routes.insert(0, Route("/openapi.json", openapi))
    _add_operator_routes(app, admission.registry)
    app.include_router(tfserving_routes.create_router(admission.registry))
    app.include_router(open_inference_routes.create_router(admission.registry))
    for refusal in (UnauthorisedError, UnavailableError, UnknownModelError):
        app.add_exception_handler(refusal, _refuse)
    app.exception_handler(HTTPException)(_no_route)
    return app


def _add_operator_routes(app: FastAPI, registry: Registry) -> None:
    @app.get("/healthz", tags=["operate"], summary="Whether the process is alive")
    async def healthz() -> Response:
        if problem := registry.liveness_problem():
            raise UnavailableError(f"not alive: {problem}")
        return json_response({"status": "alive"})

    @app.get("/ping", tags=["operate"], summary="The same as /readyz, where SageMaker looks for it")
    @app.get("/readyz", tags=["operate"], summary="Whether the models are loaded and warm")
    async def readyz() -> Response:
        if problem := registry.readiness_problem():
            raise UnavailableError(f"not ready: {problem}")
        return json_response({"status": "ready"})

    @app.get("/models", tags=["operate"], summary="Each model's version, provider and signature")
    async def models() -> Response:
        return json_response({"models": [_entry(registry, served) for served in registry.leads.values()]})

    @app.get("/metrics", tags=["operate"], summary="Prometheus metrics", response_class=PlainTextResponse)
    async def metrics() -> Response:
        return Response(registry.metrics.scrape(), media_type=_PROMETHEUS_TEXT)


def _entry(registry: Registry, lead: Served) -> dict[str, object]:
    rollout = registry.rollouts[lead.name]
    names = {"name": lead.name, "version": lead.version, "traffic": rollout.shares, "shadow": rollout.shadow}
    return names | describe(lead.model)


def _authorization(request: Request) -> bytes:
    return request.headers.get("authorization", "").encode("latin-1")


async def _refuse(request: Request, error: Exception) -> Response:
    return as_response(error_reply(error))


async def _no_route(request: Request, error: HTTPException) -> Response:
    if find_predict_route(request.scope["raw_path"]):  # The connection takes a POST to one of these itself.
        error = HTTPException(405, headers={"allow": "POST"})
    message = f"{error.detail.lower()}: {request.method} {show(request.scope['path'])}; /docs lists the routes"
    response = json_response({"error": message}, error.status_code)
    response.headers.update(error.headers or {})
    return response
