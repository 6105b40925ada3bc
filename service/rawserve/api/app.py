"""The FastAPI app."""

import os
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from time import monotonic
from typing import Any

import fastapi
from fastapi import APIRouter, FastAPI, Request, Response, params
from fastapi.exception_handlers import http_exception_handler
from fastapi.openapi.docs import get_swagger_ui_html
from starlette._utils import get_route_path
from starlette.exceptions import HTTPException
from starlette.routing import BaseRoute, Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Receive, Scope, Send

from rawserve import __version__
from rawserve.api.guard import BEGAN, Guard
from rawserve.api.openapi import with_predictions
from rawserve.api.paths import DOCS_FILES_PATH, DOCS_PATH, SCHEMA_PATH, prediction_route, read_headers
from rawserve.api.predictions import prediction_routes
from rawserve.api.replies import error_reply, json_response
from rawserve.api.retrieval import add_retrieval_routes
from rawserve.api.routes import add_health_routes, add_model_routes
from rawserve.serving.errors import EXPECTED_ERRORS
from rawserve.serving.jobs import AUTHORIZATION
from rawserve.serving.service import Service
from rawserve.settings import read_app_settings
from rawserve.signature.errors import show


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
        self._add_own_routes()
        for error in (*EXPECTED_ERRORS, Exception):
            self.add_exception_handler(error, _refuse)
        self.exception_handler(HTTPException)(self._on_http_exception)
        handlers = self.router.lifespan_context  # Those of `on_event`.

        @asynccontextmanager
        async def lifespan(app: Any) -> AsyncIterator[Any]:
            async with service.running(), handlers(app) as state:
                yield state

        self.router.lifespan_context = lifespan

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._guard(scope, receive, send)

    def build_middleware_stack(self) -> ASGIApp:
        """A route takes the app's dependencies when it is made, so ours are made again for any that were added."""
        if self.router.dependencies != self._dependencies:
            self._add_own_routes()
        return super().build_middleware_stack()

    def _add_own_routes(self) -> None:
        self._dependencies: list[Any] = list(self.router.dependencies)
        public = APIRouter()
        guarded = APIRouter(dependencies=self._dependencies, dependency_overrides_provider=self)
        add_health_routes(public, self._service.registry)
        add_retrieval_routes(guarded, self._service)
        add_model_routes(guarded, self._service)
        others = [route for route in self.router.routes if not any(route is own for own in self._own_routes)]
        self._own_routes = [
            *prediction_routes(self._service, self._dependencies, self),
            *public.routes,
            *guarded.routes,
            Route(SCHEMA_PATH, self._schema, include_in_schema=False),
            Route(DOCS_PATH, self._docs_page, include_in_schema=False),
            # The page's scripts, so that it works with no internet.
            Mount(DOCS_FILES_PATH, StaticFiles(packages=[("fastapi_offline", "static")])),
        ]
        self.router.routes[:] = self._own_routes + others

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
            swagger_js_url=f"{root}{DOCS_FILES_PATH}/swagger-ui-bundle.js",
            swagger_css_url=f"{root}{DOCS_FILES_PATH}/swagger-ui.css",
            swagger_favicon_url=f"{root}{DOCS_FILES_PATH}/favicon.png",
            swagger_ui_parameters={"validatorUrl": None},
        )

    async def _on_http_exception(self, request: Request, error: HTTPException) -> Response:
        """The router's 404 and 405 are worded as our other errors are. A user's own stay as FastAPI words them."""
        scope, status = request.scope, error.status_code
        if 400 <= status < 500:
            route = prediction_route(get_route_path(scope)) if request.method == "POST" else None
            self._service.count_refusal(route, status, scope.get(BEGAN) or monotonic())
        if isinstance(error, fastapi.HTTPException) or status not in (404, 405):
            return await http_exception_handler(request, error)
        message = f"{error.detail.lower()}: {request.method} {show(scope['path'])}; /docs lists the routes"
        response = json_response({"error": message}, status)
        response.headers.update(error.headers or {})
        return response


async def _refuse(request: Request, error: Exception) -> Response:
    return error_reply(error).as_response()
