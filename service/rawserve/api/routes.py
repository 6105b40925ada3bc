"""The routes for health, metrics and the models' metadata, in our own protocol, TF Serving's and KServe's v2."""

from time import monotonic
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse
from fastapi.routing import APIRoute
from starlette.routing import Match
from starlette.types import Receive, Scope, Send

from rawserve.api.paths import V1_MODEL_PATHS, V2_MODEL_PATHS
from rawserve.api.replies import json_response
from rawserve.artifact.description import describe
from rawserve.protocols import open_inference_metadata as v2
from rawserve.protocols import tfserving
from rawserve.serving.errors import UnavailableError, UnknownModelError
from rawserve.serving.repository.registry import Registry
from rawserve.serving.service import Service
from rawserve.serving.versions import ModelVersion

V1_TAG, V2_TAG = "TF Serving and KServe v1", "Open Inference Protocol v2"
_PROMETHEUS_TEXT = "text/plain; version=0.0.4; charset=utf-8"


class GetOrHeadRoute(APIRoute):
    """Answers HEAD as it does GET. The server leaves out the body."""

    def matches(self, scope: Scope) -> tuple[Match, Scope]:
        return super().matches(_as_get(scope))

    async def handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        await super().handle(_as_get(scope), receive, send)


def _as_get(scope: Scope) -> Scope:
    return {**scope, "method": "GET"} if scope.get("method") == "HEAD" else scope


def add_health_routes(router: APIRouter, registry: Registry) -> None:
    @router.get("/", tags=[V1_TAG], summary="The same as /healthz, where KServe's v1 client looks for it")
    @router.get("/healthz", tags=["operate"], summary="Whether the process is alive")
    async def healthz() -> Response:
        if problem := registry.liveness_problem():
            raise UnavailableError(f"not alive: {problem}")
        return json_response({"status": "alive"})

    @router.get("/ping", tags=["operate"], summary="The same as /readyz, where SageMaker looks for it")
    @router.get("/readyz", tags=["operate"], summary="Whether the models are loaded and warm")
    async def readyz() -> Response:
        if problem := registry.readiness_problem():
            raise UnavailableError(f"not ready: {problem}")
        return json_response({"status": "ready"})

    @router.get("/v2/health/live", tags=[V2_TAG], summary="The same as /healthz")
    async def live() -> Response:
        problem = registry.liveness_problem()
        return _v2_health({"live": problem is None}, problem)

    @router.get("/v2/health/ready", tags=[V2_TAG], summary="The same as /readyz")
    async def ready() -> Response:
        problem = registry.readiness_problem()
        return _v2_health({"live": registry.liveness_problem() is None, "ready": problem is None}, problem)


def add_model_routes(router: APIRouter, service: Service) -> None:
    registry = service.registry

    @router.get("/models", tags=["operate"], summary="Each model's version, provider and signature")
    async def models() -> Response:
        return json_response({"models": [_entry(registry, served) for served in registry.leads.values()]})

    @router.get("/metrics", tags=["operate"], summary="Prometheus metrics", response_class=PlainTextResponse)
    async def metrics() -> Response:
        return Response(service.metrics.scrape(), media_type=_PROMETHEUS_TEXT)

    _add_v1_routes(router, service)
    _add_v2_routes(router, service)


def _add_v1_routes(router: APIRouter, service: Service) -> None:
    registry = service.registry

    @router.get("/v1/models", tags=[V1_TAG], summary="The models' names")
    async def model_names() -> Response:
        return json_response({"models": registry.names})

    async def model_status(name: str, request: Request) -> Response:
        named = _version_named(service, name, request)
        others = () if "version" in request.path_params else registry.versions[name].values()
        versions = [named, *(each for each in others if each is not named)]
        states = [_v1_state(served.number, registry.is_ready(served)) for served in versions]
        ready = registry.is_ready(named)
        return json_response({"model_version_status": states, "name": name, "ready": ready}, 200 if ready else 503)

    async def model_metadata(name: str, request: Request) -> Response:
        return json_response(tfserving.metadata(_version_named(service, name, request)))

    for path in V1_MODEL_PATHS:
        common: dict[str, Any] = {"tags": [V1_TAG], "include_in_schema": "{version}" not in path}
        router.add_api_route(path, model_status, summary="A model's state", **common)
        router.add_api_route(f"{path}/metadata", model_metadata, summary="A model's inputs and outputs", **common)


def _add_v2_routes(router: APIRouter, service: Service) -> None:
    registry = service.registry

    @router.get("/v2", tags=[V2_TAG], summary="The server's name, version and extensions")
    async def server_metadata() -> Response:
        return json_response(v2.SERVER)

    @router.post("/v2/repository/index", tags=[V2_TAG], summary="Every live version, as Triton lists them")
    async def repository_index() -> Response:
        return json_response(v2.index(registry))

    async def model_ready(name: str, request: Request) -> Response:
        try:
            is_ready = registry.is_ready(_version_named(service, name, request))
            problem = None if is_ready else f"model {name} is not ready"
        except UnavailableError as error:
            problem = str(error)
        return _v2_health({"name": name, "ready": problem is None}, problem)

    async def model_metadata(name: str, request: Request) -> Response:
        return json_response(v2.of_model(registry, _version_named(service, name, request)))

    async def model_config(name: str, request: Request) -> Response:
        return json_response(v2.config(_version_named(service, name, request)))

    for path in V2_MODEL_PATHS:
        common: dict[str, Any] = {"tags": [V2_TAG], "include_in_schema": "{version}" not in path}
        router.add_api_route(path, model_metadata, summary="A model's inputs and outputs", **common)
        router.add_api_route(f"{path}/ready", model_ready, summary="Whether a model serves", **common)
        router.add_api_route(f"{path}/config", model_config, summary="Its Triton configuration", **common)


def _version_named(service: Service, name: str, request: Request) -> ModelVersion:
    try:
        return service.registry.find(service.registry.resolve(name), request.path_params.get("version"))
    except UnknownModelError as error:
        service.count_refusal(None, error.status, monotonic())
        raise


def _entry(registry: Registry, lead: ModelVersion) -> dict[str, object]:
    rollout = registry.rollouts[lead.name]
    names = {"name": lead.name, "version": lead.version, "traffic": rollout.shares, "shadow": rollout.shadow}
    return names | describe(lead.model)


def _v1_state(version: str, is_ready: bool) -> dict[str, object]:
    status = {"error_code": "OK" if is_ready else "UNAVAILABLE", "error_message": ""}
    return {"version": version, "state": "AVAILABLE" if is_ready else "UNLOADING", "status": status}


def _v2_health(state: dict[str, Any], problem: str | None) -> Response:
    """The status is what Triton's clients and probes read, and the body what KServe's do."""
    return json_response(state) if problem is None else json_response({**state, "error": problem}, 503)
