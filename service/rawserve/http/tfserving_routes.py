"""TensorFlow Serving's routes for a model's state and metadata."""

from fastapi import APIRouter, Request, Response

from rawserve.http.route_support import json_response, version_named, versions_named
from rawserve.protocols.tfserving import metadata
from rawserve.serving.errors import UnavailableError
from rawserve.serving.registry import Registry

TAG = "TF Serving and KServe v1"
MODEL_PATHS = ("/v1/models/{name}", "/v1/models/{name}/versions/{version}")


def _state(version: str, is_ready: bool) -> dict[str, object]:
    status = {"error_code": "OK" if is_ready else "UNAVAILABLE", "error_message": ""}
    return {"version": version, "state": "AVAILABLE" if is_ready else "UNLOADING", "status": status}


def create_router(registry: Registry) -> APIRouter:
    router = APIRouter(tags=[TAG])

    @router.get("/", summary="The same as /healthz, where KServe's v1 client looks for it")
    async def alive() -> Response:
        if problem := registry.liveness_problem():
            raise UnavailableError(problem)
        return json_response({"status": "alive"})

    @router.get("/v1/models", summary="The models' names")
    async def model_names() -> Response:
        return json_response({"models": registry.names})

    async def model_status(name: str, request: Request) -> Response:
        versions = versions_named(registry, name, request)
        states = [_state(served.number, registry.is_ready(served)) for served in versions]
        ready = registry.is_ready(versions[0])
        content = {"model_version_status": states, "name": name, "ready": ready}
        return json_response(content, 200 if ready else 503)

    async def model_metadata(name: str, request: Request) -> Response:
        return json_response(metadata(version_named(registry, name, request)))

    for path in MODEL_PATHS:
        is_shown = "{version}" not in path
        router.add_api_route(path, model_status, summary="A model's state", include_in_schema=is_shown)
        router.add_api_route(
            f"{path}/metadata", model_metadata, summary="A model's inputs and outputs", include_in_schema=is_shown
        )
    return router
