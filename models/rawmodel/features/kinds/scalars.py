"""The kinds that hold a fixed number of values a row."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rawmodel.errors import SpecError
from rawmodel.features.calendar import calendar_keys
from rawmodel.features.kinds import common
from rawmodel.features.kinds.base import Embedded, Keyed, Kind, Learner, Learnt
from rawmodel.features.options import Bins, Flag, Positive, TableSize
from rawmodel.features.tallies import IdTally, NumberTally
from rawmodel.features.vocabulary import UNLIKELY_ID
from rawserve._core import Columns

CODE_LIMIT = 2**24
"""From here on a float32 no longer tells whole numbers apart."""


class Id(common.Id, Keyed):
    """A feature that holds one 64-bit integer in each row, such as a user's id.

    Fitting makes a *vocabulary* of the V known ids, its *keys*, and gives them the indices 1 to V in a table of
    embeddings. The most frequent id comes first, and ties go by value. An unknown or missing id gets index 0. For a
    batch of B rows, the encoding is `[B, dim]`.

    Ids may be signed or unsigned. Both spellings of the same 64 bits are the same id: `18446744073709551615` and `-1`.

    `Category`, `IdList`, `CategoryList` and `Text` take the options below too, but `unknown_buckets` is only for ids.

    Keyword Args:
        dim (int): The width of an embedding. The default is 16.
        min_count (int): How often a value must occur to become a key. The default is 1.
        max_size (int | None): The most keys to keep, from the most frequent down.
        missing_values (list[str]): Strings that mean a missing value. `"-999"` also matches the number.
        tidy (bool): For strings: trim the spaces around each, and normalise it to Unicode's NFC.
        max_norm (float | None): Scale down each embedding that is looked up to at most this L2 norm. The table itself
            does not change.
        share (str | None): The name of another feature, whose vocabulary and table this one uses. The vocabulary is
            fitted over both. Set the table's options on that feature; only `max_norm` may differ.
        vocabulary (list | str | None): The keys for the indices 1 to V, in place of fitted ones: a list, or the path
            of a `.txt` file with one key on each line.
        vectors (ArrayLike | str | None): Embeddings to start from, one for each key of `vocabulary`: a `[V, dim]`
            matrix, or the path of a `.npy` file. They set `dim`.
        freeze (bool): Do not train `vectors`. The embedding at index 0 is then zeros.
        sparse (bool): Give the table sparse gradients, as `torch.optim.SparseAdam` needs.
        buckets (int | None): Use a table of this size and no vocabulary. The index is the id, or the value's `hash`,
            modulo `buckets`. A missing value gets index 0.
        hash (str | None): With `buckets`: `"murmur3_32"`, `"murmur3_64"`, `"fingerprint64"`, `"crc32"` or `"md5"`.
            Strings need one.
        unsigned (bool): With `buckets`: read an id, or a murmur hash, as unsigned before taking the modulo.
        unknown_buckets (int | None): Spread unknown ids over this many extra embeddings. An unknown id then gets the
            index `V + 1 + id % unknown_buckets`.

    Raises:
        SpecError: If an option has a bad value, or two options do not go together.

    Examples:
        >>> import rawmodel as rm
        >>> rows = [{"user": user} for user in (42, 7, 7, 7, 42, 99)]
        >>> features = rm.Spec({"user": rm.Id(dim=8, min_count=2)}).fit(rows)
        >>> list(features.vocabularies["user"])
        [7, 42]
        >>> rm.Encoder(features).table("user")
        Embedding(3, 8)
    """

    unknown_buckets: TableSize | None = None

    def _stand_in(self, vocabulary: Any) -> Any:
        # The stand-in gets index 0 and no bucket, so it should not be an id that anyone sends.
        return vocabulary.absent_key(UNLIKELY_ID if self.unknown_buckets else 0)


class Category(common.Category, Keyed):
    """A feature that holds one string in each row, such as a country.

    Each known string has its own embedding, and an unknown or missing one gets index 0. For a batch of B rows, the
    encoding is `[B, dim]`. With `tidy`, `"12.0"` is also read as `"12"`.

    It takes the options of `Id`, except `unknown_buckets`, and this one.

    Keyword Args:
        lower (bool): Put each string in lower case.

    Examples:
        >>> import rawmodel as rm
        >>> rows = [{"city": city} for city in ("Oslo", " OSLO", "Lima")]
        >>> features = rm.Spec({"city": rm.Category(tidy=True, lower=True)}).fit(rows)
        >>> list(features.vocabularies["city"])
        ['oslo', 'lima']
        >>> features.collate([{"city": "LIMA"}, {"city": "Pune"}])["city"]
        tensor([2, 0])
    """


class Number(common.Number, Embedded):
    """A feature that holds one quantity in each row, such as a price.

    Its encoding has these parts, side by side:

    1. The value as `sign(x) * log(1 + abs(x))`, standardised and clipped to ±5. A missing value gives 0.
    2. A flag, which is 1 for a missing value and otherwise 0.
    3. With `bins`, the embedding of the value's quantile bin, `dim` wide.
    4. With `codes`, the embedding of the value itself, `dim` wide.

    Keyword Args:
        bins (int): The most quantile bins, up to 1024. The default is 16, and 0 turns them off.
        codes (bool): Also embed each whole value between -2^24 and 2^24 as an id, for a number that may be a code.
        dim (int): The width of each embedding. The default is 16.
        missing_values (list[str]): Strings that mean a missing value. The default has `""`, `"NA"`,
            `"N/A"`, `"n/a"`, `"NaN"`, `"nan"`, `"null"`, `"NULL"` and `"None"`.
        min_count (int): As for `Id`. It needs `codes`.
        max_size (int | None): As for `Id`. It needs `codes`.
        max_norm (float | None): As for `Id`. It needs `bins` or `codes`.

    Examples:
        >>> import rawmodel as rm
        >>> features = rm.Spec({"price": rm.Number(dim=4)}).fit([{"price": 1.5}, {"price": 80}])
        >>> encoded = rm.Encoder(features)(features.collate([{"price": 80}, {"price": "NA"}]))["price"]
        >>> encoded.shape
        torch.Size([2, 6])
        >>> encoded[:, :2].round().tolist()
        [[1.0, 0.0], [0.0, 1.0]]
    """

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


class Datetime(common.Datetime, Embedded):
    """A feature that holds one date or time in each row.

    A value is ISO 8601 text, which is in UTC if it has no offset, or a time from Python, NumPy or pandas. It may also
    be a number: seconds since 1970, or from 10^11 on, milliseconds. Digits that spell a date, such as 20250304, are
    that date.

    For a batch of B rows, the encoding is `[B, dim]`: the sum of the embeddings of the hour, the weekday and the month
    in UTC. An hour, weekday or month that fitting never met gets the embedding for unknown values.

    It takes `dim`, `min_count`, `max_size`, `max_norm` and `missing_values`, as `Id` does. By default, the usual marks
    for a gap, such as `""` and `"NaT"`, are missing.

    Examples:
        >>> import rawmodel as rm
        >>> rows = [{"at": "2025-03-04T09:30:00+01:00"}, {"at": 1741077000}]
        >>> features = rm.Spec({"at": rm.Datetime(dim=4)}).fit(rows)
        >>> batch = features.collate(rows)
        >>> batch["at"]
        tensor([1741077000, 1741077000])
        >>> rm.Encoder(features)(batch)["at"].shape
        torch.Size([2, 4])
    """

    def learner(self) -> Learner:
        tally = IdTally()

        def add(columns: Columns, position: int) -> None:
            tally.add(np.concatenate(calendar_keys(columns.present(position), divmod)))

        return Learner(add, lambda: Learnt(tally.vocabulary(self.min_count, self.max_size)))


class Vector(common.Vector, Kind):
    """A feature that holds a fixed number of numbers in each row, such as an embedding from another model.

    The numbers reach the network as they were sent, so for a batch of B rows the encoding is `[B, size]`. A missing
    vector is zeros.

    Keyword Args:
        size (int): How many numbers each row has. It is required.
        separator (str | None): Also accept the numbers as one string, with this between them.
        missing_values (list[str]): As for `Id`.

    Examples:
        >>> import rawmodel as rm
        >>> rows = [{"place": [0.5, 2]}, {}]
        >>> features = rm.Spec({"place": rm.Vector(size=2)}).fit(rows)
        >>> rm.Encoder(features)(features.collate(rows))["place"].tolist()
        [[0.5, 2.0], [0.0, 0.0]]
    """

    size: Positive
