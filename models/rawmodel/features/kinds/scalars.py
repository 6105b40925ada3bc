"""The kinds that hold a fixed number of values a row."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rawmodel.errors import SpecError
from rawmodel.features.calendar import calendar_keys
from rawmodel.features.kinds.base import Embedded, Keyed, Kind, Learner, Learnt
from rawmodel.features.options import Bins, Flag, Positive, Rows, Separator, Strings
from rawmodel.features.tallies import IdTally, NumberTally
from rawmodel.features.vocabulary import UNLIKELY_ID
from rawserve._core import Columns
from rawserve.signature import features

CODE_LIMIT = 2**24
"""From here on a float32 no longer tells whole numbers apart."""


class Id(Keyed, frozen=True, kw_only=True, tag="id"):
    """One 64-bit integer a row."""

    _feature = features.Id
    key_type = np.int64

    unknown_buckets: Rows | None = None

    def _stand_in(self, vocabulary: Any) -> Any:
        # The stand-in gets row 0 and no bucket, so it should not be an id that anyone sends.
        return vocabulary.absent_key(UNLIKELY_ID if self.unknown_buckets else 0)


class Category(Keyed, frozen=True, kw_only=True, tag="category"):
    """One string a row."""

    _feature = features.Category

    lower: Flag = False


class Number(Embedded, frozen=True, kw_only=True, tag="number"):
    """A quantity, and an embedding of its quantile bin. `codes` also embeds each whole value, as an id would be."""

    _feature = features.Number

    missing_values: Strings = features.NUMBER_GAPS
    bins: Bins = 16
    codes: Flag = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.codes and (self.min_count > 1 or self.max_size):
            raise SpecError("min_count and max_size limit a number's codes; turn codes on, or leave them out")
        if self.max_norm and not (self.codes or self.bins):
            raise SpecError("max_norm clips embeddings, and a number with no bins and no codes has none")

    def keys(self, values: NDArray[Any]) -> NDArray[Any]:
        return _codes(values)

    def learner(self) -> Learner:
        numbers, codes = NumberTally(), IdTally()

        def add(columns: Columns, position: int) -> None:
            numbers.add(present := columns.present(position))
            if self.codes:
                keys = _codes(present)
                codes.add(keys[keys != CODE_LIMIT])

        def finish() -> Learnt:
            vocabulary = codes.vocabulary(self.min_count, self.max_size) if self.codes else None
            return Learnt(vocabulary, numbers.statistics(self.bins))

        return Learner(add, finish)


def _codes(numbers: NDArray[np.float32]) -> NDArray[np.int64]:
    whole = (numbers == np.floor(numbers)) & (np.abs(numbers) < CODE_LIMIT)
    return np.where(whole, numbers, CODE_LIMIT).astype(np.int64)


class Datetime(Embedded, frozen=True, kw_only=True, tag="datetime"):
    """An instant, embedded by its hour, weekday and month in UTC. One that fitting never met is unknown."""

    _feature = features.Datetime

    missing_values: Strings = features.TIME_GAPS

    def learner(self) -> Learner:
        tally = IdTally()

        def add(columns: Columns, position: int) -> None:
            tally.add(np.concatenate(calendar_keys(columns.present(position), divmod)))

        return Learner(add, lambda: Learnt(tally.vocabulary(self.min_count, self.max_size)))


class Vector(Kind, frozen=True, kw_only=True, tag="vector"):
    """Exactly `size` numbers a row, which reach the network as they are."""

    _feature = features.Vector

    size: Positive
    separator: Separator | None = None

    def _derived_fields(self) -> dict[str, Any]:
        return {"shape": (self.size,)}
