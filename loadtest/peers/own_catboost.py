"""A team's own service for the CatBoost recipe: `predict_proba` on lists, which is quicker than on a data frame."""

import os
from typing import Any

from catboost import CatBoostClassifier
from fastapi import FastAPI
from pydantic import BaseModel

model = CatBoostClassifier().load_model(os.environ["MODEL_FILE"])
categorical = model.get_cat_feature_indices()
gaps = {name: "missing" if at in categorical else None for at, name in enumerate(model.feature_names_)}
app = FastAPI()


class Request(BaseModel):
    instances: list[dict[str, Any]]


@app.post("/predict")
async def predict(request: Request) -> dict[str, list[float]]:
    """On the event loop, which on one core is quicker than FastAPI's threads."""
    rows = [[gap if (x := row.get(name)) is None else x for name, gap in gaps.items()] for row in request.instances]
    return {"predictions": model.predict_proba(rows, thread_count=1)[:, 1].tolist()}
