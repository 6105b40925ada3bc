import asyncio
import threading

import httpx

from rawserve.artifact.devices import choose_device
from rawserve.artifact.model import Model
from rawserve.api.app import create_app
from rawserve.server.assembly import make_admission, serving_policy
from rawserve.settings import Settings
from rawserve.serving.admission.keys import ApiKeys
from rawserve.serving.metrics.store import CellStore
from rawserve.serving.metrics.collector import Metrics
from rawserve.serving.repository.registry import Registry
from rawserve.serving.repository.reloading import Reloader


def test_alive_but_not_ready_until_the_largest_batch_has_run(plain_folder, monkeypatch):
    reached, release, run = threading.Event(), threading.Event(), Model.run

    def held_run(model, batch):
        if batch.rows == 77:
            reached.set()
            release.wait(30)
        return run(model, batch)

    async def statuses(client):
        replies = [client.get("/healthz"), client.get("/readyz"), client.get("/v2/models/root/ready")]
        return [reply.status_code for reply in await asyncio.gather(*replies)]

    async def scenario():
        registry = Registry(serving_policy(Settings(max_batch_rows=77)), Metrics(CellStore()))
        loading = asyncio.create_task(Reloader(plain_folder / "root.onnx", choose_device("cpu"), 1, registry).start())
        transport = httpx.ASGITransport(create_app(make_admission(Settings(), registry, ApiKeys())))
        async with httpx.AsyncClient(transport=transport, base_url="http://127.0.0.1") as client:
            assert await asyncio.to_thread(reached.wait, 30)
            assert await statuses(client) == [200, 503, 503]
            release.set()
            await loading
            assert await statuses(client) == [200, 200, 200]

    monkeypatch.setattr(Model, "run", held_run)
    asyncio.run(scenario())
