"""A raw batch to embeddings, by feature name."""

from collections.abc import Hashable, Iterator, Mapping
from typing import Any, cast
from urllib.parse import quote

import torch
from torch import Tensor

from rawmodel.errors import SpecError, nearest
from rawmodel.features import Features
from rawmodel.nn.batch import Batch
from rawmodel.nn.layers import LAYERS, Layer


class Encoded(Mapping[str, Tensor]):
    """Each feature's float tensor [B, width], in the spec's order."""

    def __init__(self, tensors: dict[str, Tensor]) -> None:
        self._tensors = tensors

    def __getitem__(self, name: str) -> Tensor:
        if name not in self._tensors:
            raise KeyError(f"{name!r} is not a feature; {nearest(name, self._tensors)}")
        return self._tensors[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._tensors)

    def __len__(self) -> int:
        return len(self._tensors)

    def concat(self) -> Tensor:
        """All features side by side: [B, encoder.width]."""
        return torch.cat(list(self._tensors.values()), 1)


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
        layers = [LAYERS[type(kind)](name, features, init_std) for name, kind in features.spec.kinds.items()]
        self._keys = {layer.name: _module_key(layer.name) for layer in layers}
        self.layers = torch.nn.ModuleDict({self._keys[layer.name]: layer for layer in layers})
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
        tensors: dict[str, Tensor] = {}
        for names in self._groups:
            layers = [self._layer(name) for name in names]
            encoded = layers[0].encode_group(layers, [batch[name] for name in names], dropout)
            tensors.update(zip(names, encoded, strict=True))
        return Encoded({name: tensors[name] for name in self.widths})

    def table(self, name: str) -> torch.nn.Embedding:
        """The feature's V + 1 embeddings. Row 0 is for unknown values."""
        if name not in self.widths:
            raise KeyError(f"{name!r} is not a feature; {nearest(name, self.widths)}")
        if (table := self._layer(name).table) is None:
            raise KeyError(f"feature {name!r} has no vocabulary, and so no table")
        return table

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
                        "build the Encoder from features fitted on the same rows with the same spec"
                    )
        super()._load_from_state_dict(state_dict, prefix, *arguments)


def _module_key(name: str) -> str:
    """A module's name cannot hold a dot, or be an attribute such as `type`. Checkpoints store this spelling."""
    return "f_" + quote(name, safe="").replace(".", "%2E")
