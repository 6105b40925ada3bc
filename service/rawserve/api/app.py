"""The FastAPI app."""

import os
import re
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from time import monotonic
from typing import Any

import fastapi
from fastapi import APIRouter, FastAPI, Request, Response, params
from fastapi.exception_handlers import http_exception_handler
from fastapi.openapi.docs import get_swagger_ui_html
from fastapi.routing import iter_route_contexts
from starlette.exceptions import HTTPException
from starlette.routing import BaseRoute, Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import Receive, Scope, Send
from starlette.websockets import WebSocket, WebSocketState

from rawserve import __version__
from rawserve.api.guard import BEGAN, Guard
from rawserve.api.openapi import with_predictions
from rawserve.api.paths import (
    DOCS_FILES,
    DOCS_FILES_PATH,
    DOCS_PATH,
    SCHEMA_PATH,
    path_in_app,
    prediction_route,
    read_headers,
)
from rawserve.api.predictions import prediction_routes
from rawserve.api.replies import error_reply, json_response
from rawserve.api.retrieval import add_retrieval_routes
from rawserve.api.routes import GetOrHeadRoute, add_health_routes, add_model_routes
from rawserve.serving.errors import EXPECTED_ERRORS, message_of
from rawserve.serving.jobs import AUTHORIZATION
from rawserve.serving.service import Service
from rawserve.settings import SettingsError, read_app_settings
from rawserve.signature.errors import show

_MOST_REASON_BYTES = 123
"""What a WebSocket's closing frame holds."""
_NAMES = re.compile(r"{[^}]*}")


def create_app(
    path: str | os.PathLike[str] | None = None, *, dependencies: Sequence[params.Depends] = (), **settings: Any
) -> FastAPI:
    """Make a FastAPI app that serves models, to extend with middleware and routes and to run on any ASGI server.

    Its lifespan loads the models, watches their files, and at the end finishes what is queued.

    Args:
        path: A model file or a folder of models. With none, `RAWSERVE_PATH`, or else the demo.
        dependencies: FastAPI dependencies for every route but those for health and the docs page.
        **settings: Flags of `rawserve serve`, such as `max_batch_rows=512`. `RAWSERVE_*` variables apply too.

    Returns:
        The app, with its `Service` as `app.state.service`.

    Raises:
        ValueError: If a setting is unknown, is out of range, or is one that only `rawserve serve` can honour.
        ModelError: If the path holds no model.

    Examples:
        >>> import rawserve
        >>> from fastapi.testclient import TestClient
        >>> with TestClient(rawserve.create_app("models/demo/demo.onnx", device="cpu")) as client:
        ...     reply = client.post("/predict", json={"price": 5, "country": "DE"})
        >>> round(reply.json()["predictions"][0], 3)
        0.792
    """
    return App(Service(read_app_settings(settings if path is None else {"path": path, **settings})), dependencies)


