"""A team's own service: a model's library, as `libraries.py` calls it, behind FastAPI."""

import os
from typing import Any

from fastapi import FastAPI
from pydantic import BaseModel

from loadtest.peers.libraries import unpickled

library = unpickled(os.environ["MODEL_FILE"])
app = FastAPI()


class Request(BaseModel):
    instances: list[dict[str, Any]]


@app.post("/predict")
async def predict(request: Request) -> dict[str, list[float]]:
    """On the event loop, which on one core is quicker than FastAPI's threads."""
    return {"predictions": library(request.instances)}
