"""Carries a trained model's weights into one whose features were extended."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import msgspec
import numpy as np
import torch
from torch import Tensor

from rawmodel.errors import SpecError
from rawmodel.features.vocabulary import IdVocabulary, StringVocabulary, Vocabulary
from rawmodel.nn.layers import Layer, TableLayer
from rawmodel.nn.lookup import Lookup
from rawserve.signature.features import Id as IdFeature

_REMEDY = "build the new model as the old one was built, from `features.extend(rows)` of the old one's features"


class _Growth(NamedTuple):
    """How one table grew. `sources` has, for each index of `table`, the old index that it starts from."""

    table: Tensor
    old_size: int
    sources: Tensor


def carry_weights(old: torch.nn.Module | Mapping[str, Any], new: torch.nn.Module) -> None:
    """Copy a trained model's weights into the same model built from extended features, to go on training.

    Each new key starts from the embedding that it got while it was unknown, so every input is encoded as before. A
    tensor of your own grows in the same way, if its first axis has an entry for each index of a table. Make a new
    optimiser afterwards.

    Args:
        old: The trained model, or its `state_dict`.
        new: The same model, built from what `Features.extend` returned. It is changed in place.

    Raises:
        SpecError: If the models differ in more than their new keys. `new` is then left as it was.

    Examples:
        >>> import torch
        >>> import rawmodel as rm
        >>> features = rm.Spec({"user": rm.Id()}).fit([{"user": 7}])
        >>> old, new = rm.Encoder(features), rm.Encoder(features.extend([{"user": 8}]))
        >>> rm.carry_weights(old, new)
        >>> torch.equal(new.table("user").weight, old.table("user").weight[[0, 1, 0]])
        True
    """
    saved = old.state_dict() if isinstance(old, torch.nn.Module) else old
    if not isinstance(saved, Mapping) or not isinstance(new, torch.nn.Module):
        raise TypeError("carry_weights takes the trained model or its state_dict, and then the new model")
    state = new.state_dict(keep_vars=True)
    for key in (*state, *saved):
        if (key in state) != (key in saved):
            raise SpecError(f"only the {'new' if key in state else 'old'} model has {key!r}; {_REMEDY}")
    growths, kept, sealed = [], set[str](), []
    for path, module in new.named_modules(remove_duplicate=False):
        prefix = f"{path}." if path else ""
        if isinstance(module, Layer | Lookup):
            sealed.append(prefix)
        if isinstance(module, TableLayer) and module.table is not None and module.vocabulary is not None:
            growths.append(_growth(module, saved, prefix))
            kept.update(prefix + entry for entry in module.vocabulary_state())
    for key, own in list(state.items()):
        if key not in kept:
            # What is in a feature's layer or a Lookup is known not to follow another table, whatever its size.
            tables = [each for each in growths if each.table is own]
            state[key] = _carried(key, saved[key], own, tables or ([] if key.startswith(tuple(sealed)) else growths))
    new.load_state_dict(state)


def _growth(layer: TableLayer, saved: Mapping[str, Any], prefix: str) -> _Growth:
    assert layer.vocabulary is not None
    old, keys = _saved_vocabulary(layer, saved, prefix), layer.vocabulary.keys
    if not np.array_equal(keys[: len(old)], old.keys):
        raise SpecError(f"feature {layer.name!r}: the new vocabulary does not keep the old one's rows; {_REMEDY}")
    buckets = layer.embedding.num_embeddings - len(keys) - 1
    old_size = len(old) + 1 + buckets
    if len(saved[prefix + "table.weight"]) != old_size:
        raise SpecError(f"feature {layer.name!r}: the two models differ in unknown_buckets; {_REMEDY}")
    added = keys[len(old) :]
    unknown = np.zeros(len(added), np.int64)
    if buckets:
        feature = layer.kind.fitted_feature(layer.name, old)
        missing = feature.missing if isinstance(feature, IdFeature) else None
        unknown = np.where(added == missing, 0, len(old) + 1 + added % buckets)
    sources = np.concatenate([np.arange(len(old) + 1), unknown, np.arange(len(old) + 1, old_size)])
    return _Growth(layer.embedding.weight, old_size, torch.from_numpy(sources))


def _saved_vocabulary(layer: TableLayer, saved: Mapping[str, Any], prefix: str) -> Vocabulary:
    if layer.lookup is None:
        return StringVocabulary.of(msgspec.json.decode(saved[prefix + "strings"].cpu().numpy().tobytes()))
    keys, indices = (saved[f"{prefix}lookup.{entry}"].cpu().numpy() for entry in ("keys", "values"))
    return IdVocabulary(keys[np.argsort(indices)])


def _carried(key: str, saved: Any, own: Any, growths: list[_Growth]) -> Any:
    if not isinstance(own, Tensor) or torch.nn.parameter.is_lazy(own) or saved.shape == own.shape:
        return saved
    rest = own.shape[1:]
    fitting = [
        each.sources
        for each in growths
        if (saved.shape, own.shape) == ((each.old_size, *rest), (len(each.sources), *rest))
    ]
    if not fitting:
        raise SpecError(f"{key!r} was {list(saved.shape)} and is {list(own.shape)}, unlike any table; {_REMEDY}")
    if not all(torch.equal(fitting[0], other) for other in fitting):
        raise SpecError(f"{key!r} has the rows of several tables that grew differently; tie it to its table's weight")
    return saved.detach()[fitting[0].to(saved.device)]
