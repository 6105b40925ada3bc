"""What the core is told about a feature, and about the cells of a file."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from rawserve.signature.hashing import Hashing


class Interval(NamedTuple):
    """A feature's `Bounds`, with infinity for an open end."""

    low: float
    high: float
    takes_nan: bool
    choices: tuple[str | int | float, ...] | None


@dataclass(frozen=True, kw_only=True)
class Rules:
    """How the core checks one feature's values and lays them out. Most fields are the feature's own."""

    name: str
    layout: Literal["scalar", "vector", "list", "text"]
    dtype: str
    """An element type, or `datetime`."""
    tensors: tuple[str, ...]
    """The graph's input, or a list's values and offsets."""
    shape: tuple[int, ...]
    """Of the first tensor, past its first axis."""
    stand_in: Any
    """What fills the tensor where a scalar or a vector is missing."""
    required: bool
    tidy: bool
    lower: bool
    missing_values: tuple[str, ...]
    plain_codes: bool = False
    """Whether the string `12.0` means `12`."""
    thousands_point: bool = False
    """Whether a string such as `1.234` is refused."""
    separator: str | None = None
    max_length: int | None = None
    overflow: str = "refuse"
    padded: bool = False
    weights: int | None = None
    """The position of the feature that holds them."""
    spread_with: tuple[int, ...] = ()
    """The positions of the features that the graph spreads with this one, once all of them are in a context."""
    compact: bool = False
    broadcast: bool = False
    """Whether it counts for each row even if it is stored once, because the graph repeats it."""
    takes_nan: bool = False
    """Whether a gap inside a vector or a list reaches the graph as NaN."""
    is_plain: bool = False
    """Whether the file has no manifest, so that wrapping it is a remedy."""
    bounds: tuple[Interval, ...] = ()
    choices: tuple[str | int, ...] | None = None
    hashing: Hashing | None = None
    tokeniser: str = "words-1"


class Cells(NamedTuple):
    """Says that columns come from a file, where a string may spell a list.

    In an `untyped` file, such as a CSV, every value is text: spaces around it go, an empty one is missing, and a
    category `12.0` is `12`. `parse_list` is given what looks like a list but is not JSON, and returns it or None.
    """

    untyped: bool
    parse_list: Callable[[str], list[Any] | None]
