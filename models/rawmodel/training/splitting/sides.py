"""Counts of the training or the validation rows: their weight, classes and missing values."""

import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import torch

from rawmodel.features.profiling.labels import Target
from rawmodel.gaps import count_gaps
from rawmodel.training.splitting.blocks import Block
from rawmodel.training.tasks import Task, task_for
from rawserve.signature.batch import Signature


class SplitSummary:
    """The counts of the training rows, or of the validation rows.

    `missing` counts each feature's rows with no value. `class_rows` has one entry for a regression.
    """

    def __init__(self, blocks: Iterable[Block], signature: Signature, target: Target) -> None:
        self._target = target
        classes = len(target.counts)
        self.class_rows, self._class_weights = np.zeros(classes, np.int64), np.zeros(classes)
        self._moments = np.zeros(2)  # Around the whole file's mean, which keeps them accurate.
        missing = np.zeros(len(signature.features), np.int64)
        for block in blocks:
            numbers = block.targets.astype(np.int64) if classes > 1 else np.zeros(len(block.rows), np.int64)
            self.class_rows += np.bincount(numbers, minlength=classes)
            self._class_weights += np.bincount(numbers, block.weights, classes)
            self._moments += [block.weights @ (block.targets - target.mean) ** power for power in (1, 2)]
            missing += count_gaps(signature, signature.collate(block.rows))
        self.rows, self.weight = int(self.class_rows.sum()), float(self._class_weights.sum())
        self.missing = dict(zip(signature.positions, missing.tolist(), strict=True))

    @property
    def classes(self) -> int:
        """How many have some weight."""
        return int(np.count_nonzero(self._class_weights))

    @property
    def missing_rates(self) -> dict[str, float]:
        return {name: count / self.rows for name, count in self.missing.items()}

    def task(self, rescale: bool) -> Task:
        """With `rescale`, a regression's outputs are scaled to this side. A class that it lacks counts half a row."""
        target = self._target
        if target.label.task != "regression":
            weights = np.where(self._class_weights > 0, self._class_weights, self.weight / self.rows / 2)
            return task_for(target, torch.from_numpy(weights / weights.sum()))
        shift, square = (self._moments / self.weight).tolist()
        mean, variance = target.mean + shift, square - shift**2
        if rescale and variance > 1e-9 * target.deviation**2:
            target = replace(target, mean=mean, deviation=math.sqrt(variance))
        return task_for(target, torch.tensor([mean], dtype=torch.float64))
