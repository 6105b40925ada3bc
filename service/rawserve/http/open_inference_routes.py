"""The Open Inference Protocol's routes for health and metadata."""

from typing import Any

from fastapi import APIRouter, Request, Response

from rawserve.http.route_support import json_response, version_named
from rawserve.protocols import open_inference_metadata as metadata
from rawserve.serving.errors import UnavailableError
from rawserve.serving.registry import Registry

TAG = "Open Inference Protocol v2"
MODEL_PATHS = ("/v2/models/{name}", "/v2/models/{name}/versions/{version}")


def _health(state: dict[str, Any], problem: str | None) -> Response:
    """The status is what Triton's clients and probes read, and the body what KServe's do."""
    return json_response(state) if problem is None else json_response({**state, "error": problem}, 503)


def create_router(registry: Registry) -> APIRouter:
    router = APIRouter(tags=[TAG])

    @router.get("/v2", summary="The server's name, version and extensions")
    async def server_metadata() -> Response:
        return json_response(metadata.SERVER)

    @router.get("/v2/health/live", summary="The same as /healthz")
    async def live() -> Response:
        problem = registry.liveness_problem()
        return _health({"live": problem is None}, problem)

    @router.get("/v2/health/ready", summary="The same as /readyz")
    async def ready() -> Response:
        problem = registry.readiness_problem()
        return _health({"live": registry.liveness_problem() is None, "ready": problem is None}, problem)

    async def model_ready(name: str, request: Request) -> Response:
        try:
            problem = (
                None if registry.is_ready(version_named(registry, name, request)) else f"model {name} is not ready"
            )
        except UnavailableError as error:
            problem = str(error)
        return _health({"name": name, "ready": problem is None}, problem)

    async def model_metadata(name: str, request: Request) -> Response:
        return json_response(metadata.of_model(registry, version_named(registry, name, request)))

    async def model_config(name: str, request: Request) -> Response:
        return json_response(metadata.config(version_named(registry, name, request)))

    @router.post("/v2/repository/index", summary="Every live version, as Triton lists them")
    async def repository_index() -> Response:
        return json_response(metadata.index(registry))

    for path in MODEL_PATHS:
        is_shown = "{version}" not in path
        router.add_api_route(path, model_metadata, summary="A model's inputs and outputs", include_in_schema=is_shown)
        router.add_api_route(f"{path}/ready", model_ready, summary="Whether a model serves", include_in_schema=is_shown)
        router.add_api_route(
            f"{path}/config", model_config, summary="Its Triton configuration", include_in_schema=is_shown
        )
    return router
