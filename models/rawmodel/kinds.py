"""Feature kinds: each one's options, what it learns from data, and its entry in the signature."""

from collections.abc import Callable, Sequence
from functools import cache
from itertools import chain
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, get_args, get_origin

import msgspec
import numpy as np
from numpy.typing import NDArray

from rawmodel.errors import SpecError
from rawmodel.tallies import IdTally, NumberTally, Statistics, StringTally
from rawmodel.vocabulary import Vocabulary
from rawserve.signature import features, lists
from rawserve.signature.lists import Overflow

Pooling = Literal["sum", "mean", "max", "sqrtn"]
Positive = Annotated[int, msgspec.Meta(ge=1, le=2**63 - 1, description="a whole number, 1 or more")]
Bins = Annotated[int, msgspec.Meta(ge=0, le=1024, description="a whole number from 0 to 1024")]
Flag = Annotated[bool, msgspec.Meta(description="true or false")]
Strings = Annotated[tuple[str, ...], msgspec.Meta(description="a list of strings, with numbers in quotes")]
Separator = Annotated[str, msgspec.Meta(min_length=1, description="a string of one character or more")]

CODE_LIMIT = 2**24
"""From here on a float32 no longer tells whole numbers apart."""


class Learnt(NamedTuple):
    vocabulary: Vocabulary | None = None
    statistics: Statistics | None = None


class Learner(NamedTuple):
    """`add` takes one column of clean values after another."""

    add: Callable[[Sequence[Any]], None]
    finish: Callable[[], Learnt]


class Kind(msgspec.Struct, frozen=True, kw_only=True, tag_field="kind", omit_defaults=True, repr_omit_defaults=True):
    _feature: ClassVar[type[features.Feature]]

    tidy: Flag = False
    missing_values: Strings = ()

    def __post_init__(self) -> None:
        for option, annotation in options(type(self)).items():
            value = getattr(self, option)
            try:
                plain = value.item() if isinstance(value, np.generic) else value
                msgspec.structs.force_setattr(self, option, msgspec.convert(plain, annotation))
            except msgspec.ValidationError:
                raise SpecError(f"{option} is {value!r}; it must be {_expected(annotation)}") from None

    @property
    def kind(self) -> str:
        return str(self.__struct_config__.tag)

    def feature(self, name: str, tensor: str, vocabulary: Vocabulary | None = None) -> features.Feature:
        """The signature's entry, which takes every option that it has a field for."""
        shared = {key: getattr(self, key) for key in self.__struct_fields__ if key in self._feature.__struct_fields__}
        if vocabulary is not None and "missing" in self._feature.__struct_fields__:
            shared["missing"] = vocabulary.absent_key()
        return self._feature(name=name, tensor=tensor, **shared, **self._derived_fields())

    def learner(self) -> Learner:
        return Learner(lambda column: None, Learnt)

    def _derived_fields(self) -> dict[str, Any]:
        return {}


@cache
def options(kind: type[Kind]) -> dict[str, Any]:
    return {field.name: field.type for field in msgspec.structs.fields(kind)}


def _expected(annotation: Any) -> str:
    arguments = get_args(annotation)
    if get_origin(annotation) is Literal:
        return f"one of {', '.join(arguments)}"
    return str(arguments[1].description) if get_origin(annotation) is Annotated else _expected(arguments[0])


class Embedded(Kind, frozen=True, kw_only=True):
    """A kind with a vocabulary and a table."""

    _key_type: ClassVar[type] = np.int64

    dim: Positive = 16
    min_count: Positive = 1
    max_size: Positive | None = None

    def keys(self, column: Sequence[Any]) -> NDArray[Any]:
        """What a column of clean values looks up in the vocabulary. A missing value looks up nothing."""
        return np.array([value for value in column if value is not None], self._key_type)

    def learner(self) -> Learner:
        tally = StringTally() if self._key_type is object else IdTally()
        return Learner(
            lambda column: tally.add(self.keys(column)),
            lambda: Learnt(tally.vocabulary(self.min_count, self.max_size)),
        )


class Id(Embedded, frozen=True, kw_only=True, tag="id"):
    """One 64-bit integer a row."""

    _feature = features.Id


class Category(Embedded, frozen=True, kw_only=True, tag="category"):
    """One string a row."""

    _feature = features.Category
    _key_type = object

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


class Bag(Embedded, frozen=True, kw_only=True):
    """Any number of values a row, whose embeddings are pooled into one."""

    pooling: Pooling = "mean"
    max_length: Positive | None = None
    overflow: Overflow = "refuse"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.overflow != "refuse" and self.max_length is None:
            raise SpecError(f"overflow is {self.overflow!r}, which needs a max_length")

    def keys(self, column: Sequence[Any]) -> NDArray[Any]:
        return np.fromiter(chain.from_iterable(filter(None, column)), self._key_type)


class IdList(Bag, frozen=True, kw_only=True, tag="id_list"):
    """A list of 64-bit integers. With a `separator`, also one string that holds them."""

    _feature = lists.IdList

    separator: Separator | None = None


class CategoryList(Bag, frozen=True, kw_only=True, tag="category_list"):
    """A list of strings. With a `separator`, also one string that holds them."""

    _feature = lists.CategoryList
    _key_type = object

    lower: Flag = False
    separator: Separator | None = None


class Text(Bag, frozen=True, kw_only=True, tag="text"):
    """A string, as a bag of lower-case tokens."""

    _feature = lists.Text
    _key_type = object

    lower: Flag = False


AnyKind = Id | Category | Number | Vector | IdList | CategoryList | Text
KINDS: dict[str, type[AnyKind]] = {kind.__struct_config__.tag: kind for kind in get_args(AnyKind)}
