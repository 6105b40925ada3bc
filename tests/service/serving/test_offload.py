import asyncio
import threading

from rawserve.serving.batching import offload


def test_quiet_model_waits_for_one_body_of_a_flood_however_many_came_before_it(monkeypatch):
    monkeypatch.setattr(offload, "_THREADS", 1)  # So that work ends in the order in which it is taken.

    async def order_of(models):
        threads, is_queued, done = offload.Offload("test"), threading.Event(), asyncio.Queue()
        threads.run("first", is_queued.wait, lambda _: None)
        for model in models:
            threads.run(model, lambda model=model: model, done.put_nowait)
        is_queued.set()
        return [await done.get() for _ in models]

    assert asyncio.run(order_of(["flooded"] * 50 + ["quiet"])) == ["flooded", "quiet"] + ["flooded"] * 49
