"""Learnt poolings: a `Sequence` to one vector a row. Each gives zeros for an empty row, on either padding side."""

import math

import torch
from torch import Tensor, nn

from rawmodel.errors import SpecError
from rawmodel.nn.recurrence import recur
from rawmodel.nn.sequences import Sequence

_LEAST_HIDDEN = 32
_MOST_HEADS = 4


class Pooling(nn.Module):
    """`forward` takes a `Sequence`, and gives [B, width]."""

    width: int


class Attention(Pooling):
    """A mean of the values, weighted by a learnt score of each."""

    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.width = width
        self.score = nn.Sequential(nn.Linear(2 * width, hidden), nn.Tanh(), nn.Linear(hidden, 1, bias=False))

    def forward(self, sequence: Sequence) -> Tensor:
        values, mask = _vectors(sequence), sequence.mask
        weights = _softmax(self.score(_scaled(values))[:, :, 0], mask) * mask
        return (values * weights[:, :, None]).sum(1)


class Recurrent(Pooling):
    """The state after the last value."""

    def __init__(self, kind: type[nn.GRU] | type[nn.LSTM], width: int, hidden: int) -> None:
        super().__init__()
        self.width = hidden
        self.rnn = kind(2 * width, hidden)

    def forward(self, sequence: Sequence) -> Tensor:
        if not self.training and sequence.values.is_cuda:
            self.rnn.flatten_parameters()  # A deep copy scatters the weights that cuDNN wants in one block.
        return recur(self.rnn, sequence.with_values(_scaled(_vectors(sequence))))[1]


class Transformer(Pooling):
    """One pre-norm layer, then a mean. Positions count back from the last value, which in a history is the latest."""

    def __init__(self, width: int, hidden: int, max_length: int) -> None:
        super().__init__()
        self.width, self.heads = hidden, math.gcd(hidden, _MOST_HEADS)
        self.entry = nn.Linear(2 * width, hidden)
        self.positions = nn.Parameter(torch.randn(max_length, hidden) / 2)
        self.attend = nn.Sequential(nn.LayerNorm(hidden), nn.Linear(hidden, 3 * hidden))
        self.merge = nn.Linear(hidden, hidden)
        self.feed = nn.Sequential(
            nn.LayerNorm(hidden), nn.Linear(hidden, 2 * hidden), nn.ReLU(), nn.Linear(2 * hidden, hidden)
        )

    def forward(self, sequence: Sequence) -> Tensor:
        mask, lengths = sequence.mask, sequence.lengths[:, None]
        from_end = (lengths - mask.long().cumsum(1)) * mask
        states = self.entry(_scaled(_vectors(sequence))) + nn.functional.embedding(from_end, self.positions)
        size = self.width // self.heads
        queries, keys, values = self.attend(states).unflatten(2, (3, self.heads, size)).permute(2, 0, 3, 1, 4).unbind()
        weights = _softmax(queries @ keys.transpose(2, 3) / math.sqrt(size), mask[:, None, None, :])
        states = states + self.merge(torch.cat((weights @ values).unbind(1), 2))
        states = states + self.feed(states)
        pooled: Tensor = (states * mask[:, :, None]).sum(1) / lengths.clamp(min=1)
        return pooled


def make_pooling(name: str, width: int, hidden: int | None, max_length: int | None) -> Pooling:
    """`width` is the numbers in one value. Attention keeps that width, and the others give `hidden`."""
    hidden = hidden or max(width, _LEAST_HIDDEN)
    if name == "attention":
        return Attention(width, hidden)
    if name in ("gru", "lstm"):
        return Recurrent(nn.GRU if name == "gru" else nn.LSTM, width, hidden)
    if name != "transformer":
        raise SpecError(f"pooling is {name!r}; a learnt one must be one of attention, gru, lstm, transformer")
    if max_length is None:
        raise SpecError("pooling is 'transformer', which needs a max_length for its positions")
    return Transformer(width, hidden, max_length)


def _vectors(sequence: Sequence) -> Tensor:
    return sequence.values[:, :, None] if sequence.values.dim() == 2 else sequence.values.flatten(2)


def _scaled(values: Tensor) -> Tensor:
    """Each vector's direction, which a tiny fresh embedding has too, beside its values on a logarithmic scale."""
    direction = values / ((values * values).mean(2, keepdim=True) + 1e-6).sqrt()
    size = values.abs()
    # Unlike `sign`, this has the right gradient at zero.
    return torch.cat([direction, values * (size + math.e).log() / (size + 1)], 2)


def _softmax(scores: Tensor, mask: Tensor) -> Tensor:
    """The padding's score is finite, so an empty row gets even weights, not NaN."""
    return torch.where(mask, scores, torch.finfo(scores.dtype).min).softmax(-1)
