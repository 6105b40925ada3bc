"""Encodes a wide model's plain features as a few matrices, so that a training step does no Python work for each."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from rawmodel.features.batch import Batch
from rawmodel.nn.encoder import Encoder
from rawmodel.nn.layers import NumberLayer, TableLayer, drop, number_groups, stack_numbers
from rawmodel.training.tables import TableOptimiser, join


class _Numbers(NamedTuple):
    """Like number features. `bins` are their edges and their joined table, if they have any."""

    layers: list[NumberLayer]
    moments: Tensor
    bins: list[Tensor]


class _Tables(NamedTuple):
    """Features whose embeddings start at the indices `firsts` of one `table`."""

    layers: list[TableLayer]
    table: Tensor
    firsts: Tensor


def join_features(batch: Batch, plain: Mapping[str, TableLayer]) -> Batch:
    """The batch with matrices [B, features] among its columns, in place of the plain features."""
    columns = dict(batch.columns)
    for at, numbers in enumerate(number_groups(plain.values())):
        columns[f"numbers_{at}"] = torch.stack([batch[layer.name] for layer in numbers], 1)
    for at, tables in enumerate(_table_groups(plain)):
        columns[f"indices_{at}"] = torch.stack([layer.known_indices(batch[layer.name]) for layer in tables], 1)
    return Batch({name: batch[name] for name in batch if name not in plain}, columns)


def _table_groups(plain: Mapping[str, TableLayer]) -> list[list[TableLayer]]:
    by_width = defaultdict(list)
    for layer in plain.values():
        if layer.table is not None:
            by_width[layer.table.embedding_dim].append(layer)
    return list(by_width.values())


class JoinedEncoder:
    """Gives what `encoder` would, for a batch from `join_features`. The `optimisers` hold its tables.

    Each key of `bins` is a table that joins those of some numbers' bins, and gets the gradients in their place.
    """

    def __init__(self, encoder: Encoder, plain: Mapping[str, TableLayer], optimisers: Sequence[TableOptimiser]) -> None:
        self._encoder, self._plain = encoder, plain
        self._numbers, self.bins = list[_Numbers](), dict[Tensor, list[Tensor]]()
        for layers in number_groups(self._plain.values()):
            moments, bins = stack_numbers(layers)
            if bins:
                parts = [layer.bins.weight for layer in layers if layer.bins]
                bins[1] = nn.Parameter(join(parts))
                self.bins[bins[1]] = parts
            self._numbers.append(_Numbers(layers, moments, bins))
        self._tables: list[_Tables] = []
        for own in _table_groups(plain):
            optimiser = next(each for each in optimisers if own[0].embedding.weight in each.firsts)
            firsts = [optimiser.firsts[layer.embedding.weight] for layer in own]
            self._tables.append(_Tables(own, optimiser.joined, torch.tensor(firsts, device=optimiser.joined.device)))
        self._order = self._column_order()

    def __call__(self, batch: Batch) -> list[Tensor]:
        """Side by side, these are the features' encodings in the spec's order."""
        dropout, parts = self._encoder.unknown_dropout, []
        for at, (layers, moments, bins) in enumerate(self._numbers):
            parts.append(layers[0].encode_matrix(batch.columns[f"numbers_{at}"], moments, bins, dropout))
        for at, (_, table, firsts) in enumerate(self._tables):
            indices = drop(batch.columns[f"indices_{at}"], dropout) + firsts
            parts.append(nn.functional.embedding(indices, table, sparse=True).flatten(1))
        parts += self._encoder.encode_others(batch, self._plain).values()
        if not self._plain:
            return parts
        self._order = self._order.to(parts[0].device)
        return [torch.cat(parts, 1).index_select(1, self._order)]

    def _column_order(self) -> Tensor:
        """Where each column of the encodings is among the parts that `__call__` joins."""
        spans = [(layer.name, layer.number_width) for numbers in self._numbers for layer in numbers.layers]
        spans += [(layer.name, layer.kind.dim) for tables in self._tables for layer in tables.layers]
        spans += [(name, width) for name, width in self._encoder.widths.items() if name not in self._plain]
        columns, start = defaultdict[str, list[int]](list), 0
        for name, width in spans:
            columns[name] += range(start, start := start + width)
        return torch.tensor([column for name in self._encoder.widths for column in columns[name]])
