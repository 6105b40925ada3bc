"""Gradient descent over spooled blocks, with a moving average of the weights as its result."""

import copy
import ctypes
import platform
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from itertools import islice
from typing import Any

import torch
from torch import Tensor

from rawmodel.features.batch import Batch
from rawmodel.features.spec import Features
from rawmodel.nn.layers import NumberLayer, TableLayer
from rawmodel.training.joined import JoinedEncoder, join_features
from rawmodel.training.network import OUT_OF_FOLD, Network
from rawmodel.training.schedule import Schedule
from rawmodel.training.splitting.blocks import Block, Spool
from rawmodel.training.statistics.counting import OutOfFold
from rawmodel.training.tables import TableOptimiser, join, log_kept
from rawmodel.training.tasks import Truth
from rawmodel.training.workers import Workers

# Times the learning rate. Embeddings that hold earlier learning move slowly, so that one period does not overwrite it.
_LINEAR_SPEED, _TABLE_SPEED, _LEARNT_SPEED = 10 / 3, 1.5, 0.5
_AVERAGED_ROUNDS = 3
# The options of glibc's `mallopt`.
_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3


class TrainLoop:
    """Trains `network`. `averaged` is the one to evaluate or keep.

    `learnt` are the features of the checkpoint that the network comes from, if it does. `counted` has the target
    statistics of these blocks, if the network reads any.
    """

    def __init__(
        self,
        network: Network,
        blocks: Iterable[Block],
        spool: Spool,
        workers: Workers,
        schedule: Schedule,
        learnt: Features | None = None,
        counted: OutOfFold | None = None,
    ) -> None:
        self._workers, self._spool, self._schedule = workers, spool, schedule
        if plain := network.encoder.plain_layers():
            _keep_freed_memory()
        self._offsets, rows, weight = list[int](), 0, 0.0
        for block in blocks:
            batch, truth = collate(network.encoder.features, block)
            if counted:
                batch.columns[OUT_OF_FOLD] = counted.values(block, batch)
            self._offsets.append(spool.put((join_features(batch, plain), truth)))
            rows, weight = rows + len(block.rows), weight + float(block.weights.sum())
        self._batch_weight = schedule.batch_rows * weight / rows
        self._network = network.to(workers.device).train()
        workers.copy_leaders_weights(network)
        self._shuffler = workers.shuffler()
        self.averaged = copy.deepcopy(network).eval().requires_grad_(False)
        self._tables = _table_optimisers(network, self.averaged, schedule, learnt)
        self._encoder = JoinedEncoder(network.encoder, plain, self._tables)
        self._dense: dict[Tensor, Tensor] = dict(zip(network.parameters(), self.averaged.parameters(), strict=True))
        for layer in _table_layers(network):
            del self._dense[layer.embedding.weight]
        for joined, parts in self._encoder.bins.items():
            self._dense[joined] = join([self._dense.pop(part) for part in parts])
        self._optimiser = _optimiser(network, self._dense, self._encoder.bins, schedule)
        self._batches = self._shuffled_batches()
        self._steps = 0

    def run(self, steps: int) -> float:
        """Returns the mean loss of this process's rows."""
        network, horizon = self._network, self._schedule.round_steps * _AVERAGED_ROUNDS
        dense, averages = list(self._dense), list(self._dense.values())
        sums = torch.zeros(2, device=self._workers.device)
        for batch, truth in islice(self._batches, steps):
            self._optimiser.zero_grad()
            loss = (network.task.losses(network.logits(batch, self._encoder), truth.targets) * truth.weights).sum()
            loss.backward()  # type: ignore[no-untyped-call]
            self._workers.share_dense(dense)
            self._optimiser.step()
            self._steps += 1
            for tables in self._tables:
                tables.step(self._steps, log_kept(self._steps - 1, horizon), self._workers)
            with torch.no_grad():
                torch._foreach_lerp_(averages, dense, 1 / min(self._steps, horizon))
                sums += torch.stack([loss, truth.weights.sum()])
        for tables in self._tables:
            tables.settle(log_kept(self._steps, horizon))
        return float(sums[0] / sums[1])

    def result(self) -> Network:
        """The averaged network on the CPU, in which each table has its own memory again."""
        for parameter in self.averaged.parameters():
            parameter.data = parameter.data.to("cpu", copy=True)
        return self.averaged.cpu()

    def _shuffled_batches(self) -> Iterator[tuple[Batch, Truth]]:
        """This process's part of each batch, with weights that sum to about 1 over the whole batch.

        Every process must take every step, so one that gets no row takes a row of no weight.
        """
        workers, device = self._workers, self._workers.device
        while True:
            for number in torch.randperm(len(self._offsets), generator=self._shuffler).tolist():
                batch, (targets, weights) = self._spool.get(self._offsets[number])
                order = torch.randperm(len(targets), generator=self._shuffler)
                for whole in order.tensor_split(max(round(len(targets) / self._schedule.batch_rows), 1)):
                    own = whole[workers.rank :: workers.size]
                    part, scale = (own, 1 / self._batch_weight) if len(own) else (whole[:1], 0)
                    truth = Truth(targets[part].to(device), (weights[part] * scale).float().to(device))
                    yield batch.take(part).to(device), truth


