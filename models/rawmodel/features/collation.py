"""The signature's arrays, as a batch of PyTorch tensors."""

import math
from collections.abc import Container, Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rawmodel.features.batch import Batch, Ragged
from rawmodel.features.vocabulary import Vocabulary
from rawserve._core import Columns
from rawserve.signature.batch import Signature
from rawserve.signature.lists import ListFeature


def make_batch(
    signature: Signature, vocabularies: Mapping[str, Vocabulary], rows: Columns, columns: Mapping[str, Any]
) -> Batch:
    arrays = signature.collate(rows).tensors
    for name, tensor in string_tensors(signature).items():
        arrays[tensor] = vocabularies[name].indices(arrays[tensor])
    tensors = {name: torch.from_numpy(array) for name, array in arrays.items()}
    return Batch(_by_feature(signature, tensors), columns)


def string_tensors(signature: Signature) -> dict[str, str]:
    """The graph input that holds each string feature's values."""
    return {
        feature.name: tensor
        for feature in signature.features
        for tensor, (dtype, _) in feature.tensor_shapes.items()
        if dtype == "string"
    }


def _by_feature(signature: Signature, tensors: Mapping[str, Tensor]) -> dict[str, Tensor | Ragged]:
    return {
        feature.name: Ragged(tensors[feature.values_tensor], tensors[feature.offsets_tensor])
        if isinstance(feature, ListFeature)
        else tensors[feature.tensor]
        for feature in signature.features
    }


def other_columns(raws: Sequence[Mapping[str, Any]], features: Container[str]) -> dict[str, Any]:
    names = [name for name in dict.fromkeys(chain.from_iterable(raws)) if name not in features]
    return {name: _column([raw.get(name) for raw in raws]) for name in names}


def _column(values: list[Any]) -> Tensor | list[Any]:
    """Booleans, int64 or float32 where they hold the values; a gap among numbers is NaN."""
    types = set(map(type, values))
    try:
        if all(issubclass(each, bool | np.bool_) for each in types):
            return torch.from_numpy(np.array(values, bool))
        if all(issubclass(each, int | np.integer) for each in types):
            return torch.tensor(list(map(int, values)))
        if all(issubclass(each, int | float | np.integer | np.floating | np.bool_ | None) for each in types):
            if any(isinstance(value, int | np.integer) and abs(int(value)) > 2**24 for value in values) and not any(
                issubclass(each, float | np.floating) for each in types
            ):
                return values  # Ids with a gap, which a float would round.
            return torch.tensor([math.nan if value is None else float(value) for value in values], dtype=torch.float32)
    except (OverflowError, ValueError, RuntimeError):  # Past 64 bits.
        pass
    return values
