"""The methods that tell about the server and its models. Each takes its request, and gives the fields of its reply."""

from collections.abc import Callable
from typing import Any

from rawserve.grpc.context import Context
from rawserve.grpc.messages import message_class, parse
from rawserve.protocols import open_inference_metadata as metadata
from rawserve.serving.errors import UnavailableError, UnknownModelError
from rawserve.serving.repository.registry import Registry
from rawserve.serving.versions import ModelVersion

NEED_NO_KEY = ("ServerLive", "ServerReady")


def _version_named(registry: Registry, request: Any) -> ModelVersion:
    return registry.find(registry.resolve(request.name), request.version or None)


def _model_ready(registry: Registry, request: Any) -> dict[str, Any]:
    try:
        return {"ready": registry.is_ready(_version_named(registry, request))}
    except (UnavailableError, UnknownModelError):
        return {"ready": False}


def _index(registry: Registry, request: Any) -> dict[str, Any]:
    return {"models": [each for each in metadata.index(registry) if each["state"] == "READY" or not request.ready]}


METADATA_METHODS: dict[str, Callable[[Registry, Any], dict[str, Any]]] = {
    "ServerLive": lambda registry, _: {"live": registry.liveness_problem() is None},
    "ServerReady": lambda registry, _: {"ready": registry.readiness_problem() is None},
    "ServerMetadata": lambda _, __: metadata.SERVER,
    "ModelReady": _model_ready,
    "ModelMetadata": lambda registry, request: metadata.of_model(registry, _version_named(registry, request)),
    "ModelConfig": lambda registry, request: {"config": metadata.config(_version_named(registry, request))},
    "RepositoryIndex": _index,
}


async def answer_metadata(registry: Registry, method: str, body: bytes, context: Context) -> None:
    fields = METADATA_METHODS[method](registry, parse(message_class(f"{method}Request"), body))
    await context.write(message_class(f"{method}Response")(**fields))
