"""Labelled rows, split and shuffled on their way to a temporary file, so that memory holds one block at a time."""

import math
import pickle
import tempfile
import zlib
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rawmodel.features.profiling.labels import Target
from rawmodel.features.profiling.survey import TrainingData
from rawmodel.readers.cleaning import clean_chunk
from rawserve._core import Columns
from rawserve.signature.batch import Signature
from rawserve.signature.errors import InputError

BLOCK_ROWS = 32_768
VALIDATION_SHARE = 0.15
_IN_MEMORY_BYTES = 64 * 2**20


def temporary_file() -> IO[bytes]:
    """In memory while it is small. It has no name, so nothing outlives the process, however that ends."""
    return tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES)


class Spool:
    """Objects in a file, each found again by the offset that `put` returns."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def put(self, item: object) -> int:
        offset = self._file.seek(0, 2)
        pickle.dump(item, self._file, pickle.HIGHEST_PROTOCOL)
        return offset

    def get(self, offset: int) -> Any:
        self._file.seek(offset)
        return pickle.load(self._file)


class Block(NamedTuple):
    rows: Columns
    targets: NDArray[np.float64]

    def take(self, positions: NDArray[np.int64]) -> "Block":
        return Block(self.rows.take(positions), self.targets[positions])


class _HoldOut:
    """Draws exactly each class's share in one pass. A class always keeps a row for training."""

    def __init__(self, counts: tuple[int, ...], share: float) -> None:
        self._left = list(counts)
        self._wanted = [min(max(round(count * share), 1), count - 1) for count in counts]
        self.rows = sum(self._wanted)

    def takes(self, group: int, draw: float) -> bool:
        taken = draw * self._left[group] < self._wanted[group]
        self._left[group] -= 1
        self._wanted[group] -= taken
        return taken


class SplitRows:
    """Every block is a random sample of the whole file, however that was sorted. Block 0 is the validation set."""

    def __init__(self, data: TrainingData, signature: Signature, target: Target, spool: Spool, seed: int) -> None:
        total = sum(target.counts)
        hold_out = _HoldOut(target.counts, min(VALIDATION_SHARE, BLOCK_ROWS / total))
        if not hold_out.rows:
            raise InputError("has one row of each class, which leaves none to validate on", data.name)
        self.validation_rows, self.training_rows = hold_out.rows, total - hold_out.rows
        self._spool, self._signature = spool, signature
        self.digest = 0
        self.training_blocks = count = math.ceil(self.training_rows / BLOCK_ROWS)
        # Each part holds the offset of its block's previous one: a list of them would grow as the rows squared.
        self._offsets: list[int | None] = [None] * (count + 1)
        # A stream of its own: data that was generated from the same seed would otherwise be split by its values.
        random = np.random.default_rng([seed, *b"validation"])
        grouped = len(target.counts) > 1
        for chunk in data.chunks():
            rows = clean_chunk(chunk, signature)
            draws, numbers = random.random(len(rows)).tolist(), random.integers(1, count + 1, len(rows)).tolist()
            targets = target.read(chunk)
            blocks = np.array(
                [
                    -1 if value is None else 0 if hold_out.takes(int(value) if grouped else 0, draw) else number
                    for value, draw, number in zip(targets, draws, numbers, strict=True)
                ]
            )
            self._put(Block(rows, np.array(targets, np.float64)), blocks)

    def validation(self) -> Block:
        return self._load(self._offsets[0])

    def training(self) -> Iterator[Block]:
        return map(self._load, self._offsets[1:])

    def everything(self) -> Iterator[Block]:
        return map(self._load, self._offsets)

    def mixed(self) -> Iterator[Block]:
        """The training blocks, each with its part of the validation rows."""
        extra = self.validation()
        for number, block in enumerate(self.training()):
            yield self._join([block, extra.take(np.arange(number, len(extra.rows), self.training_blocks))])

    def _put(self, chunk: Block, blocks: NDArray[np.int64]) -> None:
        """Adds each row to the block of its number. A row with no label has the number -1."""
        order = np.argsort(blocks, kind="stable")
        numbers, starts = np.unique(blocks[order], return_index=True)
        for number, positions in zip(numbers.tolist(), np.split(order, starts[1:]), strict=True):
            if number >= 0:
                part = chunk.take(positions)
                rows, targets = part.rows.dump(), part.targets.tobytes()
                self._offsets[number] = self._spool.put((self._offsets[number], rows, targets))
                self.digest = zlib.crc32(targets, zlib.crc32(rows, self.digest))

    def _load(self, offset: int | None) -> Block:
        parts = []
        while offset is not None:
            offset, rows, targets = self._spool.get(offset)
            parts.append(Block(self._signature.restore(rows), np.frombuffer(targets)))
        return self._join(parts[::-1])

    def _join(self, parts: list[Block]) -> Block:
        targets = np.concatenate([np.zeros(0), *(part.targets for part in parts)])
        return Block(self._signature.join([part.rows for part in parts]), targets)
