"""The default network: a linear term, hidden layers, and pairwise interactions between features."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, compress, pairwise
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
    """The network that `rawmodel train` trains.

    Starts at the task's prior, so that a feature which says nothing leaves the answer there.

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
        ends = zip(self.encoder.widths, accumulate(self.encoder.widths.values()), strict=True)
        cuts = [cut for name, end in ends if name in self._paired for cut in (end - _FACTORS, end)]
        self._pieces = [end - start for start, end in pairwise([0, *cuts, width])]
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
        factors = self._factors(joined)
        return sums._replace(factors=factors.sum(1), squares=factors.square().sum(1))

    def shares(self, encoded: Mapping[str, Tensor]) -> Iterator[tuple[str, Sums]]:
        """What each feature adds to the `sums`."""
        starts = accumulate((each.shape[1] for each in encoded.values()), initial=0)
        for (name, own), start in zip(encoded.items(), starts, strict=False):
            columns = slice(start, start + own.shape[1])
            hidden = own @ self.entry.weight[:, columns].T if self.entry else self._zero
            factors = own[:, -_FACTORS:] if name in self._paired else self._zero
            yield name, Sums(own @ self.linear.weight[:, columns].T, hidden, factors, factors.square())

    def _factors(self, joined: Tensor) -> Tensor:
        """The last columns of each paired feature. One split, since export's time goes with the slices squared."""
        sizes = list(filter(None, self._pieces))
        is_factors = (number % 2 for number, size in enumerate(self._pieces) if size)
        pieces = compress(torch.split(joined, sizes, 1), is_factors)
        return torch.cat(list(pieces), 1).view(-1, len(self._paired), _FACTORS)

    def combine(self, sums: Sums) -> Tensor:
        logits: Tensor = sums.linear + self.hidden(sums.hidden) if self.entry else sums.linear
        if self._paired:
            # A factorisation machine: the sum over all pairs of features, from two sums over the features.
            logits = logits + self.pairs(sums.factors.square() - sums.squares) / 2
        return logits
