"""The default network: a linear term, hidden layers, and pairwise interactions between features."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn

from rawmodel.features.batch import Batch
from rawmodel.features.kinds import Keyed
from rawmodel.features.spec import Features
from rawmodel.nn.encoder import Encoded, Encoder
from rawmodel.training.tasks import Task

_FACTORS = 16
_DROPOUT = 0.2


class Sums(NamedTuple):
    """All that the network takes from the features. Each is a sum over them, or 0 for a part that it lacks."""

    linear: Tensor
    hidden: Tensor
    factors: Tensor
    squares: Tensor


class Network(nn.Module):
    """Starts at the task's prior, so that a feature which says nothing leaves the answer there.

    Checkpoints store its parameters by name.
    """

    def __init__(self, features: Features, task: Task, hidden: Sequence[int]) -> None:
        super().__init__()
        self.task = task
        # Hiding a value teaches the other features to stand in for it. A lone feature has none, and only loses data.
        unknown_dropout = 0.2 if len(features.spec.kinds) > 1 else 0.1
        self.encoder = Encoder(features, unknown_dropout=unknown_dropout, init_std=0.01)
        prior, width = task.prior(), self.encoder.width
        self.linear = nn.Linear(width, len(prior))
        self.entry = nn.Linear(width, hidden[0]) if hidden else None
        self.hidden = nn.Sequential()
        for size, next_size in pairwise([*hidden, None]):
            last = nn.Linear(size or 0, next_size or len(prior), bias=next_size is not None)
            self.hidden.extend([nn.ReLU(), nn.Dropout(_DROPOUT), last])
        self.pairs = nn.Linear(_FACTORS, len(prior), bias=False)
        tabled = (
            name
            for name, kind in features.spec.kinds.items()
            if name in features.vocabularies or (isinstance(kind, Keyed) and kind.buckets)
        )
        paired = [name for name in tabled if self.encoder.widths.get(name, 0) >= _FACTORS]
        self._paired = dict.fromkeys(paired if len(paired) > 1 else ())
        self._zero = torch.zeros(())
        with torch.no_grad():
            self.linear.weight.zero_()
            self.linear.bias.copy_(prior)

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        return self.task.outputs(self.logits(batch))

    def logits(self, batch: Batch) -> Tensor:
        return self.combine(self.sums(self.encoder(batch)))

    def sums(self, encoded: Encoded) -> Sums:
        joined, zero = encoded.concat(), self._zero
        sums = Sums(self.linear(joined), self.entry(joined) if self.entry else zero, zero, zero)
        if not self._paired:
            return sums
        factors = torch.stack([encoded[name][:, -_FACTORS:] for name in self._paired])
        return sums._replace(factors=factors.sum(0), squares=factors.square().sum(0))

    def shares(self, encoded: Mapping[str, Tensor]) -> Iterator[tuple[str, Sums]]:
        """What each feature adds to the `sums`."""
        starts = accumulate((each.shape[1] for each in encoded.values()), initial=0)
        for (name, own), start in zip(encoded.items(), starts, strict=False):
            columns = slice(start, start + own.shape[1])
            hidden = own @ self.entry.weight[:, columns].T if self.entry else self._zero
            factors = own[:, -_FACTORS:] if name in self._paired else self._zero
            yield name, Sums(own @ self.linear.weight[:, columns].T, hidden, factors, factors.square())

    def combine(self, sums: Sums) -> Tensor:
        logits: Tensor = sums.linear + self.hidden(sums.hidden) if self.entry else sums.linear
        if self._paired:
            # A factorisation machine: the sum over all pairs of features, from two sums over the features.
            logits = logits + self.pairs(sums.factors.square() - sums.squares) / 2
        return logits
