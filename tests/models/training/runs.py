"""`rawmodel train` up to its trained network, without the seconds that an export takes."""

import json
from typing import NamedTuple

import numpy as np
import torch

from rawmodel.features.profiling.dataset import TrainingData
from rawmodel.training.planning import TrainFlags, make_plan
from rawmodel.training.run_log import RunLog
from rawmodel.training.trainer import Trained, train
from rawmodel.training.workers import Workers


class Run(NamedTuple):
    trained: Trained
    log: RunLog

    @property
    def said(self):
        return "\n".join([*self.log.notes, *self.log.warnings])

    @property
    def scores(self):
        return {score.name: score for score in self.trained.evaluation.scores}

    def answers(self, rows, output="score"):
        return self.trained.network(self.trained.features.collate(rows))[output].numpy()


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def plan(folder, rows, log=None, spec=None, init=None, validation=None, force=False, **flags):
    """The label is `y`, and `spec` is a spec file's text."""
    data = TrainingData([write_rows(folder / "data.jsonl", rows)], **{"label": "y", **flags})
    if spec:
        (folder / "spec.yaml").write_text(spec)
    apart = [write_rows(folder / "apart.jsonl", validation)] if validation else []
    return make_plan(
        data, TrainFlags(spec and folder / "spec.yaml", init, apart, None, None, 0, force), log or RunLog(say)
    )


def say(line, file):
    print(line)


def fit(folder, rows, **options):
    log = RunLog(say)
    return Run(train(plan(folder, rows, log, **options), Workers(torch.device("cpu")), log), log)


def clicks(count, seed=0, users=range(50)):
    """One an hour, and later for a higher seed. Each user and each item has a taste, the same for every seed."""
    tastes, random = np.random.default_rng(0).normal(size=(2, 1000)) * 1.5, np.random.default_rng(seed)
    times = np.datetime64("2025-01-01T00:00:00") + (seed * 10_000 + np.arange(count)) * 3600
    drawn = zip(times, random.choice(users, count).tolist(), random.integers(30, size=count).tolist(), strict=True)
    return [
        {
            "time": str(time),
            "user": 2**63 + user,
            "item": f"i{item}",
            "y": int(random.logistic() < tastes[0, user] + tastes[1, item]),
        }
        for time, user, item in drawn
    ]
