"""A route that fetches a user's features before it scores, with the demo model.

    sqlite3 users.db "create table users (id text primary key, features text);
        insert into users values ('7', json_object('country', 'DE', 'clicked', json_array(17, 99)))"
    USERS=users.db rawserve serve --setup models.recipes.app_features:setup
    curl localhost:8000/users/7/best --json '[{"price": 40}, {"price": 5}]'

SQLite stands in for a feature store. Open a client of yours in the same way, in a lifespan, once for each worker.
"""

import asyncio
import json
import os
import sqlite3
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from pathlib import Path
from typing import Any

from fastapi import APIRouter, FastAPI, Request


@asynccontextmanager
async def open_store(app: FastAPI) -> AsyncIterator[dict[str, Any]]:
    address = f"{Path(os.environ['USERS']).resolve().as_uri()}?mode=ro"
    with closing(sqlite3.connect(address, uri=True, check_same_thread=False)) as store:
        yield {"store": store, "store_lock": asyncio.Lock()}


router = APIRouter(lifespan=open_store)


def fetch(store: sqlite3.Connection, user: str) -> Any:
    """A user whom the store lacks has no features, and the model takes them as missing."""
    found = store.execute("select features from users where id = ?", (user,)).fetchone()
    return json.loads(found[0]) if found else {}


@router.post("/users/{user}/best")
async def best_for_user(user: str, items: list[dict[str, Any]], request: Request, top_k: int = 10) -> Any:
    async with request.state.store_lock:  # A call that blocks goes to a thread, or it would hold up every request.
        features = await asyncio.to_thread(fetch, request.state.store, user)
    # With the user as the routing key, a rollout keeps each user on one version.
    return await request.app.state.service.answer(items, {"user_id": user, **features}, routing_key=user, top_k=top_k)


def setup(app: FastAPI) -> None:
    app.include_router(router)
