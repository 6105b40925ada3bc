"""The layers of the list kinds, whose items are pooled, or padded when a model asks for a sequence."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from rawmodel.features.batch import Batch, Ragged
from rawmodel.features.kinds import BAG_POOLINGS
from rawmodel.features.spec import Features
from rawmodel.nn.layers import Layer, TableLayer
from rawmodel.nn.poolings import make_pooling
from rawmodel.nn.sequences import Sequence, pad
from rawmodel.nn.tracing import active_trace


class Items:
    """One list feature of one batch. Its values [N, ...] are made when first needed, which a plain bag never does."""

    def __init__(self, layer: Layer, make: Callable[[], Tensor], offsets: Tensor, rows: Tensor | None = None) -> None:
        self._name, self._kind, self._make = layer.name, layer.kind, make
        self._values: Tensor | None = None
        self.offsets, self.rows = offsets, rows
        self.pooled: Tensor | None = None

    @property
    def values(self) -> Tensor:
        if self._values is None:
            self._values = self._make()
        return self._values

    def sequence(self, length: int | None = None, side: Any = "right", flat: bool = False) -> Sequence:
        return pad(
            self._name,
            self.values.flatten(1) if flat else self.values,
            self.offsets,
            rows=self.rows,
            length=length,
            side=side,
            overflow=self._kind.overflow,
            max_length=self._kind.max_length,
        )

    def pool(self, learned: torch.nn.Module | None) -> "Items":
        if learned is not None:
            self.pooled = learned(self.sequence(flat=True))
        elif self._kind.pooling in BAG_POOLINGS:
            self.pooled = _pool(self.values.flatten(1), None, self.offsets, self._kind.pooling)
        return self


class SeriesLayer(Layer):
    """A list of numbers or of vectors."""

    def __init__(self, name: str, features: Features, init_std: float) -> None:
        super().__init__(name, features, init_std)
        self.table = None
        self.pooling, self.width = _pooling(self.kind, self.kind.item_width)

    def forward(self, value: Ragged, dropout: float) -> Items:
        values = value.values[:, None] if value.values.ndim == 1 else value.values
        return Items(self, lambda: values, value.offsets).pool(self.pooling)


class BagLayer(TableLayer):
    """A list of ids or of strings."""

    def __init__(self, name: str, features: Features, init_std: float) -> None:
        super().__init__(name, features, init_std)
        self.pooling, self.width = _pooling(self.kind, self.kind.dim)

    def read(self, batch: Batch) -> tuple[Ragged, Tensor | None]:
        weights = self.kind.weighted_by
        return batch[self.name], batch[weights].values[:, None] if weights else None

    def forward(self, value: tuple[Ragged, Tensor | None], dropout: float) -> Items:
        (bags, weights), pooling, table = value, self.kind.pooling, self.embedding
        rows = self._rows(bags.values, bags, dropout)
        items = Items(
            self, lambda: self._embed(rows) if weights is None else self._embed(rows) * weights, bags.offsets, rows
        )
        if weights is not None and pooling in ("mean", "sqrtn"):
            items.pooled = _weighted(items, weights, pooling)
        elif weights is None and pooling in BAG_POOLINGS and not self.kind.max_norm and not table.sparse:
            items.pooled = _pool(table.weight, rows, bags.offsets, pooling)
        else:
            items.pool(self.pooling)
        return items


def _pooling(kind: Any, width: int) -> tuple[torch.nn.Module | None, int]:
    """The learned pooling, if the kind has one, and the pooled width."""
    if kind.pooling in BAG_POOLINGS or kind.pooling == "none":
        return None, 0 if kind.pooling == "none" else width
    learned = make_pooling(kind.pooling, width, kind.dim, kind.max_length)
    return learned, learned.width


def _pool(table: Tensor, rows: Tensor | None, offsets: Tensor, pooling: str) -> Tensor:
    """With no `rows`, `table` holds the bags' own values."""
    if trace := active_trace():
        return trace.pool(table, rows, offsets, pooling)
    if rows is None:  # The added row keeps the table from being empty.
        table, rows = functional.pad(table, (0, 0, 0, 1)), torch.arange(table.shape[0], device=table.device)
    mode = "sum" if pooling == "sqrtn" else pooling
    pooled = functional.embedding_bag(rows, table, offsets, mode=mode, include_last_offset=True)
    return pooled / offsets.diff().clamp(min=1).to(pooled.dtype).sqrt()[:, None] if pooling == "sqrtn" else pooled


def _weighted(items: Items, weights: Tensor, pooling: str) -> Tensor:
    """The weighted sum over Σw, or for `sqrtn` over √Σw². Zeros where that is 0."""
    joined = torch.cat([items.values, weights if pooling == "mean" else weights.square()], 1)
    sums = _pool(joined, None, items.offsets, "sum")
    totals = sums[:, -1:]
    divisors = totals.masked_fill(totals == 0, 1.0)
    return (sums[:, :-1] / (divisors if pooling == "mean" else divisors.sqrt())).masked_fill(totals == 0, 0.0)
