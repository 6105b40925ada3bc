"""What a shadow keeps of an answered request, and for how long. The live version multiplies by 1, and it by 3."""

import asyncio
import json
from time import monotonic

import numpy as np
import pytest

import rawserve
from rawserve.protocols.native import NativeDecoder
from rawserve.serving.jobs import SentRequest
from rawserve.serving.metrics.collector import Metrics
from rawserve.serving.metrics.store import CellStore
from rawserve.serving.observers.shadow import Shadow
from rawserve.serving.repository.registry import Registry
from rawserve.serving.repository.rollout import Rollout
from rawserve.settings import Settings
from rawserve.signature.cutting import BatchLimits
from tests.graphs import save_graph, scaled

BATCH = np.array([1, 20, 300, 4000], np.float32)


class Shadowing:
    """A shadow that has all the time it wants."""

    def __init__(self, models):
        registry = Registry(Settings(), Metrics(CellStore()))
        registry.deploy("m", models, Rollout({"1": 1, "2": 0}))
        live, served = registry.find("m", "1"), registry.find("m", "2")
        self._shadow = Shadow(served, BatchLimits(10, 100), stuck_s=60)
        self._observe = self._shadow.observer(live, NativeDecoder(served))
        self.differences = served.metrics.cells("shadow_difference", "y")
        self.busy = served.metrics.cells("shadow_skipped_total", "busy")

    async def score(self, first, rows, body_bytes=0):
        """Hands it a request for these rows of `BATCH`, and waits until they are compared or skipped."""
        body = json.dumps({"inputs": {"x": BATCH[first : first + rows].tolist()}}).encode().ljust(body_bytes)
        expected = self.differences[0] + self.busy[0] + rows
        self._observe(None, SentRequest(body, {}, ()), [BATCH], first, rows)
        self._shadow.work(1000, monotonic())
        async with asyncio.timeout(30):
            while self.differences[0] + self.busy[0] < expected:
                await asyncio.sleep(0.001)


@pytest.fixture
def models(tmp_path):
    paths = {version: save_graph(tmp_path / f"{version}.onnx", scaled(by)) for version, by in {"1": 1, "2": 3}.items()}
    return {version: rawserve.load(path, device="cpu") for version, path in paths.items()}


def test_request_from_the_middle_of_a_batch_is_compared_with_its_own_answers(models):
    async def scenario():
        await (shadowing := Shadowing(models)).score(first=1, rows=2)
        assert list(shadowing.differences) == [2, np.abs(3 * BATCH - BATCH)[1:3].sum()]

    asyncio.run(scenario())


def test_scored_copy_gives_back_its_bytes(models, monkeypatch):
    monkeypatch.setattr("rawserve.serving.observers.shadow._MOST_HELD_BYTES", 10_000)

    async def scenario():
        shadowing = Shadowing(models)
        for _ in range(3):
            await shadowing.score(first=0, rows=1, body_bytes=10_000)
        assert (shadowing.differences[0], shadowing.busy[0]) == (3, 0)

    asyncio.run(scenario())
