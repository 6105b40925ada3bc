"""The native core, built from `service/core`.

Whatever reads input raises `InputError` or `LimitError`, as `signature/refusals.py` words them. Work on
`LARGE_BYTES` or more releases the GIL, unless the source is Python objects.
"""

import builtins
from collections.abc import Callable, Sequence
from typing import Any, Self, final

import numpy as np
from numpy.typing import NDArray

LARGE_BYTES: int
"""Less than this takes a few milliseconds at most, and usually less than the trip to a thread and back."""

@final
class Columns:
    """Checked rows, as a column for each feature. They never change, so any thread may use them."""

    def __len__(self) -> int: ...
    @property
    def values(self) -> int:
        """What limits count: each number, string and token, and one more for each list."""
    def row_sizes(self) -> list[NDArray[np.int64]]:
        """For each row: its values, its longest padded list, and its bytes of text, without what is held once."""
    def take(self, rows: NDArray[np.int64]) -> Columns: ...
    def present(self, position: int) -> NDArray[Any]:
        """A feature's values in the rows' order, with nothing for a missing one."""
    def gaps(self, position: int) -> NDArray[np.bool_]:
        """Which rows lack a feature. In a batch's tensors, a missing list is only empty."""
    def fingerprints(self, position: int) -> NDArray[np.uint64]:
        """A hash of each row's values of a feature, which is the same in every process."""
    def spelling(self, position: int) -> tuple[bool, bool]:
        """Whether some id of a feature was written as 2^63 or more, and whether some had a minus sign."""
    def dump(self) -> bytes:
        """For `Signature.restore` in the same release. It is no stored format."""

def measure(parts: Sequence[Columns]) -> tuple[int, int, list[tuple[int, int]], int, int]:
    """The fields of `signature.batch.Size`, for these columns together."""

@final
class Signature:
    """Takes columns that were read for features of the same kinds, types and shapes."""

    def __new__(
        cls,
        all: Sequence[Any],
        spreads: Sequence[tuple[str, list[int]]],
        repeats: tuple[str, list[int]] | None,
        ignored: Sequence[str],
    ) -> Self:
        """`all` has the `Rules` of each feature. An optional input is its name, and the positions of its lists."""
    def collate(
        self, parts: Sequence[Columns], for_session: bool
    ) -> tuple[int, dict[str, NDArray[Any]], list[int], list[int]]:
        """The fields of `signature.batch.Batch`.

        With `for_session`, a feature's strings may be UTF-8 in an `S64` array, and a context's lists may come once.
        """
    def join(self, parts: Sequence[Columns]) -> Columns: ...
    def restore(self, bytes: bytes) -> Columns: ...

@final
class Array:
    """A column in flat buffers. `nulls` has a byte for each item, which is not 0 where it is null.

    `offsets` are integers that rise from 0 to the number of bytes or items, with one more than there are rows.
    """

    @staticmethod
    def numbers(bytes: bytes, dtype: str, nulls: bytes | None = None) -> Array:
        """In little-endian order, with a byte for a boolean."""
    @staticmethod
    def strings(bytes: bytes, offsets: Array, nulls: bytes | None = None) -> Array: ...
    @staticmethod
    def packed_strings(bytes: bytes, count: int) -> Array:
        """Each string follows its length, in four bytes."""
    @staticmethod
    def json(data: bytes, shape: Sequence[int], floats: str) -> Array:
        """The elements of a JSON list, flat or nested as `shape`. Floats are taken to be of the type `floats`."""
    @staticmethod
    def lists(items: Array, offsets: Array, nulls: bytes | None = None, name: str = ...) -> Array:
        """`name` is what an error calls the items."""
    @staticmethod
    def groups(items: Array, size: int) -> Array:
        """Lists of one size."""
    def cells(self) -> list[str | None]:
        """Its strings without the spaces around them, and None for an empty one."""
    def __len__(self) -> int: ...

@final
class Kept:
    """Some fields of a request's rows, as the JSON that they were sent in."""

    @property
    def bytes(self) -> int:
        """About what it holds, and what encoding every row would make."""
    def encode(self, rows: NDArray[np.int64]) -> builtins.bytes:
        """An object with a list for each field, of its values in these rows."""

