"""Gradient descent over spooled blocks, with a moving average of the weights as its result."""

import copy
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import torch
from torch import Tensor, nn

from rawmodel.features.batch import Batch
from rawmodel.features.spec import Features
from rawmodel.training.network import Network
from rawmodel.training.rows import Block, Spool
from rawmodel.training.tasks import Task
from rawmodel.training.workers import Workers

_RATE = 0.003
_LINEAR_RATE = 0.01
_EMBEDDING_PENALTY, _LARGEST_PENALTY = 20.0, 0.002
_AVERAGED_ROUNDS = 3
_EVALUATION_ROWS = 4096


class Descent:
    """`averaged` is the network to evaluate or keep. A round is the run of steps between two evaluations."""

    def __init__(
        self, features: Features, task: Task, blocks: Iterable[Block], spool: Spool, workers: Workers, rows: int
    ) -> None:
        """`rows` sets the batch size and the schedule, so that a second run on more rows can repeat the first."""
        self.batch_rows = min(max(rows // 64, 32), 512 * workers.size)
        self.round_steps = min(max(rows // self.batch_rows // 2, 25), 2000)
        self._task, self._workers, self._device, self._spool = task, workers, workers.device, spool
        self._offsets = [spool.put(collate(features, block)) for block in blocks]
        self._network = Network(features, task).to(workers.device).train()
        self._logits = workers.synchronised(self._network)
        self._shuffler = workers.shuffler()
        self.averaged = copy.deepcopy(self._network).eval().requires_grad_(False)
        self._optimiser = _optimiser(self._network, rows)
        self._batches = self._shuffled_batches()
        self._steps = 0

    def run(self, steps: int) -> None:
        weights, averages = list(self._network.parameters()), list(self.averaged.parameters())
        for batch, targets, weight in islice(self._batches, steps):
            self._optimiser.zero_grad()
            loss = self._task.loss(self._logits(batch), targets) * weight
            loss.backward()  # type: ignore[no-untyped-call]
            self._optimiser.step()
            self._steps += 1
            pace = 1 / min(self._steps, self.round_steps * _AVERAGED_ROUNDS)
            with torch.no_grad():
                for average, current in zip(averages, weights, strict=True):
                    average.lerp_(current, pace)

    def logits(self, batch: Batch) -> Tensor:
        parts = torch.split(torch.arange(batch.rows), _EVALUATION_ROWS)
        return torch.cat([self.averaged.logits(batch.take(part).to(self._device)).cpu() for part in parts])

    def _shuffled_batches(self) -> Iterator[tuple[Batch, Tensor, float]]:
        """This process's part of each batch, with its weight in the step. Every process must take every step."""
        workers = self._workers
        while True:
            for number in torch.randperm(len(self._offsets), generator=self._shuffler).tolist():
                batch, targets = self._spool.get(self._offsets[number])
                order = torch.randperm(len(targets), generator=self._shuffler)
                for whole in order.tensor_split(max(round(len(targets) / self.batch_rows), 1)):
                    own = whole[workers.rank :: workers.size]
                    part, weight = own if len(own) else whole[:1], len(own) * workers.size / self.batch_rows
                    yield batch.take(part).to(self._device), targets[part].to(self._device), weight


def collate(features: Features, block: Block) -> tuple[Batch, Tensor]:
    return features.collate_clean(block.rows), torch.from_numpy(block.targets)


def _optimiser(network: Network, rows: int) -> torch.optim.Optimizer:
    tables = [p for module in network.modules() if isinstance(module, nn.Embedding) for p in module.parameters()]
    linear = list(network.linear.parameters())
    grouped = set(map(id, tables + linear))
    groups: list[dict[str, Any]] = [
        # A penalty that shrinks with the data is a fixed prior on each row: rare values stay near zero.
        # The cap keeps it from flattening a small set.
        {
            "params": tables,
            "weight_decay": min(_EMBEDDING_PENALTY / rows, _LARGEST_PENALTY),
            "decoupled_weight_decay": False,
        },
        {"params": linear, "lr": _LINEAR_RATE},
        {"params": [parameter for parameter in network.parameters() if id(parameter) not in grouped]},
    ]
    return torch.optim.Adam(groups, _RATE, weight_decay=0.01, decoupled_weight_decay=True, fused=True)
