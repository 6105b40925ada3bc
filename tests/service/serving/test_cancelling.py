"""A request that gets no answer leaves nothing held."""

import asyncio
import threading

import pytest

import rawserve
from rawserve.serving.batching.batcher import Batcher, BatchPolicy
from rawserve.serving.batching.spare_time import SpareTime
from rawserve.serving.errors import UnavailableError
from rawserve.serving.metrics.collector import Metrics
from rawserve.serving.metrics.store import CellStore
from rawserve.signature.cutting import BatchLimits
from tests.service.jobs import PlainJob

ROOMY = {"max_queue_rows": 100, "max_queue_values": 100, "max_queue_bytes": 100}


@pytest.fixture
def model(plain_folder):
    return rawserve.load(plain_folder / "root.onnx", device="cpu")


def batcher_of(model, **limits):
    policy = BatchPolicy(BatchLimits(10, 100), **ROOMY | limits)
    return Batcher(model, policy, Metrics(CellStore()).of_version("m", "1", model.manifest), SpareTime(0))


@pytest.mark.parametrize("limit", ROOMY)
def test_cancelled_request_gives_back_its_room_in_the_queue(model, limit):
    async def scenario():
        batcher, job = batcher_of(model, **{limit: 1}), PlainJob(model.signature, [{"x": 1}])
        batcher.submit(job)
        with pytest.raises(UnavailableError, match=limit.replace("_", "-")):
            batcher.check_room()
        batcher.cancel(job)
        batcher.check_room()

    asyncio.run(scenario())


def test_retired_version_ends_its_thread_once_the_last_body_has_left_the_decoder(model):
    async def scenario():
        others = set(threading.enumerate())
        batcher, job = batcher_of(model), PlainJob(model.signature, [{"x": 1}])
        (thread,) = set(threading.enumerate()) - others
        batcher.watch(job)
        batcher.retire()
        await asyncio.to_thread(thread.join, 0.2)
        assert thread.is_alive()
        batcher.unwatch(job)
        await asyncio.to_thread(thread.join, 10)
        assert not thread.is_alive()

    asyncio.run(scenario())
