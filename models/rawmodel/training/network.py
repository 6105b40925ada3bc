"""The default network: a linear term, hidden layers, and pairwise interactions between features."""

from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn

from rawmodel.features.batch import Batch
from rawmodel.features.kinds import Keyed
from rawmodel.features.spec import Features
from rawmodel.nn.encoder import Encoder
from rawmodel.nn.tracing import active_trace
from rawmodel.training.statistics.counts import Counts
from rawmodel.training.statistics.layer import TargetStatistics
from rawmodel.training.tasks import Task

_FACTORS = 16
_DROPOUT = 0.2
OUT_OF_FOLD = "statistics"
"""The column in which a training batch brings its rows' target statistics, since the totals hold their own labels."""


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

    _factor_columns: Tensor

    def __init__(self, features: Features, task: Task, hidden: Sequence[int], counts: Counts | None = None) -> None:
        super().__init__()
        self.task = task
        # Hiding a value teaches the other features to stand in for it. A lone feature has none, and only loses data.
        unknown_dropout = 0.2 if len(features.spec.kinds) > 1 else 0.1
        self.encoder = Encoder(features, unknown_dropout=unknown_dropout, init_std=0.01)
        self.statistics = TargetStatistics(counts) if counts else None
        prior, width = task.prior(), self.encoder.width + (self.statistics.width if self.statistics else 0)
        self.width = width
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
        columns = torch.tensor(cuts[::2], dtype=torch.int64)[:, None] + torch.arange(_FACTORS)
        self.register_buffer("_factor_columns", columns.flatten(), persistent=False)
        self._zero = torch.zeros(())
        with torch.no_grad():
            self.linear.weight.zero_()
            self.linear.bias.copy_(prior)

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        return self.task.outputs(self.logits(batch))

    def logits(self, batch: Batch, encode: Callable[[Batch], list[Tensor]] | None = None) -> Tensor:
        """`encode` takes the encoder's place."""
        return self.combine(self.sums(self._inputs(batch, encode)))

    def shuffled_logits(self, batch: Batch) -> Iterator[tuple[str, Tensor]]:
        """For each feature, the logits if every row took its value from the row before.

        Only that feature's share of the sums changes, so the cost is linear in the features.
        """
        sums, statistics = self.sums(inputs := self._inputs(batch)), self.statistics
        widths = {name: width for name, width in self.encoder.widths.items() if width}
        for (name, width), start in zip(widths.items(), accumulate(widths.values(), initial=0), strict=False):
            own = inputs[:, start : start + width]
            moved = self._changed(sums, start, own, own.roll(1, 0), name in self._paired)
            if statistics and name in statistics.columns:
                indices, at = statistics.indices(self.encoder, batch), statistics.columns.index(name)
                indices[at] = indices[at].roll(1)
                moved = self._changed(moved, self.encoder.width, inputs[:, self.encoder.width :], statistics(indices))
            yield name, self.combine(moved)

    def move_halfway(self, start: "Network") -> None:
        """Halves what it has learnt since it was `start`."""
        for own, first in zip(self.parameters(), start.parameters(), strict=True):
            own.lerp_(first.detach().to(own.device), 0.5)
        if self.statistics and start.statistics:
            counts = self.statistics.counts.halfway_to(start.statistics.counts)
            self.statistics = TargetStatistics(counts).to(self.linear.weight.device)

    def sums(self, inputs: Tensor) -> Sums:
        zero = self._zero
        sums = Sums(self.linear(inputs), self.entry(inputs) if self.entry else zero, zero, zero)
        if not self._paired:
            return sums
        factors = self._factors(inputs)
        # `square` would export as `Pow`, which takes several times as long.
        return sums._replace(factors=factors.sum(1), squares=(factors * factors).sum(1))

    def _inputs(self, batch: Batch, encode: Callable[[Batch], list[Tensor]] | None = None) -> Tensor:
        """The features' encodings side by side, and then the target statistics."""
        pieces, statistics = encode(batch) if encode else self.encoder(batch).pieces(), self.statistics
        if statistics and self.training:
            pieces.append(statistics.hide_some(batch.columns[OUT_OF_FOLD]))
        elif statistics:
            pieces.append(statistics(statistics.indices(self.encoder, batch)))
        return pieces[0] if len(pieces) == 1 else torch.cat(pieces, 1)

    def _changed(self, sums: Sums, start: int, old: Tensor, new: Tensor, is_paired: bool = False) -> Sums:
        """The sums, if the inputs from `start` on were `new`."""
        columns, change = slice(start, start + old.shape[1]), new - old
        hidden = sums.hidden + change @ self.entry.weight[:, columns].T if self.entry else sums.hidden
        sums = sums._replace(linear=sums.linear + change @ self.linear.weight[:, columns].T, hidden=hidden)
        if not is_paired:
            return sums
        old, new = old[:, -_FACTORS:], new[:, -_FACTORS:]
        return sums._replace(factors=sums.factors + new - old, squares=sums.squares + new.square() - old.square())

    def _factors(self, joined: Tensor) -> Tensor:
        """The last columns of each paired feature. The file copies them in runs, which is quicker than a gather."""
        trace = active_trace()
        factors = trace.columns(joined, self._pieces) if trace else joined.index_select(1, self._factor_columns)
        return factors.view(-1, len(self._paired), _FACTORS)

    def combine(self, sums: Sums) -> Tensor:
        logits: Tensor = sums.linear + self.hidden(sums.hidden) if self.entry else sums.linear
        if self._paired:
            # A factorisation machine: the sum over all pairs of features, from two sums over the features.
            logits = logits + self.pairs(sums.factors.square() - sums.squares) / 2
        return logits
