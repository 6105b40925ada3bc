"""What the FastAPI routes share: the model that a path names, and a reply as FastAPI wants it."""

from fastapi import Request, Response

from rawserve.api.replies import Reply
from rawserve.serving.registry import Registry, Served


def addressed(registry: Registry, name: str, request: Request) -> Served:
    return registry.find(registry.resolve(name), request.path_params.get("version"))


def respond(reply: Reply) -> Response:
    return Response(reply.body, reply.status, {name.decode(): value.decode() for name, value in reply.headers})
