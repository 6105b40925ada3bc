"""The way to the FastAPI app, which answers all but predictions, and what its routes share."""

import asyncio
from urllib.parse import unquote

from fastapi import Request, Response
from starlette.types import ASGIApp, Message

from rawserve.http.replies import Reply, error_reply, json_reply
from rawserve.serving.jobs import RequestHeaders
from rawserve.serving.registry import Registry
from rawserve.serving.served import Served


async def ask_app(app: ASGIApp, method: bytes, url: bytes, headers: RequestHeaders) -> Reply:
    """None of the app's routes takes a body, so it is told that there is none."""
    path, _, query = url.partition(b"?")
    scope = {
        "type": "http",
        "asgi": {"version": "3.0", "spec_version": "2.4"},
        "http_version": "1.1",
        # The connection leaves out the body of a reply to HEAD.
        "method": "GET" if method == b"HEAD" else method.decode(),
        "root_path": "",
        "path": unquote(path),
        "raw_path": path,
        "query_string": query,
        "headers": list(headers.items()),
    }
    inbox: asyncio.Queue[Message] = asyncio.Queue()
    inbox.put_nowait({"type": "http.request", "body": b""})
    sent: list[Message] = []

    async def send(message: Message) -> None:
        sent.append(message)

    try:
        await app(scope, inbox.get, send)
    except Exception as error:
        return error_reply(error)
    start, *pieces = sent
    kept = tuple((name, value) for name, value in start["headers"] if name != b"content-length")
    return Reply(start["status"], kept, b"".join(piece.get("body", b"") for piece in pieces))


def addressed(registry: Registry, name: str, request: Request) -> Served:
    """The model version that a path names."""
    return registry.find(registry.resolve(name), request.path_params.get("version"))


def listed(registry: Registry, name: str, request: Request) -> list[Served]:
    """The model version that a path names, or all the live ones, with the lead first."""
    named = addressed(registry, name, request)
    others = () if "version" in request.path_params else registry.versions[name].values()
    return [named, *(each for each in others if each is not named)]


def as_response(reply: Reply) -> Response:
    return Response(reply.body, reply.status, {name.decode(): value.decode() for name, value in reply.headers})


def json_response(content: object, status: int = 200) -> Response:
    return as_response(json_reply(content, status))