class Reader:
    """`place` is what an error calls the rows or the columns."""

    def __new__(cls, signature: Signature, limits: Any, ignore_unknown: bool) -> Self: ...
    def read_json(
        self, body: bytes, tensorflow: bool = False, read_parameters: Callable[[Any], Any] | None = None, /
    ) -> tuple[Columns, bool, Any, Kept | None]:
        """A request in any of its forms, whether it was sent as columns, its parameters, and the fields that they keep.

        With `tensorflow`, it may hold strings in base64, and leave out the name of a model's only feature.
        `read_parameters` checks any parameters before a row is refused, and returns something with a `keep`.
        """
    def sent_rows(self, body: bytes, tensorflow: bool, wanted: Any) -> list[bytes] | None:
        """The fields of each row of a request that `read_json` took, with the context's: `"a":1,"b":[2],`.

        `wanted` is a `serving.jobs.WantedRows`. None means that they are too many bytes.
        """
    def read_rows(
        self, rows: list[Any], context: object = None, place: str = "instances", kept: Sequence[str] = ()
    ) -> Columns:
        """The rows may hold the `kept` names, even if they are no features."""
    def read_columns(
        self,
        columns: dict[str, Any],
        rows: int | None = None,
        cells: Any = None,
        place: str = "inputs",
        context: object = None,
        kept: Sequence[str] = (),
    ) -> Columns:
        """Each column is an `Array`, a list or a tuple, under a feature's name. Other features are missing.

        `rows` is their number where there is no column. `cells` is a `Cells`, for columns that come from a file.
        The context may hold the `kept` names.
        """

def parse_json(body: bytes, max_nesting: int = ..., max_values: int = ..., raw: tuple[str, int] | None = None) -> Any:
    """JSON as Python values, with exact integers. It also takes a byte order mark and a bare `NaN`.

    `raw` is a key and a depth. That key's value is left as the bytes of its JSON, and counts as no value.
    """

def sent_tensor_rows(columns: dict[str, tuple[Array, bool]], wanted: Any) -> list[bytes] | None:
    """As `Reader.sent_rows`, for columns that `Reader.read_columns` took, and whether to spell their floats in full."""

def count_infer_request(message: bytes) -> tuple[int, int] | None:
    """A gRPC request's fields, and apart from those the values in its typed contents. None if it is not protobuf."""

def split_lines(lines: list[str], delimiter: str, quotes: bool) -> list[Array]:
    """The columns of a delimited file's lines, or none unless each line is one valid record and all are as wide."""

def release_free_memory() -> None:
    """Hands back to the system what the core has freed of what this thread had it make. It takes about 1 ms."""

def normalise(text: str) -> str:
    """NFC, in linear time. A string that holds half of a surrogate pair comes back as it is."""

def tokenise(text: str, tokeniser: str = "words-1") -> list[str]: ...
def all_finite(arrays: Sequence[NDArray[Any]]) -> bool:
    """Whether no output holds NaN or an infinity. For a small batch this is much quicker than NumPy."""

def top_rows(scores: NDArray[Any], count: int) -> NDArray[np.int64]:
    """The positions of that many of the highest scores, highest first, and ties by position."""

@final
class Rendezvous:
    """Spreads keys over choices, each a name and a share. Every process agrees, and a share that grows loses no key."""

    def __new__(cls, choices: Sequence[tuple[str, float]]) -> Self: ...
    def pick(self, key: bytes) -> int:
        """The position of the key's choice."""

@final
class Tally:
    """Adds to a metric's cells. With `bounds`, a histogram has a cell for each, one for the rest, and the sum."""

    def __new__(cls, cells: NDArray[np.float64], bounds: Sequence[float] = ()) -> Self: ...
    def add(self, counts: list[int]) -> None:
        """A count for each cell."""
    def summarise(self, arrays: list[NDArray[Any]]) -> None:
        """Each array has two cells: the count of its finite numbers, and their sum."""
    def observe(self, events: list[tuple[float, ...]], times: float = 1, /) -> None:
        """Each event has a value for each of the histograms that lie side by side, and counts so many `times`."""

@final
class Template:
    """The JSON of a reply: `before`, the predictions, and `after`. `outputs` has each one's name and classes."""

    def __new__(
        cls, outputs: Sequence[tuple[str, Sequence[str]]], by_column: bool, before: bytes, after: bytes
    ) -> Self: ...
    def encode(self, arrays: Sequence[NDArray[Any]], counts: Sequence[int]) -> list[bytes | memoryview]:
        """A reply for each count, with that many of the next rows. A lone large one is a view, which spares a copy."""
