"""A reply as FastAPI wants it."""

from fastapi import Response

from rawserve.api.replies import Reply


def respond(reply: Reply) -> Response:
    return Response(reply.body, reply.status, {name.decode(): value.decode() for name, value in reply.headers})
