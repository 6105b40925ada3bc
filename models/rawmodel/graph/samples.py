"""Made-up raw rows, for tracing, checking and the manifest's probe. No training row is ever kept."""

import math
import random
from collections.abc import Callable
from typing import Any

from rawmodel import kinds
from rawmodel.features import Features

Raw = dict[str, Any]
_SHORT_LENGTH = 12
_UNKNOWN_SHARE = _MISSING_SHARE = 0.1


class Samples:
    """The same features always give the same rows."""

    def __init__(self, features: Features) -> None:
        self._features = features
        self._random = random.Random(0)
        self._absent = {name: vocabulary.absent_key() for name, vocabulary in features.vocabularies.items()}

    def rows(self, count: int, length: int) -> list[Raw]:
        """Every feature is present with known values, and every list has this length, or its `max_length`."""
        return [{name: self._value(name, length, 0.0) for name in self._features.spec.kinds} for _ in range(count)]

    def varied_rows(self, count: int) -> list[Raw]:
        """With missing features, unknown values, and lists of any short length."""
        return [
            {
                name: self._value(name, self._random.randint(0, _SHORT_LENGTH), _UNKNOWN_SHARE)
                for name in self._features.spec.kinds
                if self._random.random() >= _MISSING_SHARE
            }
            for _ in range(count)
        ]

    def _value(self, name: str, length: int, unknown_share: float) -> Any:
        kind = self._features.spec.kinds[name]
        return _MAKERS[type(kind)](self, name, kind, length, unknown_share)

    def _key(self, name: str, kind: Any, length: int, unknown_share: float) -> Any:
        keys = self._features.vocabularies[name].keys
        if not len(keys) or self._random.random() < unknown_share:
            return self._absent[name]
        # Log-uniform, so that common keys are the likeliest and the far end of a table is still reached.
        return keys.item(min(int((len(keys) + 1) ** self._random.random()), len(keys)) - 1)

    def _keys(self, name: str, kind: Any, length: int, unknown_share: float) -> list[Any]:
        return [self._key(name, kind, 1, unknown_share) for _ in range(min(length, kind.max_length or length))]

    def _text(self, name: str, kind: Any, length: int, unknown_share: float) -> str:
        return " ".join(key or "unheardofword" for key in self._keys(name, kind, length, unknown_share))

    def _number(self, name: str, kind: Any, length: int, unknown_share: float) -> float:
        if self._features.vocabularies.get(name) and self._random.random() >= unknown_share:
            return int(self._key(name, kind, 1, 0.0))
        centre, scale, _ = self._features.statistics[name]
        log = self._random.gauss(centre, scale)
        return float(f"{math.copysign(math.expm1(min(abs(log), 88.0)), log):.6g}")

    def _vector(self, name: str, kind: Any, length: int, unknown_share: float) -> list[float]:
        return [round(self._random.gauss(0, 1), 2) for _ in range(kind.size)]


_MAKERS: dict[type[kinds.Kind], Callable[[Samples, str, Any, int, float], Any]] = {
    kinds.Id: Samples._key,
    kinds.Category: Samples._key,
    kinds.Number: Samples._number,
    kinds.Vector: Samples._vector,
    kinds.IdList: Samples._keys,
    kinds.CategoryList: Samples._keys,
    kinds.Text: Samples._text,
}
