"""Your own authentication: each tenant has a token, and may use only its own model.

    TOKENS='{"a-token": "demo"}' rawserve serve --setup models.recipes.app_auth:as_dependency
    curl localhost:8000/models/demo/predict -H 'X-Token: a-token' -d '{"price": 5}'

`as_middleware` checks the token alone, but guards the docs page and any mounted app too.
"""

import json
import os
from collections.abc import Awaitable, Callable
from hashlib import sha256
from typing import Annotated

from fastapi import Depends, FastAPI, Header, HTTPException, Request, Response
from fastapi.responses import JSONResponse

# By digest, so that the time of a lookup tells nothing of a token.
MODELS = {sha256(token.encode()).digest(): model for token, model in json.loads(os.environ["TOKENS"]).items()}
OPERATOR = "*"  # In the place of a model, for a token that may read /metrics and /models.
PROBES = ("/healthz", "/readyz")


def model_of(token: str) -> str | None:
    return MODELS.get(sha256(token.encode()).digest())


async def own_model_only(request: Request, x_token: Annotated[str, Header()] = "") -> None:
    if (model := model_of(x_token)) is None:
        raise HTTPException(401, "send your token as X-Token")
    if request.path_params.get("name") != model and not (model == OPERATOR and request.method == "GET"):
        raise HTTPException(403, f"this token is for /models/{model}/predict")


def as_dependency(app: FastAPI) -> None:
    app.router.dependencies.append(Depends(own_model_only))


def as_middleware(app: FastAPI) -> None:
    @app.middleware("http")
    async def require_token(request: Request, call_next: Callable[[Request], Awaitable[Response]]) -> Response:
        path = request.scope["path"].removeprefix(request.scope.get("root_path", ""))
        if path in PROBES or model_of(request.headers.get("x-token", "")):
            return await call_next(request)
        return JSONResponse({"detail": "send your token as X-Token"}, 401)
