"""A route that retrieves a user's candidates and then ranks them, with the models of retrieve_and_rank.py.

rawserve serve movies/compiled --setup models.recipes.app_recommend:setup
curl localhost:8000/recommend --json '{"user": 1, "seen": [1, 260, 1196], "count": 5}'
"""

from typing import Any

from fastapi import FastAPI
from pydantic import BaseModel, Field

CANDIDATES = 100


class Viewer(BaseModel):
    user: int
    seen: list[int] = Field([], description="Oldest first. The models read the last 20, and none is recommended.")
    count: int = Field(10, ge=1, le=CANDIDATES)


def setup(app: FastAPI) -> None:
    @app.post("/recommend")
    async def recommend(viewer: Viewer) -> dict[str, Any]:
        service, context = app.state.service, {"user": viewer.user, "history": viewer.seen}
        # With the user as the routing key, a rollout keeps each user on one version.
        found = await service.retrieve(
            context, top_k=CANDIDATES, exclude=viewer.seen, model="towers", routing_key=viewer.user
        )
        ranked = await service.answer(
            {"movie": found["items"]}, context, top_k=viewer.count, model="ranker", routing_key=viewer.user
        )
        return {"movies": [found["items"][at] for at in ranked["indices"]], "scores": ranked["predictions"]}
