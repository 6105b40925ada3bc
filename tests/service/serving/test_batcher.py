import asyncio
import json
import threading
from time import monotonic

import pytest

import rawserve
from rawserve.artifact.devices import CPU, CUDA, Device
from rawserve.protocols.native import NativeDecoder
from rawserve.serving.batching.batcher import Batcher, BatchPolicy
from rawserve.serving.batching.spare_time import SpareTime
from rawserve.serving.errors import DeadlineError
from rawserve.serving.jobs import AwaitedJob, Route
from rawserve.serving.metrics.collector import Metrics
from rawserve.serving.metrics.store import CellStore
from rawserve.serving.service import Service
from rawserve.settings import Settings
from rawserve.signature.cutting import BatchLimits
from tests.service.jobs import PlainJob

POLICY = BatchPolicy(BatchLimits(2, 100), 100, 100, 1000)


@pytest.fixture
def model(plain_folder):
    return rawserve.load(plain_folder / "root.onnx", device="cpu")


def batcher_of(model, policy=POLICY):
    return Batcher(model, policy, Metrics(CellStore()).of_version("m", "1", model.manifest), SpareTime(0))


def job_of(model, *xs):
    future = asyncio.get_running_loop().create_future()
    return PlainJob(model.signature, [{"x": x} for x in xs], future.set_result), future


def submit(batcher, model, *xs):
    job, future = job_of(model, *xs)
    batcher.submit(job)
    return job, future


def test_on_a_gpu_the_next_batch_is_collated_while_one_runs_but_a_cancelled_request_still_never_runs(model):
    model.device = Device(0, "only the batcher looks at it")
    run, collate, events, release = model.run, model.signature.collate_for_session, [], threading.Event()

    def held_run(batch):
        release.wait(30)
        events.append(("ran", batch.tensors["x"].tolist()))
        return run(batch)

    def noted_collate(*parts):
        events.append(("collated", (batch := collate(*parts)).tensors["x"].tolist()))
        return batch

    model.run, model.signature.collate_for_session = held_run, noted_collate

    async def scenario():
        batcher = batcher_of(model)
        _, first = submit(batcher, model, 1)
        await asyncio.sleep(0)
        (gone, _), (_, last) = submit(batcher, model, 4), submit(batcher, model, 9)
        await asyncio.sleep(0)
        assert ("collated", [4, 9]) in events
        batcher.cancel(gone)
        release.set()
        return [await first, await last]

    assert asyncio.run(scenario()) == [b"[1.0]", b"[3.0]"]
    assert [rows for event, rows in events if event == "ran"] == [[1], [9]]


def test_no_job_is_answered_from_inside_a_call_and_the_loop_turns_between_batches(model):
    async def scenario():
        batcher, turns = batcher_of(model), []
        for _ in range(5):
            await submit(batcher, model, 1, 1)[1]
        futures = [submit(batcher, model, *xs)[1] for xs in [(), (1, 1), (4, 4), (9, 9)]]
        batcher.retire()
        assert not any(future.done() for future in futures)
        while len(turns) == 0 or turns[-1] < 3:
            await asyncio.sleep(0)
            turns.append(sum(future.done() for future in futures[1:]))
        assert {1, 2, 3} <= set(turns)
        assert await futures[0] == b"[]"

    asyncio.run(scenario())


@pytest.mark.parametrize(
    ("cores", "max_queue_rows", "turn_s", "first_batch"),
    [(1, 100, 0, 10), (1, 6, 0, 6), (1, 100, 0.003, 6), (2, 100, 0, 4)],
    ids=["until the batch is full", "until the queue is full", "for 5 ms", "for one turn with a core to spare"],
)
def test_batch_waits_while_requests_keep_coming(model, monkeypatch, cores, max_queue_rows, turn_s, first_batch):
    run, sizes, futures = model.run, [], []
    model.run = lambda batch: sizes.append(batch.rows) or run(batch)
    monkeypatch.setattr("rawserve.serving.batching.batcher.monotonic", lambda: turn_s * len(futures))

    async def scenario():
        policy = BatchPolicy(BatchLimits(10, 100), max_queue_rows, 100, 1000, cores=cores)
        batcher = batcher_of(model, policy)
        for _ in range(20):
            futures.append(submit(batcher, model, 1, 4)[1])
            await asyncio.sleep(0)
        assert await asyncio.gather(*futures) == [b"[1.0, 2.0]"] * 20

    asyncio.run(scenario())
    assert sizes[0] == first_batch


