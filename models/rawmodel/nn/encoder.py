"""A raw batch to embeddings, by feature name."""

from collections.abc import Hashable, Iterator, Mapping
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
    """Each feature's float tensor [B, width], in the spec's order. A list with `pooling="none"` has none."""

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
        """All features side by side: [B, encoder.width]."""
        if not self._tensors:
            raise SpecError("every feature has pooling 'none', so there is nothing to join; give one a pooling")
        return torch.cat(list(self._tensors.values()), 1)

    def sequence(self, name: str, length: int | None = None, side: Literal["left", "right"] = "right") -> Sequence:
        """A list, padded with zeros on `side` to `length` or the batch's longest row. `overflow` cuts longer rows."""
        if name not in self._lists:
            hint = nearest(name, self._lists) if self._lists else "the spec has none"
            raise KeyError(f"{name!r} is not a list feature; {hint}")
        return self._lists[name].sequence(length, side)


class Encoder(torch.nn.Module):
    """Remaps, embeds and pools every feature.

    In training mode a share `unknown_dropout` of the values goes to row 0, so that the row for unknown values is
    trained even when the vocabulary holds every value in the data. Tables start from N(0, `init_std`²).
    """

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
        if not isinstance(batch, Batch):
            raise TypeError(f"Encoder takes what `features.collate(rows)` returns, not a {type(batch).__name__}")
        dropout = self.unknown_dropout if self.training else 0.0
        results: dict[str, Any] = {}
        for names in self._groups:
            layers = [self._layer(name) for name in names]
            encoded = layers[0].encode_group(layers, [layer.read(batch) for layer in layers], dropout)
            results.update(zip(names, encoded, strict=True))
        lists = {name: each for name, each in results.items() if isinstance(each, Items)}
        results.update({name: items.pooled for name, items in lists.items()})
        return Encoded({name: results[name] for name in self.widths if results[name] is not None}, lists)

    def table(self, name: str) -> torch.nn.Embedding:
        """The feature's V + 1 embeddings, then any unknown buckets. Row 0 is for unknown values."""
        if (owner := self._owner(name)) is None or owner.table is None:
            raise KeyError(f"feature {name!r} has no vocabulary, and so no table")
        return owner.table

    def decode(self, name: str, rows: Tensor) -> Tensor:
        """Rows of `table(name)` as raw ids. Strings stay rows in PyTorch, and are the strings in the file.

        A row for unknown values gives a key that the vocabulary lacks.
        """
        if (owner := self._owner(name)) is None or owner.vocabulary is None:
            raise KeyError(f"feature {name!r} has no vocabulary, so its rows cannot be decoded")
        if rows.is_floating_point() or rows.dtype == torch.bool:
            raise TypeError(f"decode takes integer rows, such as `topk(...).indices`, not {rows.dtype}")
        return owner.decode(rows.long())

    def _owner(self, name: str) -> TableLayer | None:
        if name not in self.widths:
            raise KeyError(f"{name!r} is not a feature; {nearest(name, self.widths)}")
        return layer.owner if isinstance(layer := self._layer(name), TableLayer) else None

    def _layer(self, name: str) -> Layer:
        return cast(Layer, self.layers[self._keys[name]])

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
