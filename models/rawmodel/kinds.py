"""Feature kinds: each one's options, what it learns from data, and its entry in the signature."""

import math
from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any, ClassVar, NamedTuple, get_args

import msgspec
import numpy as np
from numpy.typing import NDArray

from rawmodel.errors import SpecError
from rawmodel.options import Bins, Flag, Name, Norm, Pooling, Positive, Rows, Separator, Size, Strings, check_options
from rawmodel.pretrained import Given, read_keys, read_vectors
from rawmodel.tallies import IdTally, NumberTally, Statistics, StringTally
from rawmodel.vocabulary import Spelling, Vocabulary
from rawserve.signature import features, lists
from rawserve.signature.lists import Overflow

BAG_POOLINGS = ("sum", "mean", "max", "sqrtn")
"""The poolings that need no padding."""

TABLE_OPTIONS = (
    "dim", "min_count", "max_size", "vocabulary", "vectors", "freeze", "sparse", "buckets", "unknown_buckets",
)  # fmt: skip
"""What a feature with `share` takes from the table's owner."""

_UNLIKELY_ID = 0x1A2B_3C4D_5E6F_7081

CODE_LIMIT = 2**24
"""From here on a float32 no longer tells whole numbers apart."""


class Learnt(NamedTuple):
    vocabulary: Vocabulary | None = None
    statistics: Statistics | None = None


class Learner(NamedTuple):
    """`add` takes what `learnt_from` gives for one column after another."""

    add: Callable[[Sequence[Any]], None]
    finish: Callable[[], Learnt]


class Kind(msgspec.Struct, frozen=True, kw_only=True, tag_field="kind", omit_defaults=True, repr_omit_defaults=True):
    _feature: ClassVar[type[features.Feature]]

    tidy: Flag = False
    missing_values: Strings = ()

    def __post_init__(self) -> None:
        check_options(self)

    @property
    def kind(self) -> str:
        return str(self.__struct_config__.tag)

    def chosen(self, *names: str) -> list[str]:
        """Those of these options that the kind has, and that differ from their default."""
        fields = msgspec.structs.fields(self)
        return [field.name for field in fields if field.name in names and getattr(self, field.name) != field.default]

    def feature(self, name: str, tensor: str, vocabulary: Vocabulary | None = None) -> features.Feature:
        """The signature's entry, which takes every option that it has a field for."""
        shared = {key: getattr(self, key) for key in self.__struct_fields__ if key in self._feature.__struct_fields__}
        if vocabulary is not None and "missing" in self._feature.__struct_fields__:
            shared["missing"] = self._stand_in(vocabulary)
        return self._feature(name=name, tensor=tensor, **shared, **self._derived_fields())

    def learner(self) -> Learner:
        return Learner(lambda column: None, Learnt)

    def learnt_from(self, column: Sequence[Any]) -> Sequence[Any]:
        """What a learner's `add` takes for a column of clean values."""
        return column

    def _derived_fields(self) -> dict[str, Any]:
        return {}

    def _stand_in(self, vocabulary: Any) -> Any:
        return vocabulary.absent_key()


class Embedded(Kind, frozen=True, kw_only=True):
    """A kind with a table."""

    dim: Positive = 16
    min_count: Positive = 1
    max_size: Positive | None = None
    max_norm: Norm | None = None

    def keys(self, column: Sequence[Any]) -> NDArray[Any]:
        """What a column of clean values looks up in the vocabulary. A missing value looks up nothing."""
        raise NotImplementedError


class Keyed(Embedded, frozen=True, kw_only=True):
    """A kind whose values are its table's keys. `vocabulary` and `vectors` take values or a file's path."""

    key_type: ClassVar[type] = object

    share: Name | None = None
    vocabulary: Any = None
    vectors: Any = None
    freeze: Flag = False
    sparse: Flag = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.vocabulary is not None and not isinstance(self.vocabulary, Given):
            msgspec.structs.force_setattr(self, "vocabulary", read_keys(self.vocabulary, self.key_type is object))
        if self.vectors is not None:
            self._take_vectors()
        elif self.freeze and not self.share:
            raise SpecError("freeze keeps pretrained vectors as they are; give vectors, or leave it out")
        self._refuse_with("vocabulary", "min_count", "max_size", because="a given vocabulary is kept whole")
        self._refuse_with("freeze", "sparse", "unknown_buckets", because="a frozen table is not trained")
        fitted = ("min_count", "max_size", "vocabulary", "unknown_buckets")
        self._refuse_with("buckets", *fitted, because="with buckets there is no vocabulary")

    def learnt_from(self, column: Sequence[Any]) -> Sequence[Any]:
        return [value for value in column if value is not None]

    def keys(self, column: Sequence[Any]) -> NDArray[Any]:
        return np.fromiter(self.learnt_from(column), self.key_type)

    def learner(self) -> Learner:
        if self.vocabulary is not None:
            return Learner(lambda values: None, lambda: Learnt(self.vocabulary.vocabulary()))
        if self.chosen("buckets"):
            return super().learner()
        tally, spelling = StringTally() if self.key_type is object else IdTally(), Spelling()

        def add(values: Sequence[Any]) -> None:
            tally.add(keys := np.fromiter(values, self.key_type))
            if self.key_type is not object and (keys < 0).any():
                spelling.add(values)

        def finish() -> Learnt:
            vocabulary = tally.vocabulary(self.min_count, self.max_size)
            vocabulary.unsigned = spelling.unsigned
            return Learnt(vocabulary)

        return Learner(add, finish)

    def _take_vectors(self) -> None:
        if self.vocabulary is None:
            raise SpecError("vectors need a vocabulary, which says the key of each")
        vectors = self.vectors if isinstance(self.vectors, Given) else read_vectors(self.vectors)
        (count, width), keys = vectors.array.shape, len(self.vocabulary.array)
        if count != keys:
            raise SpecError(f"there are {count} vectors for {keys} keys; give one for each, and none for row 0")
        if self.chosen("dim") and self.dim != width:
            raise SpecError(f"dim is {self.dim}, but the vectors have {width} numbers; leave dim out")
        msgspec.structs.force_setattr(self, "vectors", vectors)
        msgspec.structs.force_setattr(self, "dim", width)

    def _refuse_with(self, option: str, *others: str, because: str) -> None:
        if self.chosen(option) and (clashing := self.chosen(*others)):
            raise SpecError(f"{option} and {clashing[0]} do not go together: {because}")


