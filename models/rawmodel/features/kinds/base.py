"""What every kind does, and what the kinds with a table have in common."""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import msgspec
from numpy.typing import NDArray

from rawmodel.errors import SpecError
from rawmodel.features.buckets import check_buckets, hashing_of
from rawmodel.features.options import BucketCount, Flag, Name, Norm, Positive, Strings, check_options
from rawmodel.features.pretrained import ProvidedArray, read_vectors, read_vocabulary
from rawmodel.features.tallies import IdTally, Statistics, StringTally
from rawmodel.features.vocabulary import IdSpelling, Vocabulary
from rawserve._core import Columns
from rawserve.signature import features
from rawserve.signature.hashing import HashFunction

_TABLE_OPTIONS = (
    "dim", "min_count", "max_size", "vocabulary", "vectors", "freeze", "sparse", "buckets", "unknown_buckets",
    "hash", "unsigned",
)  # fmt: skip


class Learnt(NamedTuple):
    """What fitting found for one feature."""

    vocabulary: Vocabulary | None = None
    statistics: Statistics | None = None


class Learner(NamedTuple):
    """Fits one feature.

    `add` takes one chunk after another, with the position of a feature to learn from.
    """

    add: Callable[[Columns, int], None]
    finish: Callable[[], Learnt]


class Kind(msgspec.Struct, frozen=True, kw_only=True, tag_field="kind", omit_defaults=True, repr_omit_defaults=True):
    """What every kind of feature does: check its options, learn from data, and give its entry in the signature."""

    _feature: ClassVar[type[features.Feature]]

    tidy: Flag = False
    missing_values: Strings = ()

    def __post_init__(self) -> None:
        check_options(self)

    @property
    def kind(self) -> str:
        return str(self.__struct_config__.tag)

    @property
    def shares_with(self) -> str | None:
        """The feature whose table this one uses, if it has none of its own."""
        return None

    @property
    def weighted_by(self) -> str | None:
        """The feature that holds a weight for each of this one's values."""
        return None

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
        return Learner(lambda columns, position: None, Learnt)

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

    def keys(self, values: NDArray[Any]) -> NDArray[Any]:
        """What a feature's checked values look up in the vocabulary."""
        return values


class Keyed(Embedded, frozen=True, kw_only=True):
    """A kind whose values are its table's keys. `vocabulary` and `vectors` take values or a file's path."""

    key_type: ClassVar[type] = object

    share: Name | None = None
    vocabulary: Any = None
    vectors: Any = None
    freeze: Flag = False
    sparse: Flag = False
    buckets: BucketCount | None = None
    hash: HashFunction | None = None
    unsigned: Flag = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.share:
            check_buckets(self.hash, self.buckets, self.unsigned, self.key_type is object)
        if self.vocabulary is not None and not isinstance(self.vocabulary, ProvidedArray):
            msgspec.structs.force_setattr(self, "vocabulary", read_vocabulary(self.vocabulary, self.key_type is object))
        if self.vectors is not None:
            self._take_vectors()
        elif self.freeze and not self.share:
            raise SpecError("freeze keeps pretrained vectors as they are; give vectors, or leave it out")
        self._refuse_with("vocabulary", "min_count", "max_size", because="a given vocabulary is kept whole")
        self._refuse_with("freeze", "sparse", "unknown_buckets", because="a frozen table is not trained")
        fitted = ("min_count", "max_size", "vocabulary", "unknown_buckets")
        self._refuse_with("buckets", *fitted, because="with buckets there is no vocabulary")

    @property
    def shares_with(self) -> str | None:
        return self.share

    def table_options(self) -> dict[str, Any]:
        """The options that a feature with `share` takes from the table's owner."""
        return {option: value for option, value in msgspec.structs.asdict(self).items() if option in _TABLE_OPTIONS}

    def learner(self) -> Learner:
        if self.vocabulary is not None:
            return Learner(lambda columns, position: None, lambda: Learnt(self.vocabulary.vocabulary()))
        if self.buckets:
            return super().learner()
        tally, spelling = StringTally() if self.key_type is object else IdTally(), IdSpelling()

        def add(columns: Columns, position: int) -> None:
            tally.add(columns.present(position))
            spelling.add(*columns.spelling(position))

        def finish() -> Learnt:
            vocabulary = tally.vocabulary(self.min_count, self.max_size)
            vocabulary.unsigned = spelling.unsigned
            return Learnt(vocabulary)

        return Learner(add, finish)

    def _derived_fields(self) -> dict[str, Any]:
        return {"hashing": hashing_of(self.hash, self.buckets, self.unsigned)}

    def _take_vectors(self) -> None:
        if self.vocabulary is None:
            raise SpecError("vectors need a vocabulary, which says the key of each")
        vectors = self.vectors if isinstance(self.vectors, ProvidedArray) else read_vectors(self.vectors)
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
