"""A network on the validation rows: its scores, its calibration, and what each feature adds."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from rawmodel.features.batch import Batch
from rawmodel.graph.baseline import BaselineRows
from rawmodel.training.metrics import Bin, calibration
from rawmodel.training.network import Network
from rawmodel.training.splitting.blocks import Block
from rawmodel.training.tasks import Score, Truth
from rawmodel.training.train_loop import collate

_BATCH_ROWS, _BATCH_NUMBERS = 4096, 2**23
_SHUFFLED_ROWS = 16_384
_BINS, _LEAST_BIN_ROWS = 10, 20


class Evaluation(NamedTuple):
    """How a network does on the validation rows.

    `importances` has how much the loss rises when a feature's values are shuffled between the rows.
    """

    scores: list[Score]
    loss: float
    constant_loss: float
    calibration: list[Bin]
    importances: dict[str, float]
    unknown_rates: dict[str, float]


class Validation:
    """The validation rows, ready for a network that is in evaluation mode on `device`."""

    def __init__(self, network: Network, block: Block, device: torch.device) -> None:
        self._network, self.block, self._device = network, block, device
        self._batch, self.truth = collate(network.encoder.features, block)
        self._batch_rows = min(max(_BATCH_NUMBERS // network.width, 64), _BATCH_ROWS)

    def values(self, name: str) -> Tensor:
        """Of a feature that is no list."""
        values: Tensor = self._batch[name]
        return values

    @torch.no_grad()
    def logits(self, changed: Mapping[str, Tensor] | None = None) -> Tensor:
        """With other values for the `changed` features."""
        batch = Batch({name: self._batch[name] for name in self._batch} | dict(changed or {}))
        parts = torch.split(torch.arange(batch.rows), self._batch_rows)
        return torch.cat([self._network.logits(batch.take(part).to(self._device)).cpu() for part in parts])

    def baseline(self) -> BaselineRows:
        """The rows in proportion to their weights, and what the network now answers for them."""
        positions = self.block.resample()
        outputs = self._network.task.outputs(self.logits()[torch.from_numpy(positions)])
        return BaselineRows(self.block.rows.take(positions), {name: each.numpy() for name, each in outputs.items()})

    def evaluate(self) -> Evaluation:
        task, truth, logits = self._network.task, self.truth, self.logits()
        forecasts = (each.double().numpy() for each in task.forecasts(logits, truth.targets))
        bins = min(max(len(logits) // _LEAST_BIN_ROWS, 1), _BINS)
        counts = self._network.encoder.features.count_unknown(self.block.rows)
        return Evaluation(
            task.scores(logits, truth),
            task.loss(logits, truth),
            task.loss(task.prior().expand_as(logits), truth),
            calibration(next(forecasts), next(forecasts), truth.weights.numpy(), bins),
            self._importances(),
            {name: unknown / max(present, 1) for name, (unknown, present) in counts.items()},
        )

    def _importances(self) -> dict[str, float]:
        """The rows are put in random order, so that each can take its neighbour's value."""
        network, device = self._network, self._device
        order = torch.randperm(self._batch.rows, generator=torch.Generator().manual_seed(0))[:_SHUFFLED_ROWS]
        rises: dict[str, float] = {}
        for part in order.tensor_split(-(-len(order) // self._batch_rows)):
            truth = Truth(*(each[part].to(device) for each in self.truth))
            batch = self._batch.take(part).to(device)
            before = network.task.losses(network.logits(batch), truth.targets)
            for name, logits in network.shuffled_logits(batch):
                after = network.task.losses(logits, truth.targets)
                rises[name] = rises.get(name, 0) + float(((after - before) * truth.weights).sum())
        total = float(self.truth.weights[order].sum()) or 1
        return {name: rise / total for name, rise in rises.items()}
