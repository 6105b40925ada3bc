"""A team's own service for the DeepFM recipe: its Python preprocessing and ONNX Runtime, behind FastAPI."""

import os
from pathlib import Path
from typing import Any

import onnxruntime
import pandas as pd
from fastapi import FastAPI
from pydantic import BaseModel

from recipes.wrap_deepfm import Preprocessing, read_ratings

options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession(os.environ["MODEL_FILE"], options, ["CPUExecutionProvider"])
prepare = Preprocessing(read_ratings(Path(os.environ["RATINGS"]))[0])
app = FastAPI()


class Request(BaseModel):
    instances: list[dict[str, Any]]


@app.post("/predict")
async def predict(request: Request) -> dict[str, list[float]]:
    """On the event loop, which on one core is quicker than FastAPI's threads."""
    (scores,) = session.run(None, {"x": prepare(pd.DataFrame(request.instances))})
    return {"predictions": scores.tolist()}
