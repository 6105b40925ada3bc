"""Plain FastAPI: a `dict` body, a sync route and no batching."""

import os
import sys
from typing import Any

import uvicorn
from fastapi import FastAPI

from loadtest.peers.scoring import Scorer

app = FastAPI()
scorer = Scorer(os.environ["MODEL_FILE"])


@app.post("/predict")
def predict(body: dict[str, Any]) -> dict[str, list[float]]:
    return {"predictions": scorer.answer(body).tolist()}


if __name__ == "__main__":
    uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[1]), log_level="warning", access_log=False)
