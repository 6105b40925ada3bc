"""rawserve's app with nothing added, so that predictions go through ASGI: under `--setup`, or on stock uvicorn."""

import os

from fastapi import FastAPI

import rawserve


def setup(app: FastAPI) -> None:
    pass


def create() -> FastAPI:
    return rawserve.create_app(os.environ["MODEL_FILE"], threads=1, device="cpu")
