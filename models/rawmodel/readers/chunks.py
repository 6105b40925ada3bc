"""What every reader yields: a bounded run of rows, as raw columns, that knows where each row came from."""

import difflib
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import Any

from rawmodel.readers.notation import Notation
from rawserve._core import Array, normalise
from rawserve.signature.errors import InputError, show
from rawserve.signature.log_fields import LOG_FIELDS

CHUNK_ROWS = 4096
NAME_THE_COLUMNS = "if the file has no header, name its columns with --columns"
CODE_FENCE = "is the fence of a Markdown code block; delete this line"

_NUMBER = re.compile(r"[-+]?[0-9]+(?:\.[0-9]*)?(?:[eE][-+]?[0-9]+)?")


class Column(ABC):
    """One column of a chunk, as its source holds it. Nothing in it has been checked."""

    @property
    def note(self) -> str:
        """What whoever trains on it must know to send the same values."""
        return ""

    @abstractmethod
    def for_core(self) -> Any:
        """What `Reader.read_columns` takes."""

    @abstractmethod
    def values(self) -> list[Any]:
        """A Python object for each row, with None where it is empty."""

    def for_strings(self) -> Any:
        """As `for_core`, for a feature of strings, to which a number's spelling matters."""
        return self.for_core()

    def for_copying(self) -> Any:
        """An Arrow array where the source has one, so that a copy keeps its type; otherwise the values."""
        return self.values()


@dataclass(frozen=True, slots=True)
class ObjectColumn(Column):
    objects: list[Any]

    def for_core(self) -> list[Any]:
        return self.objects

    def values(self) -> list[Any]:
        return self.objects


@dataclass(frozen=True, slots=True)
class TextColumn(Column):
    """The cells of a delimited file, with the spaces around them."""

    cells: Array

    def for_core(self) -> Array:
        return self.cells

    def values(self) -> list[Any]:
        return self.cells.cells()


class RowColumns(Mapping[str, Column]):
    """The columns of rows that each bring their own keys. One is made when it is asked for, as there may be many."""

    def __init__(self, rows: Sequence[dict[str, Any]]) -> None:
        self.rows = rows

    @cached_property
    def _names(self) -> dict[str, Any]:
        return dict.fromkeys(chain.from_iterable(self.rows))

    def __getitem__(self, name: str) -> Column:
        if not any(name in row for row in self.rows):
            raise KeyError(name)
        return ObjectColumn([row.get(name) for row in self.rows])

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


@dataclass(frozen=True, slots=True)
class Chunk:
    """Some rows of a source. `numbers` holds each row's line or row number in `origin`.

    `header` names all the source's columns, also those that were not decoded. It is None where rows may differ in
    their keys. A text file's chunks have its `delimiter`. `warnings` are what the user should be told of how these
    rows were read. `notation` is the whole source's.
    """

    columns: Mapping[str, Column]
    numbers: Sequence[int]
    origin: str
    unit: str = "line"
    header: Sequence[str] | None = None
    delimiter: str = ""
    warnings: Sequence[str] = ()
    notation: Notation = field(default_factory=Notation)

    def __len__(self) -> int:
        return len(self.numbers)

    @property
    def untyped(self) -> bool:
        """Whether every value is a cell's text."""
        return bool(self.delimiter)

    @property
    def names(self) -> Iterable[str]:
        return self.columns if self.header is None else self.header

    def column(self, name: str) -> Column:
        """A column that no row has is empty in every row."""
        return self.columns.get(name) or ObjectColumn([None] * len(self))

    def plain_values(self, name: str, may_be_list: bool = True) -> list[Any]:
        """A column's values, in the spelling of a request if they are formatted numbers or dates."""
        return self.notation.plain(name, self.column(name).values(), self.delimiter, may_be_list)

    def place(self, index: int, column: str = "") -> str:
        return f"{self.origin}, {self.unit} {self.numbers[index]}" + (f", column {column}" if column else "")


def is_log_field(name: str) -> bool:
    """In any letter case, since a log may have been through a warehouse."""
    return name.strip().lower() in LOG_FIELDS


def name_key(name: str) -> str:
    """What two spellings of a column's name share, whatever their case and spacing.

    A field of the prediction log keeps its underscores, so that its `_time` never stands in for a feature `time`.
    """
    return name.strip().lower() if is_log_field(name) else re.sub(r"[\s_-]+", "", normalise(name).casefold())


def converted_name(name: str) -> str:
    """The input that scikit-learn's converter makes of a column: `home.town` becomes `home_town`."""
    return re.sub(r"^(?=[0-9])|[^\w+]", "_", name)


def is_spelling(found: str, name: str) -> bool:
    return name_key(found) == name_key(name) or converted_name(found) == name


def match_names(found: Sequence[str], wanted: Iterable[str], place: str) -> list[str]:
    """`found`, with each wanted name in place of its one other spelling."""
    if len(set(found)) < len(found):
        twice = next(name for name in found if found.count(name) > 1)
        raise InputError(f"two columns are called {show(twice)}; rename one{_if_headless(found)}", place)
    names, wanted, spelt = list(found), dict.fromkeys(wanted), set(found)
    for name in wanted:
        if name in spelt:
            continue
        near = [index for index, other in enumerate(names) if other not in wanted and is_spelling(other, name)]
        if len(near) > 1:
            both = " and ".join(show(names[index]) for index in near[:2])
            raise InputError(f"{both} could each be the column {show(name)}; rename one", place)
        if near:
            names[near[0]] = name
    return names


def no_such_column(name: str, columns: Iterable[str], place: str) -> InputError:
    columns = list(columns)
    nearest = difflib.get_close_matches(name, columns, n=1)
    listed = ", ".join(map(show, columns[:12])) + ", ..." * (len(columns) > 12)
    hint = f"the nearest is {show(nearest[0])}" if nearest else f"its columns are {listed or 'none'}"
    return InputError(f"has no column {show(name)}; {hint}{_if_headless(columns)}", place)


def is_number(text: str) -> bool:
    return _NUMBER.fullmatch(text) is not None


def _if_headless(names: Sequence[str]) -> str:
    return f"; {NAME_THE_COLUMNS}" * any(is_number(name) or len(name.split()) > 3 for name in names)
