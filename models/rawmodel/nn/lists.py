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
    """One list feature of one batch. Its values [N, ...] are made when first needed, which a plain bag never does.

    Under `export`, `source` is the feature's name if these are the graph's inputs for it.
    """

    def __init__(self, layer: Layer, make: Callable[[], Tensor], bags: Ragged, indices: Tensor | None = None) -> None:
        self._name, self._kind, self._make = layer.name, layer.kind, make
        self._values: Tensor | None = None
        self.offsets, self.indices = bags.offsets, indices
        self.source = trace.source(layer.name, bags) if (trace := active_trace()) else ""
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
            rows=self.indices,
            length=length,
            side=side,
            overflow=self._kind.overflow,
            max_length=self._kind.max_length,
        )

    def pool(self, learned: torch.nn.Module | None) -> "Items":
        if learned is not None:
            pooled, trace = learned(self.sequence(flat=True)), active_trace()
            self.pooled = trace.spread(pooled, self.source) if trace else pooled
        elif self._kind.pooling in BAG_POOLINGS:
            self.pooled = _pool_values(self.values.flatten(1), self, self._kind.pooling)
        return self


class SeriesLayer(Layer):
    """A list of numbers or of vectors."""

    def __init__(self, name: str, features: Features, init_std: float) -> None:
        super().__init__(name, features, init_std)
        self.table = None
        self.pooling, self.width = _pooling(self.kind, self.kind.item_width)

    def forward(self, value: Ragged, dropout: float) -> Items:
        values = value.values[:, None] if value.values.ndim == 1 else value.values
        return Items(self, lambda: values, value).pool(self.pooling)


class BagLayer(TableLayer):
    """A list of ids or of strings."""

    def __init__(self, name: str, features: Features, init_std: float) -> None:
        super().__init__(name, features, init_std)
        self.pooling, self.width = _pooling(self.kind, self.kind.dim)

    def read(self, batch: Batch) -> tuple[Ragged, Tensor | None]:
        weights = self.kind.weighted_by
        return batch[self.name], batch[weights].values if weights else None

    def forward(self, value: tuple[Ragged, Tensor | None], dropout: float) -> Items:
        (bags, weights), pooling, table = value, self.kind.pooling, self.embedding
        indices = self._indices(bags.values, bags, dropout)
        scales = None if weights is None else weights[:, None]
        items = Items(
            self, lambda: self._embed(indices) if scales is None else self._embed(indices) * scales, bags, indices
        )
        reads_table = pooling in BAG_POOLINGS and not self.kind.max_norm
        if reads_table and (trace := active_trace()):
            lookups = [indices] if weights is None else [indices, weights]
            items.pooled = trace.pool(table.weight, bags.offsets, *lookups, pooling=pooling, source=items.source)
        elif scales is not None and pooling in ("mean", "sqrtn"):
            items.pooled = _weighted(items, scales, pooling)
        elif reads_table and weights is None and not table.sparse:
            items.pooled = _pool(table.weight, indices, bags.offsets, pooling)
        else:
            items.pool(self.pooling)
        return items


def _pooling(kind: Any, width: int) -> tuple[torch.nn.Module | None, int]:
    """The learned pooling, if the kind has one, and the pooled width."""
    if kind.pooling in BAG_POOLINGS or kind.pooling == "none":
        return None, 0 if kind.pooling == "none" else width
    learned = make_pooling(kind.pooling, width, kind.dim, kind.max_length)
    return learned, learned.width


def _pool_values(values: Tensor, items: Items, pooling: str) -> Tensor:
    """Pools values [N, width] that are in no table."""
    if trace := active_trace():
        return trace.pool(values, items.offsets, pooling=pooling, source=items.source)
    table = functional.pad(values, (0, 0, 0, 1))  # The added row keeps it from being empty.
    return _pool(table, torch.arange(values.shape[0], device=values.device), items.offsets, pooling)


def _pool(table: Tensor, indices: Tensor, offsets: Tensor, pooling: str) -> Tensor:
    mode = "sum" if pooling == "sqrtn" else pooling
    pooled = functional.embedding_bag(indices, table, offsets, mode=mode, include_last_offset=True)
    return pooled / offsets.diff().clamp(min=1).to(pooled.dtype).sqrt()[:, None] if pooling == "sqrtn" else pooled


def _weighted(items: Items, weights: Tensor, pooling: str) -> Tensor:
    """The weighted sum over Σw, or for `sqrtn` over √Σw². Zeros where that is 0."""
    joined = torch.cat([items.values, weights if pooling == "mean" else weights.square()], 1)
    sums = _pool_values(joined, items, "sum")
    totals = sums[:, -1:]
    divisors = totals.masked_fill(totals == 0, 1.0)
    return (sums[:, :-1] / (divisors if pooling == "mean" else divisors.sqrt())).masked_fill(totals == 0, 0.0)
