"""`rawserve`, with a model that files in the folder $SWITCHES can hold or break. Each run adds a line to `runs`."""

import os
import time
from pathlib import Path

from rawserve.artifact.errors import ModelError
from rawserve.artifact.model import Model
from rawserve.cli.commands import main
from rawserve.serving.batching.inline import InlinePolicy
from rawserve.serving.metrics.recorders import VersionMetrics

SWITCHES = Path(os.environ["SWITCHES"])
real_run, real_record = Model.run, VersionMetrics.record_batch


def need_memory(purpose):
    if (SWITCHES / f"no-memory-to-{purpose}").exists():
        raise MemoryError


def record(*arguments):
    need_memory("deliver")
    real_record(*arguments)


def run(model, batch):
    with (SWITCHES / "runs").open("a") as runs:
        print(next(iter(batch.tensors.values())).tolist(), file=runs)
    while (SWITCHES / "hold").exists():
        time.sleep(0.005)
    if (SWITCHES / "break").exists():
        raise ModelError("the model failed: the device is lost")
    need_memory("run")
    return real_run(model, batch)


Model.run, VersionMetrics.record_batch = run, record
InlinePolicy.allows = lambda policy, size: False  # A run that is held on the event loop would hold the whole server.
main()
