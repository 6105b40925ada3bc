"""Trains embedding tables at a cost that follows the batch, and not their size.

A step reads and writes only the embeddings that its batch touched. What the others would have got meanwhile, from the
penalty and from the moving average, they get in one go when they are next touched.
"""

import math
from collections.abc import Sequence
from itertools import accumulate

import torch
from torch import Tensor, nn

from rawmodel.training.workers import Workers

_SQUARES_KEPT = 0.999
_BEFORE_THE_START = 1e4


def log_kept(steps: int, horizon: int) -> float:
    """The log of how far the average of the weights has decayed. It is a plain mean up to `horizon` steps."""
    if steps <= horizon:
        return -math.log(steps) if steps else _BEFORE_THE_START
    return -math.log(horizon) + (steps - horizon) * math.log1p(-1 / horizon)


class TableOptimiser:
    """A sparse optimiser for tables of one width. It joins them into one tensor, so a step is a few operations.

    `rates` has each embedding's learning rate. The step is RMSProp's. The penalty pulls an embedding towards zero, or
    with `anchored` towards where it started. It is solved for, not stepped along, so a rare value's long wait cannot
    make it overshoot.

    A batch may also read `joined`, in which each table starts at its index in `firsts`.
    """

    def __init__(
        self,
        tables: Sequence[nn.Parameter],
        averages: Sequence[nn.Parameter],
        rates: Tensor,
        penalty: float,
        anchored: bool,
    ) -> None:
        self._rates, self._penalty = rates[:, None], penalty
        self._weights, self._averages = join(tables), join(averages)
        self.joined = self._weights.detach().requires_grad_()
        self.firsts: dict[Tensor, int] = dict(zip(tables, accumulate(map(len, tables), initial=0), strict=False))
        self._anchors = self._weights.clone() if anchored else None
        self._squares = torch.zeros_like(self._weights)
        # For each embedding: the step that last touched it, how many have, and `log_kept` when it was last averaged.
        self._history = self._weights.new_zeros((len(self._weights), 3), dtype=torch.float64)
        self._history[:, 2] = _BEFORE_THE_START

    @torch.no_grad()
    def step(self, number: int, kept_before: float, workers: Workers) -> None:
        """Takes the tables' gradients, and clears them. Steps count from 1."""
        indices, gradients = self._gradients(workers)
        weights, history = self._weights.index_select(0, indices), self._history.index_select(0, indices)
        self._average(indices, weights, history[:, 2], kept_before)
        waited, touches = number - history[:, 0], history[:, 1] + 1
        history[:, 0], history[:, 1], history[:, 2] = number, touches, kept_before
        self._history.index_copy_(0, indices, history)
        squares = self._squares.index_select(0, indices).mul_((_SQUARES_KEPT**waited).float()[:, None])
        self._squares.index_copy_(0, indices, squares.addcmul_(gradients, gradients, value=1 - _SQUARES_KEPT))
        # The usual wait is steadier than the last one.
        pull = (self._penalty * number / touches).float()[:, None]
        inertia = squares.div_(1 - _SQUARES_KEPT**number).sqrt_().add_(1e-8).div_(self._rates.index_select(0, indices))
        moved = weights.mul_(inertia).sub_(gradients)
        if self._anchors is not None:
            moved.addcmul_(pull, self._anchors.index_select(0, indices))
        self._weights.index_copy_(0, indices, moved.div_(inertia.add_(pull)))

    @torch.no_grad()
    def settle(self, kept: float) -> None:
        """Brings every average up to date."""
        indices = self._history[:, 1].nonzero()[:, 0]
        self._average(indices, self._weights.index_select(0, indices), self._history[indices, 2], kept)
        self._history[indices, 2] = kept

    def _average(self, indices: Tensor, weights: Tensor, kept_then: Tensor, kept_now: float) -> None:
        """Brings the average of these embeddings up to date. They have not changed since it last was."""
        share = (kept_now - kept_then).exp().float()[:, None]
        self._averages.index_copy_(0, indices, weights.lerp(self._averages.index_select(0, indices), share))

    def _gradients(self, workers: Workers) -> tuple[Tensor, Tensor]:
        indices, values = [self._history.new_zeros(0, dtype=torch.int64)], [self._weights[:0]]
        for table, first in (*self.firsts.items(), (self.joined, 0)):
            if (gradient := table.grad) is not None:
                indices.append(gradient._indices()[0] + first)
                values.append(gradient._values())
                table.grad = None
        every, gradients = workers.share_sparse(torch.cat(indices), torch.cat(values))
        # Unlike `index_add`, this sums in a fixed order on a GPU too, so every process gets the same.
        summed = torch.sparse_coo_tensor(every[None], gradients, self._weights.shape, check_invariants=False).coalesce()
        return summed.indices()[0], summed.values()


def join(tables: Sequence[Tensor]) -> Tensor:
    """One tensor, of which each table becomes a view."""
    joined = torch.cat([table.detach() for table in tables])
    for table, part in zip(tables, torch.split(joined, list(map(len, tables))), strict=True):
        table.data = part
    return joined
