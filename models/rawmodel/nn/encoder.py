"""The encoder, which turns a batch of raw values into embeddings by feature name."""

from collections.abc import Container, Hashable, Iterator, Mapping
from contextlib import contextmanager
from itertools import groupby
from types import MappingProxyType
from typing import Any, Literal, cast
from urllib.parse import quote

import torch
from torch import Tensor

from rawmodel.errors import SpecError, nearest
from rawmodel.features import kinds
from rawmodel.features.batch import Batch
from rawmodel.features.spec import Features
from rawmodel.nn.layers import DatetimeLayer, Layer, NumberLayer, TableLayer, VectorLayer
from rawmodel.nn.lists import BagLayer, Items, SeriesLayer
from rawmodel.nn.sequences import Sequence
from rawmodel.nn.tracing import Trace, active_trace

LEAST_PLAIN_FEATURES = 32
"""From so many on, a model is wide: training and export take its plain features together, and not one by one."""

_LAYERS: dict[type[kinds.Kind], type[Layer]] = {
    kinds.Id: TableLayer,
    kinds.Category: TableLayer,
    kinds.Number: NumberLayer,
    kinds.Datetime: DatetimeLayer,
    kinds.Vector: VectorLayer,
    kinds.IdList: BagLayer,
    kinds.CategoryList: BagLayer,
    kinds.Text: BagLayer,
    kinds.NumberList: SeriesLayer,
    kinds.VectorList: SeriesLayer,
}


class Encoded(Mapping[str, Tensor]):
    """What an `Encoder` makes of a batch: a mapping from each feature's name to its encoding.

    For B rows, `encoded[name]` is a float tensor `[B, encoder.widths[name]]`. The names are in the spec's order. A
    list with `pooling="none"` has no entry, so read it with `sequence`.

    Examples:
        >>> import rawmodel as rm
        >>> rows = [{"user": 7, "seen": [1, 2, 3]}, {"user": 8, "seen": [2]}]
        >>> features = rm.Spec({"user": rm.Id(dim=8), "seen": rm.IdList(dim=4)}).fit(rows)
        >>> encoded = rm.Encoder(features)(features.collate(rows))
        >>> encoded["user"].shape, encoded.concat().shape
        (torch.Size([2, 8]), torch.Size([2, 12]))
        >>> encoded.sequence("seen").values.shape
        torch.Size([2, 3, 4])
    """

    def __init__(self, tensors: dict[str, Tensor], lists: Mapping[str, Items] | None = None) -> None:
        self._tensors = tensors
        self._lists = lists or {}

    def __getitem__(self, name: str) -> Tensor:
        if name not in self._tensors:
            if name in self._lists:
                raise KeyError(f"feature {name!r} has pooling 'none'; read it with .sequence({name!r})")
            raise KeyError(f"{name!r} is not a feature; {nearest(name, self._tensors)}")
        return self._tensors[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._tensors)

    def __len__(self) -> int:
        return len(self._tensors)

    def concat(self) -> Tensor:
        """Join the encodings of all the features side by side, in the spec's order.

        Returns:
            A float tensor `[B, encoder.width]`.

        Raises:
            SpecError: If every feature has `pooling="none"`.
        """
        if not self._tensors:
            raise SpecError("every feature has pooling 'none', so there is nothing to join; give one a pooling")
        return torch.cat(self.pieces(), 1)

    def pieces(self) -> list[Tensor]:
        return list(self._tensors.values())

    def sequence(self, name: str, length: int | None = None, side: Literal["left", "right"] = "right") -> Sequence:
        """Read a list or text feature before its pooling, padded with zeros, for layers that need its order.

        Args:
            name: The feature's name.
            length: The length L to pad to. The default is the batch's longest row, and at least 1. A longer row is
                cut or refused, as the feature's `overflow` says.
            side: Where the padding goes.

        Returns:
            A `Sequence` whose `values` are `[B, L, dim]` for embeddings, `[B, L, 1]` for a `NumberList`, and
                `[B, L, *size]` for a `VectorList`.

        Raises:
            KeyError: If the feature is not a list or text.
            rawserve.InputError: If a row is longer than `length`, and `overflow` is `"refuse"`.
        """
        if name not in self._lists:
            hint = nearest(name, self._lists) if self._lists else "the spec has none"
            raise KeyError(f"{name!r} is not a list feature; {hint}")
        return self._lists[name].sequence(length, side)


