"""What a feature kind means in training and in wrapping alike: its options, their checks, and its signature entry.

A kind of either spec derives from the class of its name here, and adds its own options. It lists that class as its
first base, so that the defaults here win.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar, dataclass_transform

from rawmodel.errors import SpecError
from rawmodel.features.options import Buckets, Flag, Name, Positive, Separator, Size, Strings, convert_option
from rawserve.signature import features, lists
from rawserve.signature.hashing import HashFunction, Hashing
from rawserve.signature.lists import Overflow, Tokeniser


@dataclass_transform(kw_only_default=True, frozen_default=True)
class _Options:
    """Makes each subclass a frozen dataclass. Unlike a msgspec struct, one can take fields from several bases."""

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(cls, frozen=True, kw_only=True, repr=False)


class Kind(_Options):
    """The base of every kind. Its fields are the options of a spec's entry."""

    feature_type: ClassVar[type[features.Feature]]
    strict: ClassVar[bool] = True
    """Whether a string that spells a number is refused as an option's value."""

    tidy: Flag = False
    missing_values: Strings = ()

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            self._set(field.name, convert_option(field.name, getattr(self, field.name), field.type, self.strict))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in self.given().items())})"

    @classmethod
    def tag(cls) -> str:
        """The kind's name in a spec file and in the manifest."""
        return str(cls.feature_type.__struct_config__.tag)

    @classmethod
    def options(cls) -> dict[str, bool]:
        """Each option's name, and whether it is required."""
        return {field.name: field.default is dataclasses.MISSING for field in dataclasses.fields(cls)}

    @property
    def kind(self) -> str:
        return self.tag()

    @property
    def item_shape(self) -> tuple[int, ...]:
        """The shape of one value, or of one item of a list."""
        return ()

    @property
    def weighted_by(self) -> str | None:
        """The feature that holds a weight for each of this one's values."""
        return None

    def chosen(self, *names: str) -> list[str]:
        """Those of these options that the kind has, and that differ from their default."""
        fields = dataclasses.fields(self)
        return [field.name for field in fields if field.name in names and getattr(self, field.name) != field.default]

    def given(self) -> dict[str, Any]:
        """The options that differ from their default, with their values."""
        return {option: getattr(self, option) for option in self.chosen(*self.options())}

    def feature(self, name: str, **fields: Any) -> Any:
        """The signature's entry. It takes every option that it has a field for, and then `fields`."""
        return self.feature_type(name=name, tensor=name, **self._feature_fields() | fields)

    def _feature_fields(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.options() if name in self.feature_type.__struct_fields__}

    def _set(self, option: str, value: object) -> None:
        """Only for `__post_init__`, since a kind is frozen."""
        object.__setattr__(self, option, value)


class Keyed(Kind):
    """Ids or strings, which a vocabulary or a hash turns into a table's indices."""

    strings: ClassVar[bool]

    lower: Flag = False
    vocabulary: Any = None
    buckets: Buckets | None = None
    hash: HashFunction | None = None
    unsigned: Flag = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.lower and not self.strings:
            raise SpecError("lower is for strings, and an id is a number")
        self._check_buckets()

    @property
    def hashing(self) -> Hashing | None:
        if not (self.hash and self.buckets):
            return None
        return Hashing(function=self.hash, buckets=self.buckets, unsigned=self.unsigned)

    def _check_buckets(self) -> None:
        if self.buckets is None and (self.hash or self.unsigned):
            raise SpecError(f"{'hash' if self.hash else 'unsigned'} needs buckets, the number that it is divided by")
        if self.buckets is not None and self.strings and not self.hash:
            raise SpecError("buckets needs a hash to make numbers of strings, as in hash: murmur3_32")

    def _feature_fields(self) -> dict[str, Any]:
        return super()._feature_fields() | {"hashing": self.hashing}


class Shaped(Kind):
    """Numbers in a fixed shape."""

    size: Size

    def __post_init__(self) -> None:
        super().__post_init__()
        try:
            features.check_shape(self.item_shape)
        except ValueError as error:
            raise SpecError(f"size is {self.size!r}; {error}") from None

    @property
    def item_shape(self) -> tuple[int, ...]:
        return (self.size,) if isinstance(self.size, int) else self.size

    def _feature_fields(self) -> dict[str, Any]:
        return super()._feature_fields() | {"shape": self.item_shape}


class Separated(Kind):
    """Several values, which may also be sent as one string."""

    separator: Separator | None = None


class ListKind(Kind):
    """Any number of values a row."""

    same_as_weights: ClassVar[tuple[str, ...]] = ("max_length", "overflow")
    """The options in which a list and its weights must agree."""

    max_length: Positive | None = None
    overflow: Overflow = "refuse"

    def check_overflow(self) -> None:
        """Apart from the other checks, since a wrapped graph may supply the `max_length`."""
        if self.overflow != "refuse" and self.max_length is None:
            raise SpecError(f"overflow is {self.overflow!r}, which needs a max_length")


class Weighted(Separated, ListKind, Keyed):
    """A list of keys, each of which may have a weight in another feature."""

    weights: Name | None = None

    @property
    def weighted_by(self) -> str | None:
        return self.weights

    def check_weights(self, kinds: Mapping[str, Kind]) -> None:
        """Raises `SpecError` unless `weights`, if it is set, names a fitting one of a spec's `kinds`."""
        if self.weights is None:
            return
        if (weights := kinds.get(self.weights)) is None:
            raise SpecError(f"weights names {self.weights!r}, which is not in the spec; add it as a number_list")
        if weights.feature_type is not lists.NumberList:
            raise SpecError(f"weights names {self.weights!r}, of kind {weights.kind}; it must be a number_list")
        if any(getattr(self, option) != getattr(weights, option) for option in self.same_as_weights):
            *others, last = self.same_as_weights
            raise SpecError(f"its weights {self.weights!r} must have the same {', '.join(others)} and {last}")
        if self.missing_values and self.strings:
            raise SpecError("missing_values drops values but not their weights; leave out one of the two options")


class Id(Keyed):
    feature_type, strings = features.Id, False


class Category(Keyed):
    feature_type, strings = features.Category, True


class Number(Kind):
    feature_type = features.Number

    missing_values: Strings = features.NUMBER_GAPS


class Datetime(Kind):
    feature_type = features.Datetime

    missing_values: Strings = features.TIME_GAPS


class Vector(Separated, Shaped):
    feature_type = features.Vector


class IdList(Weighted):
    feature_type, strings = lists.IdList, False


class CategoryList(Weighted):
    feature_type, strings = lists.CategoryList, True


class Text(ListKind, Keyed):
    feature_type, strings = lists.Text, True

    tokeniser: Tokeniser = "words-1"


class NumberList(Separated, ListKind):
    feature_type = lists.NumberList


class VectorList(Shaped, ListKind):
    feature_type = lists.VectorList
