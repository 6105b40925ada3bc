"""The default network: a linear term, one hidden layer, and pairwise interactions between features."""

import torch
from torch import Tensor, nn

from rawmodel.features.batch import Batch
from rawmodel.features.kinds import Keyed
from rawmodel.features.spec import Features
from rawmodel.nn.encoder import Encoder
from rawmodel.training.tasks import Task

_HIDDEN = 64
_FACTORS = 16
_DROPOUT = 0.2


class Network(nn.Module):
    """Starts at the task's prior, so that a feature which says nothing leaves the answer there."""

    def __init__(self, features: Features, task: Task) -> None:
        super().__init__()
        self.task = task
        # Hiding a value teaches the other features to stand in for it. A lone feature has none, and only loses data.
        unknown_dropout = 0.2 if len(features.spec.kinds) > 1 else 0.1
        self.encoder = Encoder(features, unknown_dropout=unknown_dropout, init_std=0.01)
        for module in self.encoder.modules():
            if isinstance(module, nn.Embedding):
                module.sparse = False  # The penalty and the moving average touch every row at every step anyway.
        prior, width = task.prior(), self.encoder.width
        self.linear = nn.Linear(width, len(prior))
        self.hidden = nn.Sequential(nn.Linear(width, _HIDDEN), nn.ReLU(), nn.Dropout(_DROPOUT))
        self.head = nn.Linear(_HIDDEN, len(prior), bias=False)
        self.pairs = nn.Linear(_FACTORS, len(prior), bias=False)
        tabled = (
            name
            for name, kind in features.spec.kinds.items()
            if name in features.vocabularies or (isinstance(kind, Keyed) and kind.buckets)
        )
        self._paired = [name for name in tabled if self.encoder.widths.get(name, 0) >= _FACTORS]
        with torch.no_grad():
            self.linear.weight.zero_()
            self.linear.bias.copy_(prior)

    def logits(self, batch: Batch) -> Tensor:
        encoded = self.encoder(batch)
        joined = encoded.concat()
        logits: Tensor = self.linear(joined) + self.head(self.hidden(joined))
        if len(self._paired) > 1:
            # A factorisation machine: the sum over all pairs of features, from two sums over the features.
            factors = torch.stack([encoded[name][:, -_FACTORS:] for name in self._paired])
            logits = logits + self.pairs(factors.sum(0).square() - factors.square().sum(0)) / 2
        return logits

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        return self.task.outputs(self.logits(batch))
