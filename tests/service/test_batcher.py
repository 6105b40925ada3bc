import asyncio
import math
import threading

import rawserve
from rawserve.artifact.devices import Device
from rawserve.serving.batcher import Batcher
from rawserve.serving.metric_store import CellStore
from rawserve.serving.jobs import BatchLimits, Job
from rawserve.serving.metrics import Metrics


def test_on_a_card_the_next_batch_is_collated_while_one_runs_but_a_cancelled_request_still_never_runs(plain_folder):
    model = rawserve.load(plain_folder / "root.onnx", device="cpu")
    model.device = Device(0, "only the batcher looks at it")
    run, collate, events, release = model.run, model.signature.collate, [], threading.Event()

    def held_run(batch):
        release.wait(30)
        events.append(("ran", batch.tensors["x"].tolist()))
        return run(batch)

    model.run = held_run
    model.signature.collate = lambda rows: events.append(("collated", [row[0] for row in rows])) or collate(rows)

    async def scenario():
        batcher = Batcher(model, BatchLimits(2, 100, 100, 100), Metrics(CellStore()).of("m"))

        def submit(x):
            future = asyncio.get_running_loop().create_future()
            job = Job(
                [(x,)], model.signature, model.signature.cost([(x,)]), math.inf, lambda _, a: future.set_result(a)
            )
            batcher.submit(job)
            return job, future

        _, first = submit(1)
        await asyncio.sleep(0)
        (gone, _), (_, last) = submit(4), submit(9)
        await asyncio.sleep(0)
        assert ("collated", [4, 9]) in events
        batcher.cancel(gone)
        release.set()
        return [(await future)[0].tolist() for future in (first, last)]

    assert asyncio.run(scenario()) == [[1], [3]]
    assert [rows for event, rows in events if event == "ran"] == [[1], [9]]