class App(FastAPI):
    """A FastAPI app behind a `Guard`, whose first routes are the service's."""

    def __init__(self, service: Service, dependencies: Sequence[params.Depends] = ()) -> None:
        super().__init__(
            title="rawserve", version=__version__, openapi_url=None, redirect_slashes=False, dependencies=dependencies
        )
        self.state.service = self._service = service
        self._guard = Guard(service, super().__call__)
        self._own_routes: list[BaseRoute] = []
        self._dependencies: list[Any] = []
        self._add_own_routes()
        for error in (*EXPECTED_ERRORS, Exception):
            self.add_exception_handler(error, _refuse)
        self.exception_handler(HTTPException)(self._on_http_exception)
        handlers = self.router.lifespan_context  # Those of `on_event`.

        @asynccontextmanager
        async def lifespan(app: Any) -> AsyncIterator[Any]:
            self._check_host(app)
            async with service.running(), handlers(app) as state:
                self.check_routes()
                yield state

        self.router.lifespan_context = lifespan

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # A route takes the app's dependencies when it is made, so ours are made again for any that were added since.
        if self.router.dependencies != self._dependencies:
            self._add_own_routes()
        await self._guard(scope, receive, send)

    def check_routes(self) -> None:
        """Raises for a user's route that one of ours hides, which may have been meant to guard it."""
        self._add_own_routes()
        routes = [*iter_route_contexts(self._own_routes)], [*iter_route_contexts(self._other_routes())]
        ours, theirs = (
            {(method, _NAMES.sub("{}", each.path or "")) for each in some for method in each.methods or ()}
            for some in routes
        )
        for method, path in sorted(ours & theirs):
            raise SettingsError(f"{method} {path} is one of the service's own routes; give yours another path")

    def _check_host(self, app: Any) -> None:
        """Another app that includes our router has our routes, but none of what guards them."""
        if app is not self and not any(getattr(route, "app", None) is self for route in app.routes):
            raise SettingsError("mount this app with app.mount; include_router would leave out its keys and limits")

    def _other_routes(self) -> list[BaseRoute]:
        return [route for route in self.router.routes if not any(route is own for own in self._own_routes)]

    def _add_own_routes(self) -> None:
        dependencies: list[Any] = list(self.router.dependencies)
        public = APIRouter(route_class=GetOrHeadRoute)
        guarded = APIRouter(route_class=GetOrHeadRoute, dependencies=dependencies, dependency_overrides_provider=self)
        add_health_routes(public, self._service.registry)
        add_retrieval_routes(guarded, self._service)
        add_model_routes(guarded, self._service)
        others = self._other_routes()
        self._own_routes = [
            *prediction_routes(self._service, dependencies, self),
            *public.routes,
            *guarded.routes,
            Route(SCHEMA_PATH, self._schema, include_in_schema=False),
            Route(DOCS_PATH, self._docs_page, include_in_schema=False),
            # The page's scripts, so that it works with no internet.
            Mount(DOCS_FILES_PATH, StaticFiles(packages=[("fastapi_offline", "static")])),
        ]
        self.router.routes[:], self._dependencies = self._own_routes + others, dependencies

    async def _schema(self, request: Request) -> Response:
        """A browser fetches this with no key and past the dependencies, and is then told nothing of the models."""
        keys, root = self._service.keys, request.scope.get("root_path", "").rstrip("/")
        allowed = keys.allow(read_headers(request.scope["headers"]).get(AUTHORIZATION, b"")) and not self._dependencies
        schema = with_predictions(self.openapi(), self._service.registry if allowed else None, keys.required)
        return json_response({"servers": [{"url": root}], **schema} if root else schema)

    async def _docs_page(self, request: Request) -> Response:
        root = request.scope.get("root_path", "").rstrip("/")
        return get_swagger_ui_html(
            openapi_url=root + SCHEMA_PATH,
            title=self.title,
            swagger_js_url=root + DOCS_FILES["js"],
            swagger_css_url=root + DOCS_FILES["css"],
            swagger_favicon_url=root + DOCS_FILES["favicon"],
            swagger_ui_parameters={"validatorUrl": None},
        )

    async def _on_http_exception(self, request: Request, error: HTTPException) -> Response:
        """The router's 404 and 405 are worded as our other errors are. A user's own stay as FastAPI words them."""
        scope, status = request.scope, error.status_code
        route = prediction_route(path_in_app(scope)) if scope.get("method") == "POST" else None
        is_the_routers = not isinstance(error, fastapi.HTTPException) and status in (404, 405)
        if is_the_routers or (route is not None and 400 <= status < 500):
            self._service.count_refusal(route, status, scope.get(BEGAN) or monotonic())
        if not is_the_routers:
            return await http_exception_handler(request, error)
        message = f"{error.detail.lower()}: {scope.get('method')} {show(scope['path'])}; /docs lists the routes"
        response = json_response({"error": message}, status)
        response.headers.update(error.headers or {})
        return response


async def _refuse(request: Request | WebSocket, error: Exception) -> Any:
    reply = error_reply(error)
    if isinstance(request, WebSocket) and request.application_state == WebSocketState.CONNECTED:
        reason = message_of(error).encode()[:_MOST_REASON_BYTES].decode(errors="ignore")
        return await request.close(1008 if reply.status < 500 else 1011, reason)
    return reply.as_response()
