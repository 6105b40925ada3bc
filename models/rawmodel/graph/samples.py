"""Made-up raw rows, for tracing, checking and the manifest's probe. No training row is ever kept."""

import math
import random
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from typing import Any

from rawmodel.features.kinds import IdKind
from rawmodel.features.spec import Features
from rawserve._core import tokenise
from rawserve.signature import features as scalars
from rawserve.signature import lists
from rawserve.signature.features import Feature

Raw = dict[str, Any]
_SHORT_LENGTH = 12
_UNKNOWN_SHARE = _MISSING_SHARE = 0.1


class Samples:
    """Makes up raw rows for some features.

    The same features always give the same rows. `served` is the file's signature, where its limits are tighter.
    """

    def __init__(self, features: Features, served: Sequence[Feature] | None = None) -> None:
        self._features = features
        self._served = served or features.signature.features
        self._random = random.Random(0)
        self._absent = {name: vocabulary.absent_key() for name, vocabulary in features.vocabularies.items()}
        # A list and its weights are in one group, which has one length in a row.
        self._lists = [each for each in self._served if isinstance(each, lists.ListFeature)]
        weights = {each.name: each.weights for each in self._lists}
        self._groups = {each.name: weights.get(each.name) or each.name for each in self._served}
        self._longest: dict[str, int] = {}
        for each in self._lists:
            if each.max_length:
                group = self._groups[each.name]
                self._longest[group] = min(each.max_length, self._longest.get(group, each.max_length))

    def rows(self, count: int, length: int) -> list[Raw]:
        """Every feature is present with known values, and every list has this length, or its `max_length`."""
        return [self._row(lambda: length, 0.0) for _ in range(count)]

    def varied_rows(self, count: int) -> list[Raw]:
        """With missing features, unknown values, and lists of any short length."""

        def length() -> int | None:
            return self._random.randint(0, _SHORT_LENGTH) if self._random.random() >= _MISSING_SHARE else None

        return [self._row(length, _UNKNOWN_SHARE) for _ in range(count)]

    def without_padding(self, raw: Raw) -> Raw:
        """The row without the lists that would lengthen its neighbours' padding."""
        padded = {self._groups[each.name] for each in self._lists if each.padded}
        return {name: value for name, value in raw.items() if self._groups[name] not in padded}

    def _row(self, draw_length: Callable[[], int | None], unknown_share: float) -> Raw:
        row: Raw = {}
        lengths: dict[str, int | None] = {}
        for feature in self._served:
            if (group := self._groups[feature.name]) not in lengths:
                lengths[group] = draw_length()
            if (length := lengths[group]) is not None:
                length = min(length, self._longest.get(group, length))
                row[feature.name] = _MAKERS[type(feature)](self, feature, length, unknown_share)
        return row

    def _key(self, feature: Any, length: int, unknown_share: float) -> Any:
        vocabulary = self._features.vocabularies.get(feature.name)
        if vocabulary is None:
            return self._any_key(feature)
        keys = vocabulary.keys
        if not len(keys) or self._random.random() < unknown_share:
            kind = self._features.spec.resolved[feature.name]
            spread = isinstance(kind, IdKind) and kind.unknown_buckets
            return self._any_key(feature) if spread else self._absent[feature.name]
        # Log-uniform, so that common keys are the likeliest and the far end of a table is still reached.
        key = keys.item(min(int((len(keys) + 1) ** self._random.random()), len(keys)) - 1)
        return key % 2**64 if vocabulary.unsigned else key

    def _any_key(self, feature: Any) -> int | str:
        number = self._random.getrandbits(64)
        return f"word{number}" if feature.dtype == "string" else number - 2**63

    def _keys(self, feature: Any, length: int, unknown_share: float) -> list[Any]:
        return [self._key(feature, 1, unknown_share) for _ in range(length)]

    def _text(self, feature: Any, length: int, unknown_share: float) -> str:
        """A shared vocabulary may hold phrases, so each key gives only its first token."""
        keys = self._keys(feature, length, unknown_share)
        return " ".join((tokenise(key, feature.tokeniser) or ["unheardofword"])[0] for key in keys)

    def _time(self, feature: Any, length: int, unknown_share: float) -> str:
        return datetime.fromtimestamp(self._random.randrange(2**31), UTC).isoformat()

    def _number(self, feature: Any, length: int, unknown_share: float) -> float:
        if self._features.vocabularies.get(feature.name) and self._random.random() >= unknown_share:
            return int(self._key(feature, 1, 0.0))
        centre, scale, _ = self._features.statistics[feature.name]
        log = self._random.gauss(centre, scale)
        return float(f"{math.copysign(math.expm1(min(abs(log), 88.0)), log):.6g}")

    def _numbers(self, feature: Any, length: int, unknown_share: float) -> list[float]:
        """Positive, since they may be weights."""
        return [round(self._random.uniform(0.1, 3), 2) for _ in range(length)]

    def _vector(self, feature: Any, length: int, unknown_share: float) -> Any:
        return self._array(feature.shape)

    def _vectors(self, feature: Any, length: int, unknown_share: float) -> Any:
        return self._array((length, *feature.shape))

    def _array(self, shape: Sequence[int]) -> Any:
        return [self._array(shape[1:]) for _ in range(shape[0])] if shape else round(self._random.gauss(0, 1), 2)


_MAKERS: dict[type[Feature], Callable[[Samples, Any, int, float], Any]] = {
    scalars.Id: Samples._key,
    scalars.Category: Samples._key,
    scalars.Number: Samples._number,
    scalars.Datetime: Samples._time,
    scalars.Vector: Samples._vector,
    lists.IdList: Samples._keys,
    lists.CategoryList: Samples._keys,
    lists.NumberList: Samples._numbers,
    lists.VectorList: Samples._vectors,
    lists.Text: Samples._text,
}
