"""The app's outermost layer: API keys, the limits on bodies, and `X-Request-ID`."""

from collections.abc import Awaitable
from time import monotonic

from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from rawserve.api.paths import CONTENT_LENGTH, TRANSFER_ENCODING, is_public, path_in_app, prediction_route, read_headers
from rawserve.api.replies import error_reply
from rawserve.serving.admission.budget import SMALL_BYTES, Upload
from rawserve.serving.errors import CLIENT_LEFT, EXPECTED_ERRORS, UnauthorisedError, status_of
from rawserve.serving.jobs import AUTHORIZATION, REQUEST_ID, request_id_of
from rawserve.serving.service import CURRENT_REQUEST_ID, Service

BEGAN = "rawserve.began"
"""The key in a scope of when its request's first byte came, on `time.monotonic`."""
UPLOAD = "rawserve.upload"
"""The key of a large body's `Upload`, which counts until the request ends, or a prediction's endpoint takes it over."""


class Guard:
    """An ASGI app that lets a request through to `app` only with a key, and with its whole body within the limits."""

    def __init__(self, service: Service, app: ASGIApp) -> None:
        self._service, self._app = service, app
        self._unchecked_bytes = min(SMALL_BYTES, service.max_body_bytes)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await (self._open_websocket if scope["type"] == "websocket" else self._app)(scope, receive, send)
            return
        service, headers, began = self._service, read_headers(scope["headers"]), scope.setdefault(BEGAN, monotonic())
        if request_id := request_id_of(headers):
            send = _echoing(send, request_id)
        CURRENT_REQUEST_ID.set(request_id or b"")
        length, upload = b"" if TRANSFER_ENCODING in headers else headers.get(CONTENT_LENGTH, b""), None
        try:
            try:
                if service.keys.required and not is_public(scope["method"], path_in_app(scope)):
                    service.keys.check(headers.get(AUTHORIZATION, b""))
                # The server holds a client to the length that it gave.
                if not (length.isdigit() and len(length) < 10 and int(length) <= self._unchecked_bytes):
                    route = prediction_route(path_in_app(scope))
                    owner = (route and service.registry.name_of(route)) or ""
                    declared = int(length.lstrip(b"0")[:20] or 0) if length.isdigit() else 0
                    scope[UPLOAD] = upload = Upload(service.uploads, owner, service.max_body_bytes, declared)
                    receive = _replaying([await _read_body(receive, upload)], receive)
            except (*EXPECTED_ERRORS, ClientDisconnect) as error:
                status = CLIENT_LEFT if isinstance(error, ClientDisconnect) else status_of(error)
                service.count_refusal(prediction_route(path_in_app(scope)), status, began)
                if status != CLIENT_LEFT:
                    await error_reply(error).as_response()(scope, receive, send)
                return
            await self._app(scope, receive, send)
        finally:
            if upload is not None:
                upload.release()

    async def _open_websocket(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            self._service.keys.check(read_headers(scope["headers"]).get(AUTHORIZATION, b""))
        except UnauthorisedError:
            self._service.count_refusal(None, UnauthorisedError.status, monotonic())
            await send({"type": "websocket.close", "code": 1008})
        else:
            await self._app(scope, receive, send)


async def _read_body(receive: Receive, upload: Upload) -> bytes:
    while (message := await receive())["type"] == "http.request":
        upload.add(message.get("body", b""))
        if not message.get("more_body"):
            return upload.finish(b"")
    raise ClientDisconnect


def _replaying(body: list[bytes], receive: Receive) -> Receive:
    """The body comes in a list, so that nothing here holds it once it is read."""

    async def replay() -> Message:
        if not body:
            return await receive()
        return {"type": "http.request", "body": body.pop(), "more_body": False}

    return replay


def _echoing(send: Send, request_id: bytes) -> Send:
    def echo(message: Message) -> Awaitable[None]:
        if message["type"] == "http.response.start":
            headers = list(message.get("headers", ()))
            if REQUEST_ID not in dict(headers):
                message = {**message, "headers": [*headers, (REQUEST_ID, request_id)]}
        return send(message)

    return echo