def submit_large(service, release):
    """A body of 700 kB, which is not decoded until `release` is set."""

    class HeldDecoder(NativeDecoder):
        def decode(self, body, headers):
            release.wait(30)
            return super().decode(body, headers)

    job = AwaitedJob(Route(HeldDecoder, None, None), {}, monotonic())
    service.submit(job, b'{"x": 4}'.ljust(700_000), monotonic())
    return job


def test_large_body_is_decoded_beside_the_loop_and_stays_with_its_version(plain_folder):
    async def scenario():
        service, release = Service(Settings(path=plain_folder / "root.onnx", device="cpu")), threading.Event()
        async with service.running():
            large = submit_large(service, release)
            assert (await service.answer({"x": 9}))["predictions"] == [3]
            assert service.uploads.total == 700_000
            service.registry.forget("root")
            await asyncio.sleep(0)
            release.set()
            assert (json.loads(await large.result())["predictions"], service.uploads.total) == ([2], 0)

    asyncio.run(scenario())


def test_deadline_holds_while_a_body_is_being_decoded(plain_folder):
    async def scenario():
        settings, release = Settings(path=plain_folder / "root.onnx", device="cpu", timeout_ms=1), threading.Event()
        async with (service := Service(settings)).running():
            with pytest.raises(DeadlineError, match="--timeout-ms"):
                await submit_large(service, release).result()
            release.set()

    asyncio.run(scenario())


def test_batch_that_fails_on_the_loop_is_taken_apart_on_the_thread(plain_folder):
    model, threads = rawserve.load(plain_folder / "table.onnx", device="cpu"), []
    run = model.run
    model.run = lambda batch: threads.append(threading.current_thread()) or run(batch)

    async def scenario():
        batcher = batcher_of(model)

        def ask(*ids):
            threads.clear()
            futures = [asyncio.get_running_loop().create_future() for _ in ids]
            for id, future in zip(ids, futures, strict=True):
                batcher.submit(PlainJob(model.signature, [{"id": id}], future.set_result))
            return asyncio.gather(*futures)

        while threads != [threading.current_thread()]:
            await ask(1, 2)
        good, bad = await ask(1, 99)
        assert (good, type(bad)) == (b"[10.0]", rawserve.ModelError)
        assert threading.current_thread() not in threads[1:]

    asyncio.run(scenario())


@pytest.mark.parametrize(
    ("provider", "cores", "flags", "most"),
    [(CPU, 1, {}, 512), (CPU, 2, {}, None), (CPU, 1, {"max_batch_rows": 1024}, None), (CUDA, 1, {}, None)],
)
def test_only_one_cpu_core_with_the_default_batch_size_joins_fewer_rows(monkeypatch, provider, cores, flags, most):
    monkeypatch.setattr("rawserve.settings.usable_cpus", lambda: cores)
    assert BatchPolicy.of(Settings(workers=1, **flags), provider).max_joined_rows == most


def test_a_batch_that_can_join_no_more_does_not_wait(model):
    async def scenario():
        policy = BatchPolicy(BatchLimits(10, 100), 100, 100, 1000, max_wait_ms=60_000, max_joined_rows=4)
        batcher = batcher_of(model, policy)
        futures = [submit(batcher, model, 4)[1] for _ in range(6)]
        await asyncio.wait_for(asyncio.gather(*futures[:4]), 20)
        assert not any(future.done() for future in futures[4:])

    asyncio.run(scenario())
