"""One layer a feature kind: a batch's value for the feature, to a float tensor [B, width]."""

from collections.abc import Hashable, Sequence
from typing import Any, cast

import msgspec
import torch
from torch import Tensor
from torch.nn import functional

from rawmodel import kinds
from rawmodel.features import Features
from rawmodel.nn.batch import Ragged
from rawmodel.nn.lookup import Lookup
from rawmodel.nn.tracing import active_trace
from rawmodel.vocabulary import IdVocabulary

_CLIP_DEVIATIONS = 5.0


class Layer(torch.nn.Module):
    width: int
    table: torch.nn.Embedding | None

    def __init__(self, name: str, features: Features, init_std: float) -> None:
        super().__init__()
        self.name = name

    @property
    def group(self) -> Hashable:
        """Layers with the same group are run by one call of `encode_group`."""
        return self.name

    def encode_group(self, layers: Sequence[Any], values: Sequence[Any], dropout: float) -> Sequence[Tensor]:
        return [layer(value, dropout) for layer, value in zip(layers, values, strict=True)]

    def vocabulary_state(self) -> dict[str, Tensor]:
        """The entries of the state_dict that a checkpoint must match."""
        return {}


class VectorLayer(Layer):
    def __init__(self, name: str, features: Features, init_std: float) -> None:
        super().__init__(name, features, init_std)
        self.width = features.signature.features[features.signature.positions[name]].row_values
        self.table = None

    def forward(self, value: Tensor, dropout: float) -> Tensor:
        return value


class TableLayer(Layer):
    """An id or a category. `collate` has already remapped strings, so their keys are kept only for checkpoints."""

    lookup: Lookup | None
    strings: Tensor

    def __init__(self, name: str, features: Features, init_std: float) -> None:
        super().__init__(name, features, init_std)
        self.kind = cast(Any, features.spec.kinds[name])
        vocabulary = features.vocabularies.get(name)
        self.width = 0 if vocabulary is None else self.kind.dim
        self.table = None if vocabulary is None else _embedding(len(vocabulary) + 1, self.width, init_std)
        self.lookup = Lookup(vocabulary.keys) if isinstance(vocabulary, IdVocabulary) else None
        if vocabulary is not None and self.lookup is None:
            text = bytearray(msgspec.json.encode(list(vocabulary)))
            self.register_buffer("strings", torch.frombuffer(text, dtype=torch.uint8).clone())

    def forward(self, value: Any, dropout: float) -> Tensor:
        return self._embed(self._rows(value, value, dropout))

    def vocabulary_state(self) -> dict[str, Tensor]:
        return {name: tensor for name, tensor in self.named_buffers() if not tensor.is_floating_point()}

    def _embed(self, rows: Tensor) -> Tensor:
        assert self.table is not None
        embedded: Tensor = self.table(rows)
        return embedded

    def _rows(self, keys: Tensor, value: Tensor | Ragged, dropout: float) -> Tensor:
        if self.lookup is not None:
            trace = active_trace()
            keys = (
                trace.remap(keys, self.lookup.pairs, trace.counted_as(self.name, value)) if trace else self.lookup(keys)
            )
        return _drop(keys, dropout)


class BagLayer(TableLayer):
    def forward(self, value: Ragged, dropout: float) -> Tensor:
        assert self.table is not None
        rows, pooling = self._rows(value.values, value, dropout), self.kind.pooling
        if trace := active_trace():
            return trace.pool(self.table.weight, rows, value.offsets, pooling)
        mode = "sum" if pooling == "sqrtn" else pooling
        pooled = functional.embedding_bag(rows, self.table.weight, value.offsets, mode=mode, include_last_offset=True)
        return pooled / value.lengths.clamp(min=1).to(pooled.dtype).sqrt()[:, None] if pooling == "sqrtn" else pooled


class NumberLayer(TableLayer):
    """Gives the standardised value, a missing flag, the bin's embedding and the code's, in that order.

    Numbers run as one matrix, so that the graph has one chain of nodes however many there are.
    """

    moments: Tensor
    edges: Tensor

    def __init__(self, name: str, features: Features, init_std: float) -> None:
        super().__init__(name, features, init_std)
        centre, scale, edges = features.statistics[name]
        bins = self.kind.bins
        self.bins = _embedding(bins + 1, self.kind.dim, init_std) if bins else None
        self.width += 2 + (self.kind.dim if bins else 0)
        self.register_buffer("moments", torch.tensor([centre, scale], dtype=torch.float32))
        # Every number is above the first edge and NaN is above none, so row 0 is for missing values. The edges
        # are finite, so that averaging two models' buffers leaves them as they are.
        largest = torch.finfo(torch.float32).max
        padded = [-largest, *edges, *[largest] * bins][:bins]
        self.register_buffer("edges", torch.tensor(padded, dtype=torch.float32))

    @property
    def group(self) -> Hashable:
        return NumberLayer, self.kind.bins, self.kind.dim

    def encode_group(self, layers: Sequence[Any], values: Sequence[Any], dropout: float) -> Sequence[Tensor]:
        numbers = torch.stack(list(values), 1)[:, :, None]
        moments = torch.stack([layer.moments for layer in layers])
        # In float32, the logarithms of a day's timestamps would differ only by their rounding.
        exact = torch.float32 if numbers.device.type == "mps" else torch.float64
        wide, moments = numbers.to(exact), moments.to(exact)
        standard = (wide.sign() * wide.abs().log1p() - moments[:, :1]) / moments[:, 1:]
        missing = numbers.isnan()
        clipped = standard.to(numbers.dtype).clamp(-_CLIP_DEVIATIONS, _CLIP_DEVIATIONS)
        parts = [clipped.masked_fill(missing, 0.0), missing.to(numbers.dtype)]
        if self.bins is not None:
            above = numbers > torch.stack([layer.edges for layer in layers])
            rows = _drop(above.to(numbers.dtype).sum(2).long(), dropout)
            firsts = torch.arange(len(layers), device=rows.device) * self.bins.num_embeddings
            parts.append(functional.embedding(rows + firsts, torch.cat([layer.bins.weight for layer in layers])))
        joined = torch.cat(parts, 2)
        width = joined.shape[2]
        pieces = joined.reshape(-1, len(layers) * width).split([width] * len(layers), 1)  # type: ignore[no-untyped-call]
        return [
            piece if layer.table is None else torch.cat([piece, layer(value, dropout)], 1)
            for layer, value, piece in zip(layers, values, pieces, strict=True)
        ]

    def forward(self, value: Tensor, dropout: float) -> Tensor:
        """The code's embedding. Fractions, NaN and huge values all become a key that no vocabulary has."""
        limit = float(kinds.CODE_LIMIT)
        codes = torch.where(value == value.floor(), value, limit).clamp(-limit, limit).long()
        return self._embed(self._rows(codes, value, dropout))


LAYERS: dict[type[kinds.Kind], type[Layer]] = {
    kinds.Id: TableLayer,
    kinds.Category: TableLayer,
    kinds.Number: NumberLayer,
    kinds.Vector: VectorLayer,
    kinds.IdList: BagLayer,
    kinds.CategoryList: BagLayer,
    kinds.Text: BagLayer,
}


def _embedding(rows: int, dim: int, std: float) -> torch.nn.Embedding:
    return torch.nn.Embedding(rows, dim, _weight=torch.empty(rows, dim).normal_(std=std))


def _drop(rows: Tensor, share: float) -> Tensor:
    return rows * (torch.rand(rows.shape, device=rows.device) >= share) if share else rows
