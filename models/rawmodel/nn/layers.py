"""A layer for each feature kind, which encodes the feature's values in a batch as a float tensor [B, width]."""

import math
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, cast

import msgspec
import torch
from torch import Tensor
from torch.nn import functional

from rawmodel.features import kinds
from rawmodel.features.batch import Batch, Ragged
from rawmodel.features.buckets import unsigned_shift
from rawmodel.features.calendar import FIRST_SECOND, calendar_keys
from rawmodel.features.spec import Features
from rawmodel.features.vocabulary import IdVocabulary
from rawmodel.nn.lookup import Lookup
from rawmodel.nn.tracing import DecodedTable, active_trace
from rawserve.signature.features import Id as IdFeature

CLIP_DEVIATIONS = 5.0


class Layer(torch.nn.Module):
    """Encodes one feature. Whole models are pickled with these classes' names and attributes, so those must stay."""

    width: int
    table: torch.nn.Embedding | None

    def __init__(self, name: str, features: Features, init_std: float) -> None:
        super().__init__()
        self.name = name
        self.kind = cast(Any, features.spec.resolved[name])

    @property
    def group(self) -> Hashable:
        """Layers with the same group are run by one call of `encode_group`."""
        return self.name

    def read(self, batch: Batch) -> Any:
        """What `forward` takes from a batch."""
        return batch[self.name]

    def encode_group(self, layers: Sequence[Any], values: Sequence[Any], dropout: float) -> Sequence[Any]:
        return [layer(value, dropout) for layer, value in zip(layers, values, strict=True)]

    def vocabulary_state(self) -> dict[str, Tensor]:
        """The entries of the state_dict that a checkpoint must match."""
        return {}


class VectorLayer(Layer):
    def __init__(self, name: str, features: Features, init_std: float) -> None:
        super().__init__(name, features, init_std)
        self.width = math.prod(features.signature.features[features.signature.positions[name]].rules().shape)
        self.table = None

    def forward(self, value: Tensor, dropout: float) -> Tensor:
        return value


