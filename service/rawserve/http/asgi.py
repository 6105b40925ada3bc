"""Calling the FastAPI app, which answers all but predictions, with no ASGI server in between."""

import asyncio
from urllib.parse import unquote

from starlette.types import ASGIApp, Message

from rawserve.http.replies import Reply, error_reply
from rawserve.serving.jobs import RequestHeaders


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
