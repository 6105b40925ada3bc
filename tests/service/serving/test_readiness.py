import asyncio
import threading

import httpx

from rawserve.api.app import create_app
from rawserve.artifact.model import Model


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
        app = create_app(plain_folder / "root.onnx", max_batch_rows=77, device="cpu")
        loading, transport = asyncio.create_task(app.state.service.start()), httpx.ASGITransport(app)
        async with httpx.AsyncClient(transport=transport, base_url="http://127.0.0.1") as client:
            assert await asyncio.to_thread(reached.wait, 30)
            assert await statuses(client) == [200, 503, 503]
            release.set()
            await loading
            assert await statuses(client) == [200, 200, 200]
        app.state.service.close()

    monkeypatch.setattr(Model, "run", held_run)
    asyncio.run(scenario())