class TableLayer(Layer):
    """An id or a category. `collate` has already remapped strings, so their keys are kept only for checkpoints.

    A layer that shares another's table holds no table, keys or submodule for it, so a checkpoint has them once.
    """

    lookup: Lookup | None
    strings: Tensor

    def __init__(self, name: str, features: Features, init_std: float) -> None:
        super().__init__(name, features, init_std)
        kind, vocabulary = self.kind, features.vocabularies.get(name)
        self.vocabulary = vocabulary
        self._buckets = kind.buckets if isinstance(kind, kinds.Keyed) else None
        self._unknown_buckets = kind.unknown_buckets if isinstance(kind, kinds.IdKind) else None
        feature = features.signature.features[features.signature.positions[name]]
        self._missing = feature.missing if isinstance(feature, IdFeature) else None
        self._owners: tuple[TableLayer, ...] = ()
        self._keys_by_row: Tensor | None = None
        size = self._buckets if vocabulary is None else len(vocabulary) + 1 + (self._unknown_buckets or 0)
        self.width = kind.dim if size else 0
        self.table, self.lookup = None, None
        if not size or kind.shares_with:
            return
        self.table = _embedding(size, self.width, init_std)
        self.table.sparse = isinstance(kind, kinds.Keyed) and kind.sparse
        if isinstance(kind, kinds.Keyed) and (vectors := kind.vectors) is not None:
            weight = self.table.weight.detach().numpy()
            weight[1 : len(vectors.array) + 1] = vectors.array
            if kind.freeze:
                weight[0] = 0
                self.table.requires_grad_(False)
        if isinstance(vocabulary, IdVocabulary):
            self.lookup = Lookup(vocabulary.keys)
        elif vocabulary is not None:
            text = bytearray(msgspec.json.encode(list(vocabulary)))
            self.register_buffer("strings", torch.frombuffer(text, dtype=torch.uint8).clone())

    def share(self, owner: "TableLayer") -> None:
        self._owners = (owner,)

    @property
    def owner(self) -> "TableLayer":
        return self._owners[0] if self._owners else self

    @property
    def embedding(self) -> torch.nn.Embedding:
        table = self.owner.table
        assert table is not None
        return table

    @property
    def is_plain(self) -> bool:
        """Whether it only looks one value a row up in float32 tables of its own, and so can join others like it."""
        kind, modules = self.kind, list(self.modules())
        has_options = kind.max_norm or kind.shares_with or self._buckets or self._unknown_buckets
        return (
            type(self) in (TableLayer, NumberLayer)
            and not (has_options or (isinstance(kind, kinds.Keyed) and kind.freeze))
            and all(type(each) in (torch.nn.Embedding, Lookup) for each in modules[1:])
            and not any(each._forward_hooks or each._forward_pre_hooks for each in modules)
            and all(
                each.dtype == torch.float32 or not each.is_floating_point()
                for module in modules
                for each in (*module._parameters.values(), *module._buffers.values())
                if each is not None
            )
        )

    def forward(self, value: Any, dropout: float) -> Any:
        return self._embed(self._indices(value, value, dropout))

    def decode(self, indices: Tensor) -> Tensor:
        assert self.vocabulary is not None
        size = self.embedding.num_embeddings
        if trace := active_trace():
            # A negative index would count from the end, and name a real key. Past the end, the run fails.
            return trace.decode(indices.masked_fill(indices < 0, size), DecodedTable(self.vocabulary, size))
        if ((indices < 0) | (indices >= size)).any():
            raise IndexError(f"feature {self.name!r} has rows 0..{size - 1}, and decode was given one outside them")
        if not isinstance(self.vocabulary, IdVocabulary):
            return indices
        if self._keys_by_row is None or self._keys_by_row.device != indices.device:
            self._keys_by_row = torch.from_numpy(self.vocabulary.keys_by_index(size).view("int64")).to(indices.device)
        ids = self._keys_by_row[indices]
        return ids.view(torch.uint64) if self.vocabulary.unsigned else ids

    def vocabulary_state(self) -> dict[str, Tensor]:
        named = self.named_buffers()
        return {name: tensor for name, tensor in named if name in ("strings", "lookup.keys", "lookup.values")}

    def _embed(self, indices: Tensor) -> Tensor:
        return _clip(self.embedding(indices), self.kind.max_norm)

    def known_indices(self, value: Tensor) -> Tensor:
        """Those that stay as the vocabulary grows: 0 for every unknown value, even with `unknown_buckets`."""
        return self._remap(value, value)

    def _remap(self, keys: Tensor, value: Tensor | Ragged) -> Tensor:
        if self._buckets:
            return _bucket(keys, self._buckets, self.kind.unsigned)
        if (lookup := self.owner.lookup) is None:
            return keys
        trace = active_trace()
        return trace.remap(keys, lookup.pairs, trace.source(self.name, value)) if trace else lookup(keys)

    def _indices(self, keys: Tensor, value: Tensor | Ragged, dropout: float) -> Tensor:
        indices = self._remap(keys, value)
        if self._buckets or (isinstance(self.kind, kinds.Keyed) and self.kind.freeze):
            return indices  # No index learns to stand for unknown values, so there is no reason to hide any.
        indices = drop(indices, dropout)
        if not self._unknown_buckets:
            return indices
        buckets = _modulo(keys, self._unknown_buckets) + (self.embedding.num_embeddings - self._unknown_buckets)
        if self._missing is not None:
            buckets = buckets.masked_fill(keys == self._missing, 0)
        # Index 0 gets an even part of what dropout hid.
        return torch.where(indices == 0, drop(buckets, dropout and 1 / (self._unknown_buckets + 1)), indices)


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
        self.width += self.number_width
        self.register_buffer("moments", torch.tensor([centre, scale], dtype=torch.float32))
        # Every number is above the first edge and NaN is above none, so index 0 is for missing values. The
        # edges are finite, so that averaging two models' buffers leaves them as they are.
        largest = torch.finfo(torch.float32).max
        padded = [-largest, *edges, *[largest] * bins][:bins]
        self.register_buffer("edges", torch.tensor(padded, dtype=torch.float32))

    @property
    def number_width(self) -> int:
        """That of all but the code's embedding."""
        return 2 + (self.kind.dim if self.kind.bins else 0)

    @property
    def group(self) -> Hashable:
        return NumberLayer, self.kind.bins, self.kind.dim, self.kind.max_norm

    def encode_group(self, layers: Sequence[Any], values: Sequence[Any], dropout: float) -> Sequence[Tensor]:
        moments, bins = stack_numbers(layers)
        is_single = all(each.dtype == torch.float32 for each in (*values, moments, *bins))
        if (trace := active_trace()) and is_single and not (bins and self.kind.max_norm):
            joined = trace.numbers(values, moments, *bins)
        else:
            joined = self.encode_matrix(torch.stack(list(values), 1), moments, bins, dropout)
        pieces = joined.split([joined.shape[1] // len(layers)] * len(layers), 1)  # type: ignore[no-untyped-call]
        return [
            piece if layer.table is None else torch.cat([piece, layer(value, dropout)], 1)
            for layer, value, piece in zip(layers, values, pieces, strict=True)
        ]

    def encode_matrix(self, values: Tensor, moments: Tensor, bins: Sequence[Tensor], dropout: float) -> Tensor:
        """Encodes [B, features] side by side. `graph/numbers.py` and the core's kernel compute the same."""
        numbers = values[:, :, None]
        # In float32, the logarithms of a day's timestamps would differ only by their rounding.
        exact = torch.float32 if numbers.device.type == "mps" else torch.float64
        wide, moments = numbers.to(exact), moments.to(exact)
        standard = (wide.sign() * wide.abs().log1p() - moments[:, :1]) / moments[:, 1:]
        missing = numbers.isnan()
        clipped = standard.to(numbers.dtype).clamp(-CLIP_DEVIATIONS, CLIP_DEVIATIONS)
        parts = [clipped.masked_fill(missing, 0.0), missing.to(numbers.dtype)]
        if bins:
            edges, table = bins
            indices = drop((numbers > edges).to(numbers.dtype).sum(2).long(), dropout)
            firsts = torch.arange(values.shape[1], device=indices.device) * (edges.shape[1] + 1)
            parts.append(_clip(functional.embedding(indices + firsts, table), self.kind.max_norm))
        return torch.cat(parts, 2).flatten(1)

    def forward(self, value: Tensor, dropout: float) -> Tensor:
        """The code's embedding."""
        return self._embed(self._indices(_codes(value), value, dropout))

    def known_indices(self, value: Tensor) -> Tensor:
        return self._remap(_codes(value), value)


class DatetimeLayer(TableLayer):
    """The sum of the embeddings of the hour, the weekday and the month."""

    def forward(self, value: Tensor, dropout: float) -> Tensor:
        missing = value < FIRST_SECOND
        parts = (keys.masked_fill(missing, -1) for keys in calendar_keys(value.masked_fill(missing, 0), _divide))
        hour, weekday, month = (self._embed(self._indices(keys, keys, dropout)) for keys in parts)
        return hour + weekday + month


def number_groups(layers: Iterable[Layer]) -> list[list[NumberLayer]]:
    """The numbers among these layers, by the matrix that they run in."""
    groups: dict[Hashable, list[NumberLayer]] = {}
    for layer in layers:
        if isinstance(layer, NumberLayer):
            groups.setdefault(layer.group, []).append(layer)
    return list(groups.values())


def stack_numbers(layers: Sequence[NumberLayer]) -> tuple[Tensor, list[Tensor]]:
    """A group's moments, and then its edges and its table if it has bins."""
    moments, tables = torch.stack([layer.moments for layer in layers]), [layer.bins for layer in layers]
    if tables[0] is None:
        return moments, []
    return moments, [torch.stack([each.edges for each in layers]), torch.cat([each.weight for each in tables if each])]


def _codes(numbers: Tensor) -> Tensor:
    """Fractions, NaN and huge values all become a key that no vocabulary has."""
    limit = float(kinds.CODE_LIMIT)
    return torch.where(numbers == numbers.floor(), numbers, limit).clamp(-limit, limit).long()


def _divide(numbers: Tensor, by: int) -> tuple[Tensor, Tensor]:
    """`torch.div` would export as a division of floats, in any rounding mode."""
    return torch.floor_divide(numbers, numbers.new_full((), by)), _modulo(numbers, by)


def _clip(embedded: Tensor, max_norm: float | None) -> Tensor:
    """`nn.Embedding`'s own `max_norm` would rewrite the table. The product avoids a reduction over an empty tensor."""
    if max_norm is None:
        return embedded
    squares = (embedded / max_norm).square() @ embedded.new_ones(embedded.shape[-1], 1)
    return embedded / squares.clamp(min=1.0).sqrt()


def _modulo(ids: Tensor, count: int) -> Tensor:
    """A tensor as the divisor exports as an integer `Mod`, which has Python's signs and is exact at any size."""
    return torch.remainder(ids, ids.new_full((), count))


def _bucket(ids: Tensor, count: int, unsigned: bool) -> Tensor:
    """An id's bucket. A hashed value already is one."""
    buckets = _modulo(ids, count)
    return _modulo(buckets + (ids < 0).long() * unsigned_shift(count), count) if unsigned else buckets


def _embedding(size: int, dim: int, std: float) -> torch.nn.Embedding:
    return torch.nn.Embedding(size, dim, _weight=torch.empty(size, dim).normal_(std=std))


def drop(indices: Tensor, share: float) -> Tensor:
    return indices * (torch.rand(indices.shape, device=indices.device) >= share) if share else indices