class Id(Keyed, frozen=True, kw_only=True, tag="id"):
    """One 64-bit integer a row."""

    _feature = features.Id
    key_type = np.int64

    buckets: Rows | None = None
    unknown_buckets: Rows | None = None

    def _stand_in(self, vocabulary: Any) -> Any:
        # The stand-in gets row 0 and no bucket, so it should not be an id that anyone sends.
        return vocabulary.absent_key(_UNLIKELY_ID if self.unknown_buckets else 0)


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

    def keys(self, column: Sequence[Any]) -> NDArray[Any]:
        return _codes(_present_numbers(column))

    def learner(self) -> Learner:
        numbers, codes = NumberTally(), IdTally()

        def add(column: Sequence[Any]) -> None:
            numbers.add(present := _present_numbers(column))
            if self.codes:
                keys = _codes(present)
                codes.add(keys[keys != CODE_LIMIT])

        def finish() -> Learnt:
            vocabulary = codes.vocabulary(self.min_count, self.max_size) if self.codes else None
            return Learnt(vocabulary, numbers.statistics(self.bins))

        return Learner(add, finish)


def _present_numbers(column: Sequence[Any]) -> NDArray[np.float32]:
    return np.array([value for value in column if value is not None], np.float32)


def _codes(numbers: NDArray[np.float32]) -> NDArray[np.int64]:
    whole = (numbers == np.floor(numbers)) & (np.abs(numbers) < CODE_LIMIT)
    return np.where(whole, numbers, CODE_LIMIT).astype(np.int64)


class Vector(Kind, frozen=True, kw_only=True, tag="vector"):
    """Exactly `size` numbers a row, which reach the network as they are."""

    _feature = features.Vector

    size: Positive
    separator: Separator | None = None

    def _derived_fields(self) -> dict[str, Any]:
        return {"shape": (self.size,)}


def _check_list(kind: Any) -> None:
    if kind.overflow != "refuse" and kind.max_length is None:
        raise SpecError(f"overflow is {kind.overflow!r}, which needs a max_length")
    if kind.pooling == "transformer" and kind.max_length is None:
        raise SpecError("pooling is 'transformer', which needs a max_length: it learns a vector for each position")


class Bag(Keyed, frozen=True, kw_only=True):
    """Any number of keys a row, whose embeddings are pooled into one or read as a sequence."""

    pooling: Pooling = "mean"
    max_length: Positive | None = None
    overflow: Overflow = "refuse"

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_list(self)

    def learnt_from(self, column: Sequence[Any]) -> Sequence[Any]:
        return list(chain.from_iterable(filter(None, column)))


class IdList(Bag, frozen=True, kw_only=True, tag="id_list"):
    """A list of 64-bit integers. With a `separator`, also one string that holds them."""

    _feature = lists.IdList
    key_type = np.int64

    buckets: Rows | None = None
    unknown_buckets: Rows | None = None
    separator: Separator | None = None
    weights: Name | None = None


class CategoryList(Bag, frozen=True, kw_only=True, tag="category_list"):
    """A list of strings. With a `separator`, also one string that holds them."""

    _feature = lists.CategoryList

    lower: Flag = False
    separator: Separator | None = None
    weights: Name | None = None


class Text(Bag, frozen=True, kw_only=True, tag="text"):
    """A string, as a list of lower-case tokens."""

    _feature = lists.Text

    lower: Flag = False


class Series(Kind, frozen=True, kw_only=True):
    """Any number of items a row, which reach the pooling as they are. `dim` is a learned pooling's hidden size."""

    dim: Positive | None = None
    pooling: Pooling = "mean"
    max_length: Positive | None = None
    overflow: Overflow = "refuse"

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_list(self)

    @property
    def shape(self) -> tuple[int, ...]:
        """Of one item in a sequence."""
        return (1,)

    @property
    def item_width(self) -> int:
        return math.prod(self.shape)


class NumberList(Series, frozen=True, kw_only=True, tag="number_list"):
    """A list of numbers. With a `separator`, also one string that holds them."""

    _feature = lists.NumberList

    separator: Separator | None = None


class VectorList(Series, frozen=True, kw_only=True, tag="vector_list"):
    """A list of vectors of `size` numbers, or of arrays of that shape."""

    _feature = lists.VectorList

    size: Size

    def __post_init__(self) -> None:
        super().__post_init__()
        try:
            features.check_shape(self.shape)
        except ValueError as error:
            raise SpecError(f"size is {self.size!r}; {error}") from None

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.size,) if isinstance(self.size, int) else self.size

    def _derived_fields(self) -> dict[str, Any]:
        return {"shape": self.shape}


AnyKind = Id | Category | Number | Vector | IdList | CategoryList | Text | NumberList | VectorList
KINDS: dict[str, type[AnyKind]] = {kind.__struct_config__.tag: kind for kind in get_args(AnyKind)}
