"""What training adds to every kind: fitting, and the options of an embedding table."""

from collections.abc import Callable
from typing import Any, NamedTuple

from numpy.typing import NDArray

from rawmodel.errors import SpecError
from rawmodel.features.kinds import common
from rawmodel.features.options import Flag, Name, Norm, Positive, TableSize, convert_option
from rawmodel.features.pretrained import ProvidedArray, read_vectors, read_vocabulary
from rawmodel.features.tallies import IdTally, Statistics, StringTally
from rawmodel.features.vocabulary import IdSpelling, Vocabulary
from rawserve._core import Columns
from rawserve.signature.features import Feature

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


class Kind(common.Kind):
    """A kind of a training spec, which learns its vocabulary or statistics from data."""

    @property
    def shares_with(self) -> str | None:
        """The feature whose table this one uses, if it has none of its own."""
        return None

    def fitted_feature(self, name: str, vocabulary: Vocabulary | None) -> Feature:
        """The signature's entry, in which a key that the vocabulary lacks stands for a missing value."""
        has_stand_in = vocabulary is not None and "missing" in self.feature_type.__struct_fields__
        feature: Feature = self.feature(name, **{"missing": self._stand_in(vocabulary)} if has_stand_in else {})
        return feature

    def learner(self) -> Learner:
        return Learner(lambda columns, position: None, Learnt)

    def _stand_in(self, vocabulary: Any) -> Any:
        return vocabulary.absent_key()


class Embedded(Kind):
    """A kind with a table."""

    dim: Positive = 16
    min_count: Positive = 1
    max_size: Positive | None = None
    max_norm: Norm | None = None

    def keys(self, values: NDArray[Any]) -> NDArray[Any]:
        """What a feature's checked values look up in the vocabulary."""
        return values


class Keyed(common.Keyed, Embedded):
    """A kind whose values are its table's keys. `vocabulary` and `vectors` take values or a file's path."""

    share: Name | None = None
    vectors: Any = None
    freeze: Flag = False
    sparse: Flag = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.vocabulary is not None and not isinstance(self.vocabulary, ProvidedArray):
            self._set("vocabulary", read_vocabulary(self.vocabulary, self.strings))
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
        return {option: getattr(self, option) for option in self.options() if option in _TABLE_OPTIONS}

    def learner(self) -> Learner:
        if self.vocabulary is not None:
            return Learner(lambda columns, position: None, lambda: Learnt(self.vocabulary.vocabulary()))
        if self.buckets:
            return super().learner()
        tally, spelling = StringTally() if self.strings else IdTally(), IdSpelling()

        def add(columns: Columns, position: int) -> None:
            tally.add(columns.present(position))
            spelling.add(*columns.spelling(position))

        def finish() -> Learnt:
            vocabulary = tally.vocabulary(self.min_count, self.max_size)
            vocabulary.unsigned = spelling.unsigned
            return Learnt(vocabulary)

        return Learner(add, finish)

    def _check_buckets(self) -> None:
        convert_option("buckets", self.buckets, TableSize | None)
        if not self.share:  # The owner's options are checked, and then copied.
            super()._check_buckets()

    def _take_vectors(self) -> None:
        if self.vocabulary is None:
            raise SpecError("vectors need a vocabulary, which says the key of each")
        vectors = self.vectors if isinstance(self.vectors, ProvidedArray) else read_vectors(self.vectors)
        (count, width), keys = vectors.array.shape, len(self.vocabulary.array)
        if count != keys:
            raise SpecError(f"there are {count} vectors for {keys} keys; give one for each, and none for row 0")
        if self.chosen("dim") and self.dim != width:
            raise SpecError(f"dim is {self.dim}, but the vectors have {width} numbers; leave dim out")
        self._set("vectors", vectors)
        self._set("dim", width)

    def _refuse_with(self, option: str, *others: str, because: str) -> None:
        if self.chosen(option) and (clashing := self.chosen(*others)):
            raise SpecError(f"{option} and {clashing[0]} do not go together: {because}")
