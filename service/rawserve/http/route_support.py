"""What the FastAPI routes share: finding the versions that a path names, and making responses."""

from fastapi import Request, Response

from rawserve.http.replies import Reply, json_reply
from rawserve.serving.registry import Registry
from rawserve.serving.served import Served


def version_named(registry: Registry, name: str, request: Request) -> Served:
    """The model version that a path names."""
    return registry.find(registry.resolve(name), request.path_params.get("version"))


def versions_named(registry: Registry, name: str, request: Request) -> list[Served]:
    """The model version that a path names, or all the live ones, with the lead first."""
    named = version_named(registry, name, request)
    others = () if "version" in request.path_params else registry.versions[name].values()
    return [named, *(each for each in others if each is not named)]


def as_response(reply: Reply) -> Response:
    return Response(reply.body, reply.status, {name.decode(): value.decode() for name, value in reply.headers})


def json_response(content: object, status: int = 200) -> Response:
    return as_response(json_reply(content, status))
