"""Labelled rows in bounded blocks, and the temporary file in which they wait."""

import pickle
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rawmodel.drafts import writing_temporary
from rawserve._core import Columns
from rawserve.signature.batch import Signature

_IN_MEMORY_BYTES = 32 * 2**20

Floats = NDArray[np.float64]


class Block(NamedTuple):
    """Some checked rows, with each one's label, weight and time.

    `times` are the values of the column that the rows are split by, and NaN where there is none.
    """

    rows: Columns
    targets: Floats
    weights: Floats
    times: Floats

    def take(self, positions: NDArray[np.int64]) -> "Block":
        return Block(self.rows.take(positions), *(numbers[positions] for numbers in self[1:]))

    def resample(self) -> NDArray[np.int64]:
        """Positions in proportion to the weights, as many as the rows are worth. Of equal weights, each comes once."""
        weights = self.weights / self.weights.max()
        draws = round(weights.sum() ** 2 / np.square(weights).sum())
        return np.asarray(np.searchsorted(weights.cumsum(), (np.arange(draws) + 0.5) * weights.sum() / draws))

    def dump(self) -> tuple[bytes, bytes]:
        return self.rows.dump(), np.stack(self[1:]).tobytes()


def restore_block(signature: Signature, dumped: tuple[bytes, bytes]) -> Block:
    return Block(signature.restore(dumped[0]), *np.frombuffer(dumped[1]).reshape(3, -1))


def join_blocks(signature: Signature, parts: Sequence[Block]) -> Block:
    numbers = np.concatenate([np.zeros((3, 0)), *(np.stack(part[1:]) for part in parts)], 1)
    return Block(signature.join([part.rows for part in parts]), *numbers)


class Spool:
    """Objects in a file, each found again by the offset that `put` returns."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def put(self, item: object) -> int:
        with writing_temporary("a copy of the rows", OSError):
            offset = self._file.seek(0, 2)
            pickle.dump(item, self._file, pickle.HIGHEST_PROTOCOL)
            self._file.flush()
        return offset

    def get(self, offset: int) -> Any:
        self._file.seek(offset)
        return pickle.load(self._file)


@contextmanager
def temporary_spool() -> Iterator[Spool]:
    """In memory while it is small. Its file has no name, so nothing outlives the process, however that ends."""
    file = tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES)  # noqa: SIM115
    try:
        yield Spool(file)
    finally:
        with suppress(OSError):  # Closing tries a failed write again, and its error would hide the one from `put`.
            file.close()