def collate(features: Features, block: Block) -> tuple[Batch, Truth]:
    return features.collate_clean(block.rows), Truth(torch.tensor(block.targets), torch.tensor(block.weights))


def _keep_freed_memory() -> None:
    """glibc would hand a wide step's tensors back to the system, and a third of the next step would be page faults."""
    if platform.libc_ver()[0] == "glibc":
        for option, value in {_MMAP_THRESHOLD: 2**25, _TRIM_THRESHOLD: 2**28}.items():
            ctypes.CDLL(None).mallopt(option, value)


def _table_layers(network: Network) -> list[TableLayer]:
    return [each for each in network.modules() if isinstance(each, TableLayer) and each.table is not None]


def _table_optimisers(
    network: Network, averaged: Network, schedule: Schedule, learnt: Features | None
) -> list[TableOptimiser]:
    by_width = defaultdict(list)
    for layer, average in zip(_table_layers(network), _table_layers(averaged), strict=True):
        if (table := layer.embedding).weight.requires_grad:
            table.sparse = True
            rates = _speeds(layer, learnt) * schedule.rate
            by_width[table.embedding_dim].append((table.weight, average.embedding.weight, rates))
    groups = (zip(*members, strict=True) for members in by_width.values())
    return [
        TableOptimiser(tables, averages, torch.cat(rates), schedule.penalty, anchored=learnt is not None)
        for tables, averages, rates in groups
    ]


def _speeds(layer: TableLayer, learnt: Features | None) -> Tensor:
    """New keys follow the known ones in a table."""
    weight = layer.embedding.weight
    speeds = weight.new_full([len(weight)], _TABLE_SPEED if learnt is None else _LEARNT_SPEED)
    if learnt is not None and layer.vocabulary is not None:
        speeds[1 + len(learnt.vocabularies[layer.name]) : 1 + len(layer.vocabulary)] = _TABLE_SPEED
    return speeds


def _optimiser(
    network: Network, dense: Collection[Tensor], joined_bins: Iterable[Tensor], schedule: Schedule
) -> torch.optim.Optimizer:
    """A number's bins are few, so they count as dense."""
    bins = [each.bins.weight for each in network.modules() if isinstance(each, NumberLayer) and each.bins is not None]
    bins, linear = [each for each in (*bins, *joined_bins) if each in dense], list(network.linear.parameters())
    grouped = set(map(id, bins + linear))
    groups: list[dict[str, Any]] = [
        {"params": bins, "weight_decay": schedule.penalty, "decoupled_weight_decay": False},
        {"params": linear, "lr": schedule.rate * _LINEAR_SPEED},
        {"params": [parameter for parameter in dense if id(parameter) not in grouped]},
    ]
    return torch.optim.Adam(groups, schedule.rate, weight_decay=0.01, decoupled_weight_decay=True, fused=True)
