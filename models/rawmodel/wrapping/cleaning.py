"""Raw rows as Python values, cleaned as the wrapped file will clean them, but not hashed, tokenised or cut."""

from collections.abc import Iterable
from typing import Any

import msgspec
import numpy as np

from rawserve._core import Columns, tokenise
from rawserve.signature.batch import Signature
from rawserve.signature.features import Feature, Scalar
from rawserve.signature.lists import ListFeature, Text
from rawserve.signature.reader import Reader

_AS_SENT = {"hashing": None, "max_length": None, "column": False, "choices": msgspec.UNSET, "bounds": msgspec.UNSET}


class _WholeText(Scalar, frozen=True, kw_only=True):
    """A text as one string. A `Category` would read a tidy `12.0` as `12`."""

    @property
    def stand_in(self) -> str:
        return ""


class Cleaner:
    """Gives checked rows as dicts of Python values."""

    def __init__(self, features: Iterable[Feature]) -> None:
        self.signature = Signature(map(_as_sent, features))

    def row(self, columns: Columns, index: int) -> dict[str, Any]:
        """Of columns that were read for `signature`. A missing value is None."""
        batch, values = self.signature.collate(columns.take(np.array([index]))), {}
        for feature, is_missing in zip(self.signature.features, batch.missing, strict=True):
            items = batch.tensors[next(iter(feature.tensor_shapes))].tolist()
            values[feature.name] = None if is_missing else items if isinstance(feature, ListFeature) else items[0]
        return values

    def rows(self, raws: list[dict[str, Any]]) -> list[dict[str, Any]]:
        columns = Reader(self.signature).read_rows(raws, place="made-up rows")
        return [self.row(columns, index) for index in range(len(raws))]


def lost_keys(feature: Feature, keys: list[Any]) -> list[Any]:
    """Those that no value becomes, once it is cleaned."""
    if isinstance(feature, Text):
        lower = str.lower if feature.lower else str
        return [key for key in keys if tokenise(lower(key), feature.tokeniser) != [key]]
    if not (feature.tidy or feature.lower or feature.missing_values):
        return []
    alone = msgspec.structs.replace(feature, weights=None) if isinstance(feature, ListFeature) else feature
    column = [keys] if isinstance(feature, ListFeature) else keys
    kept = set(Reader(Signature([_as_sent(alone)])).read_columns({feature.name: column}).present(0).tolist())
    return [key for key in keys if key not in kept]


def _as_sent(feature: Feature) -> Feature:
    if isinstance(feature, Text):
        feature = _WholeText(**{name: getattr(feature, name) for name in Feature.__struct_fields__})
    fields = {name: value for name, value in _AS_SENT.items() if name in feature.__struct_fields__}
    return msgspec.structs.replace(feature, **fields)