class _Deferred(Encoded):
    """Under `export`. It holds a layer in place of each deferred feature's encoding, until the model reads that."""

    def __init__(self, trace: Trace, entries: dict[str, Any], lists: Mapping[str, Items]) -> None:
        super().__init__(entries, lists)
        self._trace = trace

    def __getitem__(self, name: str) -> Tensor:
        if isinstance(entry := super().__getitem__(name), Layer):
            self._tensors[name] = self._trace.encode([entry])
        return self._tensors[name]

    def pieces(self) -> list[Tensor]:
        runs = groupby(self._tensors.values(), lambda entry: isinstance(entry, Layer))
        return [piece for are_layers, run in runs for piece in ([self._trace.encode([*run])] if are_layers else run)]


class Encoder(torch.nn.Module):
    """The first layer of a model, which looks up, embeds and pools every feature of a batch.

    Make it an attribute of your model, since `export` learns the model's inputs from it. Its `state_dict` holds the
    vocabularies, and loads only into an encoder with the same ones.

    Args:
        features: What `Spec.fit` returned.
        unknown_dropout: The share of values that are treated as unknown in training mode, from 0 to below 1. This
            trains the embedding for unknown values, even if the vocabulary has every value in the data.
        init_std: The standard deviation of the normal distribution from which the embeddings start.

    Attributes:
        features (Features): The features that it was built from.
        widths (dict[str, int]): The width of each feature's encoding. It is 0 for a list with `pooling="none"`.
        width (int): The sum of `widths`, which is the width of `Encoded.concat`.

    Examples:
        >>> import rawmodel as rm
        >>> rows = [{"user": 7, "price": 1.5}, {"user": 8, "price": 20}]
        >>> features = rm.Spec({"user": rm.Id(dim=8), "price": rm.Number(dim=4)}).fit(rows)
        >>> encoder = rm.Encoder(features)
        >>> encoder.widths
        {'user': 8, 'price': 6}
        >>> encoder(features.collate(rows)).concat().shape
        torch.Size([2, 14])
    """

    _deferred: Mapping[str, Layer] = MappingProxyType({})

    def __init__(self, features: Features, unknown_dropout: float = 0.05, init_std: float = 0.01) -> None:
        super().__init__()
        if not isinstance(features, Features):
            raise SpecError(f"Encoder takes what `spec.fit(rows)` returns, not a {type(features).__name__}")
        if not 0 <= unknown_dropout < 1:
            raise SpecError(f"unknown_dropout is {unknown_dropout!r}; it must be at least 0 and below 1")
        if not init_std >= 0:
            raise SpecError(f"init_std is {init_std!r}; it must be 0 or more")
        self.features = features
        self.unknown_dropout = unknown_dropout
        layers = [_LAYERS[type(kind)](name, features, init_std) for name, kind in features.spec.kinds.items()]
        self._keys = {layer.name: _module_key(layer.name) for layer in layers}
        self.layers = torch.nn.ModuleDict({self._keys[layer.name]: layer for layer in layers})
        for layer in layers:
            if isinstance(layer, TableLayer) and (owner := layer.kind.shares_with):
                layer.share(cast(TableLayer, self._layer(owner)))
        self.widths = {layer.name: layer.width for layer in layers}
        self.width = sum(self.widths.values())
        groups: dict[Hashable, list[str]] = {}
        for layer in layers:
            groups.setdefault(layer.group, []).append(layer.name)
        self._groups = list(groups.values())

    def forward(self, batch: Batch) -> Encoded:
        """Encode a batch. Call it as `encoder(batch)`.

        Args:
            batch: B rows from `Features.collate`, on the encoder's device.

        Returns:
            Each feature's encoding, `[B, widths[name]]`.
        """
        if not isinstance(batch, Batch):
            raise TypeError(f"Encoder takes what `features.collate(rows)` returns, not a {type(batch).__name__}")
        if not (self._deferred and (trace := active_trace()) and batch is trace.batch):
            return self.encode_others(batch, ())
        others = self.encode_others(batch, self._deferred)
        entries = {**others, **self._deferred}
        return _Deferred(trace, {name: entries[name] for name in self.widths if name in entries}, others._lists)

    def encode_others(self, batch: Batch, skipped: Container[str]) -> Encoded:
        dropout = self.unknown_dropout if self.training else 0.0
        results: dict[str, Any] = {}
        for group in self._groups:
            if names := [name for name in group if name not in skipped]:
                layers = [self._layer(name) for name in names]
                encoded = layers[0].encode_group(layers, [layer.read(batch) for layer in layers], dropout)
                results.update(zip(names, encoded, strict=True))
        lists = {name: each for name, each in results.items() if isinstance(each, Items)}
        results.update({name: items.pooled for name, items in lists.items()})
        return Encoded({name: results[name] for name in self.widths if results.get(name) is not None}, lists)

    def plain_layers(self) -> dict[str, TableLayer]:
        layers = {name: self._layer(name) for name in self.widths}
        plain = {name: layer for name, layer in layers.items() if isinstance(layer, TableLayer) and layer.is_plain}
        return plain if len(plain) >= LEAST_PLAIN_FEATURES else {}

    @contextmanager
    def deferring(self, layers: Container[Layer]) -> Iterator[None]:
        # These layers are no submodules meanwhile, or the exporter would trace each of their tensors as an input.
        every = self.layers
        deferred = {name: layer for name in self.widths if (layer := self._layer(name)) in layers}
        shown = {key: every[key] for name, key in self._keys.items() if name not in deferred}
        self.layers, self._deferred = torch.nn.ModuleDict(shown), deferred
        try:
            yield
        finally:
            self.layers = every
            del self._deferred

    def table(self, name: str) -> torch.nn.Embedding:
        """Give a feature's table of embeddings, for example to score every item against a user.

        Args:
            name: The feature's name. Features that `share` have the same table.

        Returns:
            The table, whose `weight` is `[V + 1, dim]` for a vocabulary of V keys. Index 0 is for unknown values, and
                any `unknown_buckets` follow the keys. With `buckets`, it is `[buckets, dim]`.

        Raises:
            KeyError: If there is no such feature, or it has no table.
        """
        if (owner := self._owner(name)) is None or owner.table is None:
            raise KeyError(f"feature {name!r} has no vocabulary, and so no table")
        return owner.table

    def decode(self, name: str, rows: Tensor) -> Tensor:
        """Turn indices of a feature's table back into its keys, so that a model can answer with raw ids or strings.

        Index 0 and the unknown buckets give a value that the vocabulary lacks, so leave them out of a ranking.

        Args:
            name: The name of a feature that has a vocabulary.
            rows: Indices of `table(name)`, as an integer tensor of any shape.

        Returns:
            A tensor of the same shape. Ids are uint64 if fitting saw some from 2^63 on and no negative one, and
                otherwise int64. A tensor cannot hold strings, so they stay indices in PyTorch and become strings in
                the exported file. For them, `decode` must be the model's last step.

        Raises:
            KeyError: If there is no such feature, or it has no vocabulary.
            IndexError: If an index is outside the table.

        Examples:
            >>> import torch
            >>> import rawmodel as rm
            >>> encoder = rm.Encoder(rm.Spec({"item": rm.Id()}).fit([{"item": 500}, {"item": 900}]))
            >>> encoder.decode("item", torch.tensor([2, 1]))
            tensor([900, 500])
        """
        if (owner := self._owner(name)) is None or owner.vocabulary is None:
            raise KeyError(f"feature {name!r} has no vocabulary, so its rows cannot be decoded")
        if rows.is_floating_point() or rows.dtype == torch.bool:
            raise TypeError(f"decode takes integer rows, such as `topk(...).indices`, not {rows.dtype}")
        return owner.decode(rows.long())

    def known_indices(self, name: str, batch: Batch) -> Tensor:
        return cast(TableLayer, self._layer(name)).known_indices(batch[name])

    def _owner(self, name: str) -> TableLayer | None:
        if name not in self.widths:
            raise KeyError(f"{name!r} is not a feature; {nearest(name, self.widths)}")
        return layer.owner if isinstance(layer := self._layer(name), TableLayer) else None

    def _layer(self, name: str) -> Layer:
        return self._deferred.get(name) or cast(Layer, self.layers[self._keys[name]])

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *arguments: Any) -> None:
        """Runs before any table is loaded, so a refused checkpoint leaves the encoder as it was."""
        for name, key in self._keys.items():
            start = f"{prefix}layers.{key}."
            for entry, own in self._layer(name).vocabulary_state().items():
                saved = state_dict.get(start + entry)
                if saved is not None and not torch.equal(saved.cpu(), own.cpu()):
                    raise SpecError(
                        f"feature {name!r}: the checkpoint has another vocabulary, so its rows mean other values; "
                        "build the Encoder from the features that it was trained with (`Features.load`), "
                        "or after `features.extend` use `rawmodel.carry_weights`"
                    )
        super()._load_from_state_dict(state_dict, prefix, *arguments)


def _module_key(name: str) -> str:
    """A module's name cannot hold a dot, or be an attribute such as `type`. Checkpoints store this spelling."""
    return "f_" + quote(name, safe="").replace(".", "%2E")
